"""Scheduling rules, on trials whose results are made up, and what a search makes of them."""

import json
import random
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import rewardsmith
from rewardsmith.data.metrics import Evaluation, Result, TrainingLog
from rewardsmith.errors import Finding
from rewardsmith.reward.spec import RewardSpec
from rewardsmith.rl.hyperparameters import TrainConfig
from rewardsmith.search.budget import planned_rungs
from rewardsmith.search.scheduler import Cut, FixedBudget, SuccessiveHalving
from rewardsmith.search.trials import Trial
from rewardsmith.stats.ranking import rank
from rewardsmith.task.settings import SearchSettings

CONFIG = TrainConfig(2, 5, 8, 2, 1, 1e-3, 1e-3, 0.9, 0.0, 0.0, [4])


def order(front):
    return [front[at] for at in rank({at: trial.log.result for at, trial in enumerate(front)})]


def reaching(trial, until, result, stop=None):
    steps = CONFIG.iteration_at(until) * CONFIG.size
    holdout = result if until == 1 or stop else None
    return replace(trial, log=TrainingLog(steps, best=Evaluation(steps, result), holdout=holdout, stop=stop))


def survivors(results, keep):
    rule = SuccessiveHalving(trials(results), {0.5: keep, 1.0: keep}, order, lambda trial: None)
    for trial, until in list(rule.ask()):
        rule.tell(reaching(trial, until, results[trial.folder.name]))
    return sorted(trial.folder.name for trial, _ in rule.ask())


def trials(names):
    return [Trial(RewardSpec(name), 0, CONFIG, Path(name)) for name in names]


def by_letter(name, until):
    return (Result(32, success=0.0, score=ord(name)),)


def drive(rule, seed, breaks=(), outcome=by_letter):
    """Finish the slices in a random order. A later letter scores higher. Gives how far each trial came."""
    rng, running, reached = random.Random(seed), [], {}
    while running := [*running, *rule.ask()]:
        trial, until = running.pop(rng.randrange(len(running)))
        reached[name := trial.folder.name] = until
        fault = Finding("crash", "") if (name, until) in breaks else None
        rule.tell(replace(reaching(trial, until, *outcome(name, until)), fault=fault))
    return reached


def halving(names, keep=0.5, drops_losers=False):
    return SuccessiveHalving(
        trials(names), dict.fromkeys([0.25, 0.5, 1.0], keep), order, lambda trial: None, drops_losers
    )


@pytest.mark.parametrize("seed", range(5))
def test_a_race_makes_the_same_cuts_in_whatever_order_its_slices_end(seed):
    assert drive(rule := halving("abcd"), seed) == {"a": 0.25, "b": 0.25, "c": 0.5, "d": 1.0}
    assert rule.cuts == [Cut(0.25, list("dcba"), list("dc")), Cut(0.5, list("dc"), ["d"])]


@given(st.randoms(use_true_random=False), st.sampled_from([0.1, 0.5, 0.7, 1.0]), st.integers(1, 7))
def test_so_it_does_with_close_results_faults_and_trials_that_end_by_themselves(rng, keep, count):
    names, shares = "abcdefg"[:count], (0.25, 0.5, 1.0)
    drawn = {
        (name, share): (Result(16, rng.randrange(17) / 16, score=rng.randrange(3)), rng.choice([None, None, "solved"]))
        for name in names
        for share in shares
    }
    breaks, seen = {key for key in drawn if rng.random() < 0.15}, []
    for seed in range(6):
        rule = halving(names, keep, drops_losers=True)
        seen.append((drive(rule, seed, breaks, lambda *key: drawn[key]), rule.cuts))
    assert seen == [seen[0]] * 6
    sound = [share for name, share in seen[0][0].items() if (name, share) not in breaks]
    assert not sound or max(sound) == 1.0


def test_a_trial_that_is_sure_to_be_kept_does_not_wait_for_the_rest():
    rule = halving("abcd")
    for trial, until in list(rule.ask())[:3]:
        rule.tell(reaching(trial, until, *by_letter(trial.folder.name, until)))
    assert [(trial.folder.name, until) for trial, until in rule.ask()] == [("c", 0.5)]


@pytest.mark.parametrize("seed", range(3))
def test_one_that_mostly_fails_stops_a_rung_after_another_has_solved_the_task(seed):
    results = {"a": (Result(32, 1.0), "solved"), "b": (Result(32, 0.7),), "c": (Result(32, 0.1),)}
    rule = halving("abc", 1.0, drops_losers=True)
    assert drive(rule, seed, outcome=lambda name, until: results[name]) == {"a": 1.0, "b": 1.0, "c": 0.5}


def test_when_all_the_leaders_break_the_race_falls_back_on_the_next():
    assert drive(halving("abcd"), 0, breaks={("c", 0.5), ("d", 0.5)}) == {"a": 0.25, "b": 1.0, "c": 0.5, "d": 0.5}


def test_a_fixed_budget_takes_each_trial_to_its_end_or_its_fault():
    assert drive(FixedBudget(trials("ab"), [0.5, 1.0]), 0, breaks={("a", 0.5)}) == {"a": 0.5, "b": 1.0}


def test_a_trial_keeps_the_settings_that_it_began_with_until_its_reward_changes(tmp_path):
    Trial.open(RewardSpec("a"), 0, CONFIG, tmp_path)
    (tmp_path / "stage-1").mkdir()
    other = replace(CONFIG, epochs=9)
    assert Trial.open(RewardSpec("a"), 0, other, tmp_path).config == CONFIG and (tmp_path / "stage-1").exists()
    assert Trial.open(RewardSpec("b"), 0, other, tmp_path).config == other and not (tmp_path / "stage-1").exists()


def test_a_confirmed_figure_does_not_depend_on_the_search_around_it(line, reply, replay):
    model = replay(reply('{"right": s.x - prev.x, "done": 1.0 * s.success}'), reply('{"left": prev.x - s.x}'))
    settings = {"model": model, "confirm_seeds": 1, "critic": {"screen": "off", "explore_steps": 0}}
    alone = rewardsmith.run(line, out="alone", candidates=1, cuts=[], **settings)
    raced = rewardsmith.run(line, out="raced", candidates=2, cuts=[0.25, 0.5], **settings)
    assert alone.best.confirmed == raced.best.confirmed
    policies = [np.load(next(Path(run).glob("confirm/r1c1/*/stage-*/policy.npz"))) for run in ("alone", "raced")]
    np.testing.assert_equal(*map(dict, policies))
    cuts = json.loads(Path("raced/rounds/1-cuts.json").read_text())
    assert cuts[0] == {"share": 0.25, "ranking": ["r1c1", "r1c2"], "kept": ["r1c1"]}


def scored(**scores):
    return {id: Result(32, success=0.0, score=score) for id, score in scores.items()}


def test_the_better_half_goes_on_by_score_while_nobody_succeeds():
    assert survivors(scored(a=1, b=4, c=3, d=2), 0.5) == ["b", "c"]


def test_those_tied_with_the_last_survivor_go_on_too():
    assert survivors(scored(a=2, b=4, c=2, d=1), 0.5) == ["a", "b", "c"]


def test_clear_success_is_not_dropped_for_a_lower_score():
    assert survivors({**scored(a=5), "b": Result(32, success=0.9, score=0)}, 0.5) == ["b"]


def test_a_round_is_planned_at_what_its_cuts_leave():
    assert planned_rungs(SearchSettings(candidates=8, cuts=[0.25, 0.5])) == [(8, 0.25), (4, 0.25), (2, 0.5)]
