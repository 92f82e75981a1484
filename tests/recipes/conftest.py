from pathlib import Path

import pytest

import rewardsmith


@pytest.fixture
def on_the_puck(cases, tmp_path):
    """A small run of a method on the puck. Its `prompt` gives what was sent for a call."""

    def run(method, model="builtin", **settings):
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
        assert summary.status == "finished" and summary.method == Path(method).stem, summary.message
        return summary, lambda key: Path(summary.run, "calls", f"{key}.prompt.md").read_text()

    return run
