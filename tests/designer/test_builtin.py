import rewardsmith


def test_a_mean_score_is_not_paid_as_a_cost_that_ending_would_escape(toys, tmp_path):
    task = {
        "goal": "Stay at 0.9, just short of the edge.",
        "env": f"{toys / 'line.py'}:Line",
        "horizon": 40,
        "measure": {"score": "-np.abs(s.x - 0.9)", "score_by": "mean"},
    }
    search = {"steps": 1024, "rounds": 1, "candidates": 1, "confirm_seeds": 1, "workers": 1, "clips": 0}
    [candidate] = rewardsmith.run(task, model="builtin", out=tmp_path / "run", **search).candidates
    source = (tmp_path / "run/candidates" / candidate.id / "reward.py").read_text()
    assert '"score_level": SCORE_LEVEL * score(s) / SPAN' in source
