from pathlib import Path

import pytest

import rewardsmith
from rewardsmith.errors import InputError, Paused, RewardError
from rewardsmith.search.context import open_models
from rewardsmith.search.port import port_native

TERMS = '"forward": 3.7219 * (s.x - prev.x), "effort": -0.0125 * s.action[:, 0] ** 2'
EXACT = f'{{{TERMS}, "flag": 5.0 * s.terminated}}'


@pytest.fixture
def port(probed, reply, replay, tmp_path):
    """Ports a task with replies that return these terms."""

    def run(task, *terms):
        jobs = probed(task | {"search": {"source": True}})
        with open_models(jobs.env.task, tmp_path / "calls", model=replay(*map(reply, terms))) as models:
            return port_native(jobs, models, tmp_path / "calls")

    return run


def test_a_port_is_repaired_from_the_steps_that_differ(port, runner, tmp_path):
    ported = port(runner(), '{"a": s.speed}', f"{{{TERMS}}}", EXACT[:-1] + ', "cliff": -1.0 * (s.x < -50)}')
    assert ported.attempts == 3 and ported.terms == ["forward", "effort", "flag", "cliff"]
    assert ported.endings["succeeded"] and sum(ported.endings.values()) == ported.episodes
    assert ported.not_covered == ["The term `cliff` was always 0.", "`s.x < -50`, on line 2, was always false."]
    prompts = [(tmp_path / f"calls/port-a{attempt}.prompt.md").read_text() for attempt in range(3)]
    assert "3.7219 * moved" in prompts[0] and "no field `speed`" in prompts[1]
    repair = prompts[2].rpartition("=== user ===")[2]
    assert "The largest difference is 5," in repair and "has `s.terminated`" in repair and "prev.x = 0.9" in repair


def test_the_nearest_port_is_kept_and_its_wrong_weight_named(port, runner, tmp_path):
    with pytest.raises(RewardError, match=r"equal with `effort` times 1\.25") as raised:
        port(runner(), '{"a": s.x}', EXACT.replace("0.0125", "0.01"), '{"a": 1.0}')
    assert raised.value.code == "port-differs" and "[fields]" not in raised.value.message
    assert "-0.01 *" in (tmp_path / "calls/port-nearest.py").read_text()


def test_a_random_reward_is_named_and_no_repair_is_bought(port, runner, tmp_path):
    with pytest.raises(RewardError, match="reward is random"):
        port(runner(twist="noisy"), EXACT, EXACT)
    assert not (tmp_path / "calls/port-a1.prompt.md").exists() and (tmp_path / "calls/port-nearest.py").exists()


def test_a_value_that_no_field_has_is_named_with_the_line_that_mends_it(port, runner, tmp_path):
    with pytest.raises(RewardError) as raised:
        port(runner(twist="tolled"), EXACT)
    assert 'toll = { from = "env.toll" }' in raised.value.message and "paid" not in raised.value.message
    for file in (tmp_path / "calls").iterdir():
        file.unlink()
    assert port(runner(twist="tolled", fields={"toll": {"from": "env.toll"}}), EXACT[:-1] + ', "toll": -s.toll}').code


@pytest.mark.parametrize("terms", ['{"all": s.paid}', '{"all": s.half * 2}'])
def test_a_copy_of_the_envs_reward_is_no_port(port, runner, terms):
    fields = {"paid": {"from": "info['paid']"}, "half": {"expr": "s.paid / 2"}}
    with pytest.raises(RewardError, match="A copy of that is no port"):
        port(runner(fields=fields), terms)


def test_nothing_is_sent_without_leave(runner, tmp_path):
    with pytest.raises(InputError, match="Add --source"):
        rewardsmith.port(runner(), out="reward.py", model="manual")
    asked = []
    with pytest.raises(InputError, match="Nothing was sent"):
        rewardsmith.port(runner(), out="reward.py", model="manual", confirm=asked.append)
    assert "from runner. Send it to manual?" in asked[0] and not list(tmp_path.iterdir())


def test_a_manual_port_waits_for_its_reply_and_never_replaces_a_file(runner, reply, tmp_path):
    with pytest.raises(Paused):
        rewardsmith.port(runner(), out="reward.py", model="manual", confirm=lambda _: True)
    [prompt] = tmp_path.glob("runs/ports/*/port-a0.prompt.md")
    prompt.with_name("port-a0.reply.md").write_text(reply(EXACT))
    result = rewardsmith.port(runner(), out="reward.py", model="manual", source=True)
    assert Path("reward.py").read_text() == result.code and EXACT in result.code
    Path("reward.py").write_text("mine")
    with pytest.raises(InputError, match="exists already"):
        rewardsmith.port(runner(), out="reward.py", model="manual", source=True)
    assert Path("reward.py").read_text() == "mine"
