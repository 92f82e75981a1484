"""Who wins, and which figure is reported, where luck and awkward scores could mislead."""

import json
from pathlib import Path

import rewardsmith

RIGHT = '{"right": s.x - prev.x, "done": 1.0 * (s.x >= 1.0)}'
QUICK = {"steps": 3072, "cuts": [], "critic": {"screen": "off", "explore_steps": 0}}


class Heard(list):
    say = list.append

    def progress(self, *_):
        pass

    def __bool__(self):
        return True


def test_the_luckiest_of_sixteen_equals_is_reported_at_its_true_worth(line, reply, replay):
    # A far digit of where it arrives is a toss of a coin, and each policy meets other tosses.
    task = {
        "goal": "Move right.",
        "env": "line.py:Line",
        "horizon": 20,
        "measure": {"success": "(s.x >= 1.0) & (np.floor(1e7 * s.x) % 2 == 0)"},
    }
    model = replay(*(reply(f'{{"pace": -np.abs(s.action[:, 0] - {0.7 + slot / 200})}}') for slot in range(16)))
    search = {"rounds": 1, "candidates": 16, "retrials": 0, "clips": 0, "workers": 1}
    result = rewardsmith.run(task, model=model, eval_episodes=16, **search, **QUICK)
    selected, (low, high) = result.best.selected.success, result.best.confirmed.interval
    assert selected == max(candidate.success for candidate in result.candidates) > 0.6
    assert low < 0.5 < high and result.best.confirmed.success < min(selected, 0.65)


def test_the_least_negative_score_wins_everywhere_over_a_lower_one_nan_and_a_crash(line, reply, replay):
    task = {
        "goal": "Move right.",
        "env": "line.py:Line",
        "horizon": 20,
        "measure": {"score": "np.where(s.x < -1.5, np.nan, 7 * np.minimum(s.x, 1.0) - 8)", "score_by": "last"},
    }
    halfway = '{"halfway": -np.abs(s.x - 0.4), "overshot": -30.0 * (s.x >= 1.0)}'
    rewards = ['{"left": prev.x - s.x}', '{"crash": s.x.nonsense}', halfway, RIGHT, *[halfway] * 4]
    settings = {"rounds": 2, "repairs": 0, "confirm_seeds": 1, "eval_episodes": 16, "clips": 0, "workers": 1, **QUICK}
    result = rewardsmith.run(task, model=replay(*map(reply, rewards)), listener=(log := Heard()), **settings)
    unknown, crashed, low, high = result.candidates[:4]
    assert (unknown.status, unknown.score, crashed.status, crashed.score) == ("trained", None, "refused", None)
    assert low.score < -3 < high.score < 0 and result.best.id == "r1c4"
    assert "Confirming r1c4 on 1 fresh seed" in log
    prompt = Path(result.run, "calls/r2c1-a0.prompt.md").read_text()
    assert RIGHT in prompt and halfway not in prompt
    assert "r1c4 was trained from scratch" in rewardsmith.report(result.run, out="page.html").read_text("utf-8")
    exported = rewardsmith.export(result.run, out="mine")
    assert json.loads((exported / "export.json").read_text())["candidate"] == "r1c4"
    assert '"right"' in (exported / "reward.py").read_text()
