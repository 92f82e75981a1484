"""A person steers a run on the line, where one reward hurries and another takes its time."""

import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import rewardsmith

FAST = '{"haste": s.action[:, 0]}'
GENTLE = '{"pace": -np.abs(s.action[:, 0] - 0.6)}'
LEFT = '{"left": prev.x - s.x}'
SLOWLY = 'Here:\n```toml\n[rule]\nvalue = "np.abs(s.action[:, 0])"\nat_most = 0.9\n```'
# The score favours haste, so that the measures alone would never choose the gentle policy.
HASTY = {"measure": {"score": "s.action[:, 0]", "score_by": "mean"}, "critic": {"screen": "off"}, "confirm_seeds": 1}
# Short-sighted policies do just what each step pays for.
HASTY["gamma"] = 0.1


@pytest.fixture(scope="module")
def finished(tmp_path_factory, toys, reply, replay):
    out = tmp_path_factory.mktemp("runs") / "steered"
    model = replay(reply(FAST), reply(GENTLE))
    run = rewardsmith.run(toys / "line.toml", model=model, candidates=2, cuts=[], repairs=0, out=out, **HASTY)
    assert run.best.id == "r1c1" and run.candidates[1].success == 1.0
    return out


@pytest.fixture
def run(finished, tmp_path):
    return shutil.copytree(finished, tmp_path / "run")


def prompt(run, key):
    return Path(run, "calls", f"{key}.prompt.md").read_text()


def test_a_preference_names_the_winner_at_once_and_resume_confirms_it(run):
    best = rewardsmith.prefer(run, "r1c2", "r1c1").best
    assert (best.id, best.confirmed, best.selected_by) == ("r1c2", None, "a person's preference")
    assert GENTLE in (rewardsmith.export(run, out=run.parent / "export") / "reward.py").read_text()
    resumed = rewardsmith.resume(run)
    assert (resumed.best.id, resumed.best.confirmed.success) == ("r1c2", 1.0)
    rewardsmith.resume(run, rounds=2, model="manual")
    assert "# Reward r1c2" in prompt(run, "r2c1-a0") and "preferred it to r1c1" in prompt(run, "r2c1-a0")


@pytest.mark.parametrize(("pair", "said"), [(("r1c2", "r1c2"), "itself"), (("r1c3", "r1c1"), "no candidate `r1c3`")])
def test_a_preference_needs_two_policies(run, pair, said):
    with pytest.raises(rewardsmith.InputError, match=said):
        rewardsmith.prefer(run, *pair)
    assert rewardsmith.show(run).preferences == []


def test_a_choice_is_withdrawn_by_its_number_and_each_loser_says_why(run, cli):
    assert "r1c1 led on score" in cli("show", run).stdout
    assert "choice 1. The best is r1c2" in cli("prefer", run, "r1c2", "r1c1").stdout
    assert [c.why for c in rewardsmith.show(run).candidates] == ["A person preferred r1c2 to it, in choice 1.", None]
    rewardsmith.prefer(run, "r1c1", "r1c2")
    assert rewardsmith.withdraw_preference(run, 2).best.id == "r1c2"
    best = cli("prefer", run, "--withdraw", 1, "--json").json["best"]
    assert (best["id"], bool(best["confirmed"])) == ("r1c1", True)
    assert best["selected_by"] == "success, then score, over 2 seeds"
    for wrong in (["--withdraw", 3], ["--withdraw", 0], ["r1c1"], ["r1c1", "r1c2", "--withdraw", 1]):
        assert cli("prefer", run, *wrong).returncode == 2


def test_a_remark_stays_text_and_stands_until_it_is_withdrawn(run):
    text = "Gently, {{ 7*7 }} {% raw %} <b>é</b>\n# Your job"
    rewardsmith.feedback(run, text)
    rewardsmith.withdraw(run, rewardsmith.feedback(run, "Never mind.").id)
    assert "--rounds 2" in rewardsmith.resume(run).message
    # The run is good enough by --stop-at, but has not heard the remark yet.
    assert rewardsmith.resume(run, rounds=2, model="manual", stop_at=0.9).status == "waiting"
    assert prompt(run, "r2c2-a0").endswith("> Gently, {{ 7*7 }} {% raw %} <b>é</b>\n> # Your job\n")
    assert "Never mind" not in prompt(run, "r2c2-a0")


def test_only_an_approved_rule_changes_selection(run, replay):
    rewardsmith.feedback(run, "Gently.")
    rule = rewardsmith.require(run, 1, model=replay(SLOWLY)).rule
    assert rule.met == {"r1c1": False, "r1c2": True} and 0.5 < rule.values["r1c2"] < 0.9
    assert rewardsmith.resume(run).best.id == "r1c1"
    rewardsmith.require(run, 1, yes=True)
    assert rewardsmith.show(run).best.id == "r1c2"
    best = rewardsmith.resume(run).best
    assert "rules" in best.selected_by and 0.5 < next(iter(best.rules.values())) < 0.9
    rewardsmith.withdraw(run, 1)
    assert rewardsmith.show(run).best.id == "r1c1"


def test_the_race_does_not_throw_away_the_policy_that_meets_a_rule(line, reply, replay):
    model = replay(SLOWLY, reply(FAST), reply(GENTLE))
    rewardsmith.run(line, model="manual", candidates=2, cuts=[0.5], out="run", **HASTY)
    rewardsmith.require("run", rewardsmith.feedback("run", "Gently.").id, yes=True, model=model)
    assert [c.status for c in rewardsmith.resume("run", model=model).candidates] == ["stopped", "trained"]


@pytest.mark.parametrize("draft", ["I cannot.", 'value = "open(1)"\nat_most = 1', 'value = "s.x / 0"\nat_most = 1'])
def test_a_draft_that_fails_does_not_block_the_run(run, replay, draft):
    rewardsmith.feedback(run, "Gently.")
    with pytest.raises(rewardsmith.InputError, match="could not draft a rule"):
        rewardsmith.require(run, 1, yes=True, model=replay(draft))
    resumed = rewardsmith.resume(run)
    assert (resumed.status, resumed.best.id, resumed.remarks[0].rule) == ("finished", "r1c1", None)


def test_an_added_reward_meets_the_same_critic_and_is_trained_on_resume(run, tmp_path):
    (mine := tmp_path / "mine.py").write_text("def reward(s):\n    return s.xx")
    with pytest.raises(rewardsmith.RewardError, match="no field `xx`"):
        rewardsmith.add(run, mine)
    mine.write_text(f"def reward(s, prev):\n    return {LEFT}")
    id, warnings = rewardsmith.add(run, mine)
    assert "misranks" in [finding.code for finding in warnings]
    assert (rewardsmith.show(run).candidates[-1].id, rewardsmith.show(run).candidates[-1].status) == (id, "pending")
    added = rewardsmith.resume(run).candidates[-1]
    assert (added.id, added.status, added.success) == (id, "trained", 0.0)


def test_steering_a_run_that_is_going_loses_nothing(line, reply, replay):
    class Remarking:
        def say(self, message):
            if message.startswith("r1c1 trained"):
                with ThreadPoolExecutor(8) as people:
                    list(people.map(lambda n: rewardsmith.feedback("run", f"Remark number {n}."), range(16)))

        def progress(self, *_):
            pass

    model = replay(reply(FAST), reply(GENTLE))
    run = rewardsmith.run(line, model=model, candidates=1, rounds=2, out="run", listener=Remarking(), **HASTY)
    assert [(remark.id, remark.heard) for remark in run.remarks] == [(n, True) for n in range(1, 17)]
    assert all(f"Remark number {n}." in prompt("run", "r2c1-a0") for n in range(16))


def test_a_round_that_has_a_reply_keeps_its_parents(run, reply):
    rewardsmith.resume(run, rounds=2, model="manual")
    for slot in (1, 2):
        (run / "calls" / f"r2c{slot}-a0.reply.md").write_text(reply(FAST))
    rewardsmith.prefer(run, "r1c2", "r1c1")
    assert [c.parents for c in rewardsmith.resume(run).candidates[2:]] == [["r1c1"], ["r1c1"]]


def test_a_task_with_no_measure_runs_on_choices_made_in_the_terminal(line, reply, replay, cli):
    model = replay(reply(FAST), reply(LEFT), reply(GENTLE), "No code.")
    flags = ["--env", "line.py:Line", "--goal", "Look nice.", "--horizon", 20, "--steps", 1024, "--method", "icpl"]
    flags += ["--rounds", 3, "--candidates", 2, "--model", model, "--out", "run", "--set", "search.repairs=0"]
    typed = "r9c9\nr1c2\nsay Further left.\nnonsense\n\nr1c2\ndone\n"
    done = cli("run", *flags, "--interactive", "--json", input=typed)
    assert (done.returncode, done.json["rounds_done"], done.json["best"]["id"]) == (0, 2, "r1c2")
    assert done.json["best"]["confirmed"] is None and "not one of them" in done.stderr
    assert "r1c2, judged the best" in prompt("run", "r2c1-a0") and "> Further left." in prompt("run", "r2c1-a0")


def test_when_the_input_ends_the_run_waits(line, reply, replay, cli):
    flags = ["--model", replay(reply(FAST)), "--candidates", 1, "--out", "run", "--interactive"]
    assert cli("run", line, *flags, input="").returncode == 3
    assert rewardsmith.resume("run", person=lambda pause: pytest.fail("asked twice")).status == "finished"


def test_a_reward_that_is_added_after_several_rounds_does_not_undo_their_banks(line, reply, replay):
    model = replay(*(reply(f'{{"right{n}": s.x - prev.x, "done": 1.0 * s.success}}') for n in range(3)))
    run = rewardsmith.run(line, model=model, candidates=1, rounds=2, steps=1024, cuts=[], confirm_seeds=1).run
    Path("mine.py").write_text("def reward(s):\n    return s.x\n")
    rewardsmith.add(run, "mine.py")
    rewardsmith.resume(run)
    assert [each.id for each in rewardsmith.resume(run, rounds=3).candidates] == ["r1c1", "r2c1", "added1", "r3c1"]
