"""Planning and resuming a sweep of 1,000 cells, and training a small one.

The large sweep is not trained: each cell gets its own run folder, with the state of a cell that was.
"""

import shutil
import tempfile
from pathlib import Path

from measuring import QUICK, ROOT, command, table

from rewardsmith.api.sweep import _prepare
from rewardsmith.search.progress import Silent
from rewardsmith.sweeps.cells import write_cells
from rewardsmith.sweeps.runner import open_cell

HEAD = f"tasks = ['{ROOT / 'tests/toys/line.toml'}']\nmethods = ['default', 'eureka', 'best-of-n']\n"
HEAD += "models = ['builtin']\nbaselines = ['native', 'sparse']\n"
SMALL = "repeats = 2\n[train]\nsteps = 2048\n[search]\ncandidates = 2\n"
LARGE = f"repeats = 5\n[vary]\ntrain.steps = {list(range(2048, 2050 if QUICK else 2088))}\n"


def fill(file: Path, out: Path, state: Path) -> int:
    planned = _prepare(file, out, None, None, Silent())[2].cells
    for each in planned:
        shutil.copy(state, open_cell(each, out, False).path)
    write_cells(out, [each.cell for each in planned])
    return len(planned)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        small, large = folder / "small.toml", folder / "large.toml"
        small.write_text(HEAD + SMALL)
        large.write_text(HEAD + LARGE)
        timed = {"10 cells, trained on 2 workers": command("sweep", small, "--out", folder / "small", "--workers", 2)}
        # The last of so many shards has no cell, which leaves just the planning.
        planning = command("sweep", large, "--out", folder / "planned", "--shard", "9999/10000")
        estimating = command("sweep", large, "--out", folder / "planned", "--dry-run", "--workers", 1)
        count = fill(large, folder / "large", folder / "small/cells/line--native--r0/state.json")
        timed[f"Planning {count:,} cells"] = planning
        timed[f"--dry-run of {count:,} cells, with its probe"] = estimating
        timed[f"Resuming {count:,} finished cells"] = command("sweep", large, "--out", folder / "large")
        table(["Sweep", "Wall s", "CPU s"], [[name, f"{t.wall:.1f}", f"{t.cpu:.1f}"] for name, t in timed.items()])
