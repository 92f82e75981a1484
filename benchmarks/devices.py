"""Both trainers on the CPU and on a torch device, on an env that needs no MuJoCo: `devices.py [DEVICE]`.

The env steps on the host in every case, so this shows that a device works and what it costs, not what Warp gains.
"""

import sys
import tempfile
from pathlib import Path

from measuring import ROOT, command, table

DEVICE = next((word for word in sys.argv[1:] if not word.startswith("-")), "cpu")
TASK, STEPS = ROOT / "tests/cases/task.toml", 60_000
# The trainer, and how many seeds it trains.
WAYS = (("sb3", 3), ("population", 3), ("population", 16))

if __name__ == "__main__":
    rows = []
    for trainer, seeds in WAYS:
        for device in dict.fromkeys(("cpu", DEVICE)):
            flags = "--steps", STEPS, "--seeds", seeds, "--workers", 1, "--trainer", trainer, "--device", device
            with tempfile.TemporaryDirectory() as cache:
                done = command("train", TASK, "native", *flags, cache=Path(cache))
            rates = [seed["success"] for seed in done.output["per_seed"]]
            success = f"{done.output['success']:.2f} ({min(rates):.2f} to {max(rates):.2f})"
            rows.append([trainer, str(seeds), device, f"{done.wall:.0f}", success])
    table(["Trainer", "Seeds", "Device", "Wall s", "Success"], rows)
