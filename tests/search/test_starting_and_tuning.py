import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import rewardsmith
from rewardsmith.designer.tuner import ranges
from rewardsmith.reward.constants import constants

# Without the bonus, it pays to linger short of the goal, where the episode ends.
RIGHT = "def reward(s, prev):\n    return s.x - prev.x + s.success\n"
# As written, going left pays more.
BADLY_WEIGHTED = """GAIN = 1.0
DRAG = 2.0
def reward(s, prev):
    return GAIN * s.action[:, 0] - DRAG * s.action[:, 0] + GAIN * 10 * s.success
"""


def written(name, source):
    Path(name).write_text(source)
    return name


def test_weights_range_widely_thresholds_narrowly_and_counts_not_at_all():
    source = (
        "W = -2.0\nNEAR = 0.5\nAXIS = 1\nOFF = 0.0\ndef reward(s):\n    return -W * (s.p[:, AXIS] < 2 * NEAR) + OFF"
    )
    assert ranges(source) == {"W": (0.02, 200.0), "NEAR": (0.25, 1.0)}


def test_tuning_mends_a_bad_weight_and_its_trials_are_counted_but_are_no_candidates(line, replay):
    model = replay(f"```python\n{BADLY_WEIGHTED}```")
    run = rewardsmith.run(line, model=model, candidates=1, tune=5, confirm_seeds=1, critic={"screen": "off"})
    assert [(c.id, c.parents, c.success) for c in run.candidates] == [("r1c1", [], 0.0), ("r1tuned", ["r1c1"], 1.0)]
    tuned = constants(Path(run.best.reward_path).read_text())
    assert tuned["GAIN"] > tuned["DRAG"] and run.spent.llm_calls == 1
    assert run.spent.env_steps == 3 * 6144 + 6 * 1536 == rewardsmith.resume(run.run).spent.env_steps


def test_a_persons_reward_is_trained_first_and_is_the_first_parent(line, reply, replay):
    model = replay(reply('{"left": prev.x - s.x}'))
    run = rewardsmith.run(line, model=model, candidates=1, start_from=written("mine.py", RIGHT), confirm_seeds=1)
    assert (run.best.id, run.candidates[1].parents, run.warm_start) == ("start", ["start"], None)
    assert RIGHT.strip() in Path(run.run, "calls/r1c1-a0.prompt.md").read_text()


def test_a_broken_starting_reward_stops_the_run_before_any_call(line, replay):
    with pytest.raises(rewardsmith.RewardError, match="no field `xx`"):
        rewardsmith.run(
            line, model=replay("No."), start_from=written("bad.py", RIGHT.replace("s.x", "s.xx")), out="run"
        )
    assert rewardsmith.show("run").spent.llm_calls == 0


def test_a_warm_start_takes_the_policy_over_and_says_so(line, replay, cli):
    rewardsmith.train(line, written("mine.py", RIGHT), out="easy")
    # Far too few steps to learn in.
    brief = {"steps": 64, "learning_rate": 1e-6, "candidates": 1, "repairs": 0, "model": replay("No.")}
    run = rewardsmith.run(line, start_from="easy", out="hard", **brief)
    assert (run.status, run.warm_start, run.best.warm.success) == ("finished", "easy/reward", 1.0)
    assert run.best.confirmed.success == 0.0 and "only from the warm start" in run.message
    assert "Warm-started" in cli("show", "hard").stdout
    with pytest.raises(rewardsmith.InputError, match=r"layers of \[64, 64, 1\].*layers of \[8, 1\]"):
        rewardsmith.run(line, start_from="easy", net=[8], **brief)


def test_an_export_goes_on_counting_from_where_training_stopped(line):
    progress = written("progress.py", "def reward(s):\n    return {'right': np.clip(s.x, 0, 1)}\n")
    out = rewardsmith.export(rewardsmith.train(line, progress, method="progress-counts").run, out="export")
    code = "import wrapper; e = wrapper.make_env(); e.reset(seed=3); print([e.step([-1.0])[1] for _ in range(3)])"
    paid = json.loads(subprocess.run([sys.executable, "-c", code], cwd=out, capture_output=True, check=True).stdout)
    visits = np.load(out / "combiner.npz")["visits"]
    assert visits.sum() == 6144 and paid == pytest.approx(0.1 / np.sqrt(visits[0] + np.arange(1, 4)))


def test_a_recipe_may_keep_the_checkpoint_where_the_rewards_own_return_peaks(line):
    def kept(checkpoint):
        left = written("left.py", "def reward(s, prev):\n    return prev.x - s.x\n")
        run = rewardsmith.train(line, left, parts={"checkpoint": checkpoint}).run
        return json.loads(Path(run, "candidates/reward/seed-0/stage-1/result.json").read_text())["record"]

    record = kept("own-return")
    returns = {point["step"]: point["own_return"] for point in record["curve"]}
    assert record["best"]["step"] == max((each["step"] for each in record["evaluations"]), key=returns.get)
    assert record["peak"]["step"] < record["best"]["step"]
    assert kept("measures")["best"]["step"] > 0.75 * 6144
