from pathlib import Path

import pytest

import rewardsmith


@pytest.fixture
def on_the_puck(cases, tmp_path):
    """A small run of a method on the puck. Its `prompt` gives what was sent for a call.

    Training differs in its last digits from one CPU to another. So whether a `weak` reward beats chance is left open.
    """

    def run(method, model="builtin", weak=False, **settings):
        small = {
            "steps": 8160,
            "eval_episodes": 16,
            "confirm_seeds": 1,
            "workers": 1,
            "critic": {"explore_steps": 8000},
        }
        summary = rewardsmith.run(
            cases / "task.toml", method=method, model=model, out=tmp_path / "run", **{**small, **settings}
        )
        assert summary.status == "finished" or (weak and summary.status == "no-signal"), summary.message
        assert summary.method == Path(method).stem
        return summary, lambda key: Path(summary.run, "calls", f"{key}.prompt.md").read_text()

    return run
