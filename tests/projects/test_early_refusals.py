from pathlib import Path

import pytest

import rewardsmith
from rewardsmith.search.jobs import JobClient


@pytest.mark.parametrize(
    ("source", "code"), [("def reward(s:", "syntax"), ("def reward(s): return s.xx", "unknown-field")]
)
def test_train_and_run_refuse_a_reward_before_the_probe(line, monkeypatch, source, code):
    monkeypatch.delattr(JobClient, "probe")
    Path("bad.py").write_text(source)
    with pytest.raises(rewardsmith.RewardError, match=code):
        rewardsmith.train(line, "bad.py", out="trained")
    with pytest.raises(rewardsmith.RewardError, match=code):
        rewardsmith.run(line, model="builtin", start_from="bad.py", out="searched")
    assert Path("trained").exists() == Path("searched").exists() == (code != "syntax")
