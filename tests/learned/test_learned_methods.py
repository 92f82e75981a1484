"""Each method that blends or learns its reward trains, pauses without a trace, and exports what it paid."""

import json
import re
import runpy
import shutil
from pathlib import Path

import numpy as np
import pytest

import rewardsmith

RIGHT = "def guide(s):\n    return np.ones((len(s.x), 1))\n"
HINTS = (
    "def reward(s, prev):\n    return {'right': s.x - prev.x, 'left': 0.5 * (prev.x - s.x) ** 3, 'soft_calm': 0.9}\n"
)
# Each method with the settings that it needs here. Those that design no terms run a search.
DESIGNING = {"gated": {}, "carl": {}, "lare": {}, "behaviour-alignment": {}, "default": {"combiner": "potential"}}
MEASURED = {"labeller": "measures", "label_rounds": 2, "labels": 20}
LEARNING = [
    *(("curiosity", {"novelty": kind}) for kind in ("rnd", "re3", "e3b")),
    *((name, MEASURED) for name in ("oni", "llm-proxy", "rl-vlm-f", "vlm-rl")),
    *((name, {}) for name in ("learn", "otr", "perceptual", "viper")),
]
SMALL = {"steps": 6144, "confirm_seeds": 1, "critic": {"explore_steps": 0}}


def paid(stage):
    return [point["terms"] for point in json.loads((stage / "result.json").read_text())["record"]["curve"]][-1]


@pytest.mark.parametrize("method, parts", [*DESIGNING.items(), *LEARNING], ids=str)
def test_a_pause_changes_nothing_and_the_export_pays_as_training_did(line, method, parts, replay):
    """Both candidates are one reward on one seed, but only the first run pauses half way."""
    Path("guide.py").write_text(RIGHT)
    model = replay(f"```python\n{HINTS}```") if method in DESIGNING else "builtin"
    settings = {**SMALL, "method": method, "parts": parts, "model": model, "guide": "guide.py", "candidates": 1}
    settings |= {"critic": {"explore_steps": 0, "screen": "off"}, "retrials": 0}
    runs = [rewardsmith.run(line, out=f"run{len(cuts)}", cuts=cuts, keep=1.0, **settings) for cuts in ([0.5], [])]
    stages = [
        Path(run.run, json.loads(Path(run.run, "candidates/r1c1/candidate.json").read_text())["stage"]) for run in runs
    ]
    assert stages[0].name != stages[1].name and paid(stages[0]) == paid(stages[1])
    assert any(term["sd"] > 0 for name, term in paid(stages[0]).items() if name != "outcome")
    export = rewardsmith.export(runs[0].run, "r1c1", out="export")
    assert json.loads((export / "export.json").read_text())["report"]["compared_steps"] > 20
    assert (export / "learned.npz").is_file() == (method not in DESIGNING)


def test_fitted_weights_are_exported_as_a_reward_that_the_critic_takes(line):
    Path("mine.py").write_text("WEIGHTS = [-3.0]\n\n" + HINTS.replace("s.x - prev.x", "WEIGHTS[0] * (s.x - prev.x)"))
    run = rewardsmith.train(line, "mine.py", method="lare", **{"steps": 8192, "critic": {"explore_steps": 0}})
    export = rewardsmith.export(run.run, out="export")
    weights = runpy.run_path(str(export / "reward.py"))["WEIGHTS_of_method"]
    assert run.score > 0.7 and weights["right"] == pytest.approx(-1 / 3, abs=0.1)
    assert rewardsmith.check(line, export / "reward.py", critic={"explore_steps": 0}).ok


@pytest.mark.parametrize(("method", "noted"), [("behaviour-alignment", True), ("default", False)])
def test_the_code_is_not_shown_as_the_whole_reward_if_a_method_adds_to_it(line, cli, method, noted):
    Path("mine.py").write_text('def reward(s, prev):\n    return {"right": s.x - prev.x}\n')
    run = rewardsmith.train(line, "mine.py", method=method, steps=2048, critic={"explore_steps": 0}).run
    for text in (cli("show", run).stdout, rewardsmith.report(run, out="report.html").read_text()):
        assert ("did not pay the plain sum of these terms, as the method has reward_model" in text) == noted


def test_the_critic_checks_a_learned_reward_once_it_is_frozen(line):
    """Every episode that ends early loses this bonus, which is far above what success pays."""
    run = rewardsmith.run(line, method="curiosity", parts={"novelty": "re3", "novelty_weight": 50.0}, steps=4096)
    assert any(finding.term == "novelty" for finding in run.candidates[0].findings)


def test_an_earlier_runs_policy_gives_the_demonstrations(line):
    Path("right.py").write_text("def reward(s, prev):\n    return s.x - 1\n")
    teacher = rewardsmith.train(line, "right.py", critic={"explore_steps": 0})
    run = rewardsmith.run(line, method="otr", guide=teacher.run, **{**SMALL, "steps": 12_288})
    assert run.best.confirmed.success == 1.0 and "The reward is learned from its episodes" in run.guide.account


@pytest.mark.parametrize(
    "settings, said",
    [
        ({"method": "otr"}, "`parts.imitation` has no guide"),
        ({"method": "oni", "model": "builtin"}, "parts.labeller=measures"),
        ({"method": "curiosity", "trainer": "sb3", "algo": "a2c"}, "within rewardsmith's own training"),
        ({"method": "behaviour-alignment", "algo": "sac"}, "own PPO"),
        ({"method": "curiosity", "parts": {"features": ["xx"]}}, "`x`"),
        ({"method": "oni", "parts": {"labeller": "image-text"}}, "labels frames"),
        ({"parts": {"proposer": "none"}}, "designs no term"),
    ],
)
def test_parts_that_cannot_work_are_refused_with_the_reason(line, settings, said):
    with pytest.raises(rewardsmith.InputError, match=re.escape(said)):
        rewardsmith.run(line, **SMALL, **settings)


def answer(prompt):
    """As a model that knows the line would."""
    events = re.findall(r"^(\d+)\. (.*)", prompt, re.M)
    return "\n".join(f"{number}: {'yes' if 'rose' in text else 'no'}" for number, text in events)


def test_labels_are_bought_once_counted_and_replayed(line, stand_in):
    settings = {**SMALL, "method": "oni", "confirm_seeds": 2, "parts": {"label_rounds": 3}}
    settings |= {"llm": {"input_price": 1.0, "output_price": 1.0}}
    with stand_in() as server:
        server.respond = lambda seen: seen.answer(answer(seen.prompt))
        assert rewardsmith.estimate(line, model="openai/any", **settings).llm_calls == 3
        assert rewardsmith.run(line, model="openai/any", max_usd=0, out="run", **settings).status == "over-budget"
        assert not server.seen
        run = rewardsmith.resume("run", max_usd=1.0)
        shutil.rmtree("run/confirm")
        rewardsmith.resume("run")
    asked = [text for seen in server.seen for text in re.findall(r"^\d+\. (`x`.*)", seen.prompt, re.M)]
    assert len(asked) == len(set(asked)) > 2 and run.spent.llm_calls == len(server.seen) and run.spent.usd > 0
    again = rewardsmith.run(line, model="replay/run", out="again", **settings)
    assert again.best.confirmed == run.best.confirmed
    with np.load(next(Path("again/candidates/r1c1").glob("stage-*/learned.npz"))) as learned:
        assert learned["event_labels"].any() and not learned["event_labels"][learned["event_lows"] < -100].any()


def test_a_vision_model_is_sent_each_pair_of_frames(line, toys):
    shutil.copy(toys / "drawn.py", ".")
    settings = {"env": "drawn.py:Drawn", "method": "rl-vlm-f", "parts": {"label_rounds": 1, "labels": 4}}
    run = rewardsmith.run(line, model="manual", out="run", **SMALL, **settings)
    (prompt,) = Path("run/calls").glob("*.prompt.md")
    assert run.status == "waiting" and "[Pair 4, second frame: attach the image" in prompt.read_text()
    assert len(list(Path("run/calls").glob("*.jpg"))) == 8
    Path(str(prompt).replace(".prompt", ".reply")).write_text("1: first\n2: second\n3: unsure")
    resumed = rewardsmith.resume("run")
    assert "left out some answers" in " ".join(resumed.warnings)
    with np.load("run/candidates/r1c1/stage-2/learned.npz") as learned:
        assert learned["is_fitted"] == 1


def test_an_image_text_model_scores_each_frame_once(line, toys, monkeypatch):
    shutil.copy(toys / "drawn.py", ".")
    scored = []

    def likeness(name, frames, wanted, unwanted):
        scored.extend((path, wanted) for path in frames)
        return [float(len(path.read_bytes())) for path in frames]

    monkeypatch.setattr("rewardsmith.llm.image_text.likeness", likeness)
    monkeypatch.setattr("rewardsmith.api.inputs.require_transformers", lambda: None)
    settings = {"env": "drawn.py:Drawn", "method": "vlm-rl", "parts": {"label_rounds": 1, "labels": 6}}
    rewardsmith.run(line, out="run", **SMALL, **settings)
    rewardsmith.resume("run")
    assert len(set(scored)) == len(scored) >= 6 and scored[0][1] == "Move right until x is 1."
