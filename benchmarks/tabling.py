"""How long `table` and `report` take on a large sweep, whose cells are copies of one search of default size."""

import json
import os
import random
import shutil
import tempfile
from pathlib import Path

from measuring import QUICK, ROOT, command, table

from rewardsmith.sweeps.cells import Cell, cell_folder, write_cells

ARMS = ("native", "sparse", *(f"method-{number}" for number in range(8)))
REPEATS = 5


def copy_cell(run: Path, folder: Path, rng: random.Random) -> None:
    """Hard links keep the disk small. Only the state is the cell's own, with a confirmed success of its own."""
    state = json.loads((run / "state.json").read_text())
    state["confirmations"][state["best"]]["success"] = rng.betavariate(4, 2)
    left_out = shutil.ignore_patterns("state.json", ".*", "*.pt", "*.npz")
    shutil.copytree(run, folder, copy_function=os.link, ignore=left_out)
    (folder / "state.json").write_text(json.dumps(state))


def make_sweep(run: Path, dir: Path, tasks: int) -> int:
    grid = [(f"task-{task}", arm, repeat) for task in range(tasks) for arm in ARMS for repeat in range(REPEATS)]
    cells, rng = [], random.Random(0)
    for task, arm, repeat in grid:
        method, baseline = (None, arm) if arm in ARMS[:2] else (arm, None)
        cells.append(Cell(f"{task}--{arm}--r{repeat}", task, arm, method, None, baseline, {}, repeat))
        copy_cell(run, cell_folder(dir, cells[-1]), rng)
    write_cells(dir, cells)
    return len(cells)


def main() -> None:
    rows = []
    with tempfile.TemporaryDirectory() as folder:
        run, size = Path(folder, "run"), ("--rounds", 3, "--set", "search.confirm_seeds=3")
        command("run", ROOT / "tests/toys/line.toml", "--model", "builtin", *size, "--out", run)
        cells = make_sweep(run, dir := Path(folder, "sweep"), 1 if QUICK else 20)
        for name, *flags in (["table"], ["report", "--out", dir / "report.html"]):
            took = command(name, dir, *flags)
            rows.append([name, cells, f"{took.cpu:.1f}", f"{took.wall:.1f}"])
    table(["Command", "Cells", "CPU s", "Wall s"], rows)


if __name__ == "__main__":
    main()
