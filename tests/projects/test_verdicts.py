"""A reward is judged by where its training ends, on seeds, and nothing that the user made is lost or ignored."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import rewardsmith
from rewardsmith.data.metrics import Result, pool_seeds
from rewardsmith.stats.intervals import beats_chance
from rewardsmith.stats.ranking import rank, shows_signal

QUICK = {"steps": 3072, "critic": {"screen": "off", "explore_steps": 0}}
RIGHT = '{"right": s.x - prev.x, "done": 1.0 * s.success}'
# It pays for going right until a policy finds that waiting short of the end pays far more.
LOITERS = "def reward(s, prev):\n    return {'right': s.x - prev.x, 'near': 0.02 * (s.x > 0.8) * (s.x < 1.0)}"


def seeds(*rates):
    return [Result(100, rate) for rate in rates]


def report(export):
    return json.loads((export / "export.json").read_text())["report"]


@pytest.fixture
def search(line, reply, replay):
    return Path(rewardsmith.run(line, model=replay(reply(RIGHT), reply(f"{RIGHT} | {{}}")), candidates=1, **QUICK).run)


def test_a_reward_that_peaks_early_is_reported_by_its_end_with_the_peak_beside_it(line):
    Path("loiters.py").write_text(LOITERS)
    # With so few episodes, the first checkpoints can be afforded.
    result = rewardsmith.train(line, "loiters.py", steps=24_576, eval_episodes=7, critic={"explore_steps": 0})
    assert result.success < 0.1 and result.peak.success > 0.9 and result.peak.steps < 18_432 and result.peak.parts
    assert report(rewardsmith.export(result.run, out="mine"))["success"] < 0.1


@pytest.mark.parametrize("seed", range(4))
def test_a_reward_of_zero_is_never_crowned(project, seed):
    project("zero-reward")
    run = rewardsmith.run("task.toml", model="replay/replies", candidates=1, steps=2048, seed=seed)
    assert (run.status, run.best) == ("no-signal", None)


def test_one_good_seed_of_three_is_no_evidence_and_two_clearly_good_ones_are():
    never, untrained = Result(100, 0.0), [Result(4, 0.0)] * 48
    verdicts = [beats_chance(seeds(*rates), never, never, untrained) for rates in ((1, 0, 0), (1, 1, 0), (0.9, 0.8))]
    assert verdicts == [False, True, True]


def test_seeds_that_are_drawn_like_the_untrained_networks_seldom_pass():
    def scoring(mean, episodes):
        return Result(episodes, score=mean, score_sd=0.01)

    rng, nothing = np.random.default_rng(0), scoring(0.0, 100)
    passes = [
        beats_chance(
            [scoring(m, 100) for m in rng.normal(size=2)],
            nothing,
            nothing,
            [scoring(m, 4) for m in rng.normal(size=48)],
        )
        for _ in range(300)
    ]
    assert np.mean(passes) < 0.04


def test_a_policy_must_rank_above_doing_nothing_too():
    assert not shows_signal(Result(100, 0.5), Result(100, 0.0), Result(32, 1.0))
    failing = Result(100, score=9.0, score_sd=1.0, fail_rate=0.97)
    assert not shows_signal(failing, *[Result(100, score=0.0, score_sd=1.0, fail_rate=0.1)] * 2)


def test_without_success_a_lower_fail_rate_ranks_first_and_ties_within_noise():
    rates = {"breaks": (0.97, 9.0), "never": (0.0, 1.0), "once": (0.01, 2.0)}
    results = {name: Result(100, score=score, fail_rate=rate) for name, (rate, score) in rates.items()}
    assert rank(results) == ["once", "never", "breaks"]


def test_seeds_that_disagree_count_as_seeds_and_not_as_their_episodes():
    assert pool_seeds(seeds(1, 1, 0)).effective_episodes == pytest.approx(2)
    assert pool_seeds(seeds(1, 1, 1)).effective_episodes is None


def test_a_test_that_doing_nothing_passes_is_called_too_easy(line, reply, replay):
    task = {
        "goal": "Stay.",
        "env": "line.py:Line",
        "horizon": 20,
        "measure": {"success": "s.x > -0.5", "success_when": "always"},
    }
    run = rewardsmith.run(task, model=replay(reply(RIGHT)), candidates=1, rounds=1, clips=0, **QUICK)
    assert run.status == "no-signal" and "too easy" in run.message


def test_an_export_has_the_best_policy_of_all_the_seeds(search):
    def spoil(record):
        record.update(success=0.25, success_at_end=0.25)

    path = search / "candidates/r1c1/candidate.json"
    candidate = json.loads(path.read_text())
    spoil(candidate["result"])
    path.write_text(json.dumps(candidate))
    export = rewardsmith.export(search, out="mine")
    assert report(export)["policy"].startswith("confirm/r1c1/seed-") and report(export)["success"] == 1.0
    assert (export / "policy.npz").read_bytes() == (search / report(export)["policy"] / "policy.npz").read_bytes()


def test_an_export_that_plays_otherwise_than_in_the_run_is_an_error_and_is_not_written(line, write):
    depends = "import os\nfrom line import Line\nclass Mine(Line):\n    def step(self, action):\n"
    write({"mine.py": f"{depends}        return super().step(action * ('marker' in os.listdir()))", "marker": ""})
    run = rewardsmith.train(line, "good.py", env="mine.py:Mine", **QUICK).run
    with pytest.raises(rewardsmith.InputError, match=r"export gets success 0\.00.* got success 1\.00"):
        rewardsmith.export(run, out="mine")
    assert not Path("mine").exists()


def test_an_env_that_walks_through_its_levels_is_reported_as_one_copy_plays_them(line, write):
    walks = """
    from line import Line

    class Mine(Line):
        level = 0

        def reset(self, **options):
            self.level += 1
            return super().reset(**options)

        def step(self, action):
            return super().step(action * (self.level <= 50))
    """
    write({"mine.py": walks})
    result = rewardsmith.train(line, "good.py", env="mine.py:Mine", eval_episodes=100, **QUICK)
    assert result.success == 0.5 == report(rewardsmith.export(result.run, out="mine"))["success"]


def test_an_export_replaces_no_file_that_was_edited_and_keeps_those_that_were_added(search):
    export = rewardsmith.export(search, out="mine")
    (export / "notes.txt").write_text("mine")
    assert rewardsmith.export(search, out="mine") == export and (export / "notes.txt").read_text() == "mine"
    for name, edit in (
        ("reward.py", ("right", "left")),
        ("task/line.py", ("0.12", "0.2")),
        ("export.json", ('"horizon": 20', '"horizon": 9')),
    ):
        before = (export / name).read_text()
        (export / name).write_text(edited := before.replace(*edit))
        with pytest.raises(rewardsmith.InputError, match=name):
            rewardsmith.export(search, out="mine")
        assert (export / name).read_text() == edited != before
        (export / name).write_text(before)


@pytest.mark.parametrize("own", ["task", "start"])
def test_a_folder_that_holds_only_the_users_own_subfolder_is_not_taken_for_a_run(line, own):
    shutil.copytree(".", f"../theirs/{own}")
    with pytest.raises(rewardsmith.InputError, match="not a run folder"):
        rewardsmith.train(line, "native", out="../theirs")


def test_an_edited_reward_is_neither_shown_beside_the_old_figure_nor_written_over(search):
    path = search / "candidates/r1c1/reward.py"
    trained = path.read_text()
    path.write_text("# my edit\n")
    resumed = rewardsmith.resume(search, retrials=1)
    assert resumed.best.code == trained and any("has been edited" in warning for warning in resumed.warnings)
    assert path.read_text() == "# my edit\n"


def test_resume_takes_up_or_refuses_each_setting_that_was_edited_in_the_task_file(search, line):
    written = line.read_text()
    line.write_text(written.replace("eval_episodes = 16", "eval_episodes = 64"))
    with pytest.raises(rewardsmith.InputError, match=r"`train\.eval_episodes` cannot change"):
        rewardsmith.resume(search)
    line.write_text(written.replace("rounds = 1", "rounds = 2"))
    assert rewardsmith.resume(search).rounds_done == 2


@pytest.mark.parametrize(
    ("first", "then", "cause"),
    [({}, {"stop_at": 90}, "at most 1"), ({"critic": {"reviews": 1}}, {"model": "builtin"}, "cannot serve")],
)
def test_resume_refuses_what_run_refuses(line, first, then, cause):
    run = rewardsmith.run(line, model="manual", **first).run
    with pytest.raises(rewardsmith.InputError, match=cause):
        rewardsmith.resume(run, **then)


def test_a_setting_that_sac_would_ignore_is_refused(line):
    with pytest.raises(rewardsmith.InputError, match=r"`train\.log_std` is a setting of PPO"):
        rewardsmith.train(line, "native", algo="sac", log_std=0.0)


def test_a_dry_run_counts_the_reward_that_it_starts_from(line, write, cli):
    printed = cli("run", line, "--model", "builtin", "--candidates", 1, "--from", "good.py", "--dry-run", "--json").json
    # The start and the candidate, and two confirmation seeds for each.
    assert printed["env_steps"] == (1 + 1 + 2 * 2) * 6144


def test_a_reward_that_broke_on_another_seed_is_not_exported(search):
    path = search / "candidates/r1c1/candidate.json"
    finding = {"code": "non-finite", "message": "It gave NaN."}
    path.write_text(json.dumps({**json.loads(path.read_text()), "status": "failed", "findings": [finding]}))
    with pytest.raises(rewardsmith.InputError, match="It gave NaN"):
        rewardsmith.export(search, "r1c1", out="mine")
