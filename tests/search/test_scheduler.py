"""Scheduling rules, on trials whose results are made up, and what a search makes of them."""

import json
import random
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import rewardsmith
from rewardsmith.data.metrics import Evaluation, Result, TrainingLog
from rewardsmith.errors import Finding
from rewardsmith.reward.spec import RewardSpec
from rewardsmith.rl.hyperparameters import TrainConfig
from rewardsmith.search import scheduler
from rewardsmith.search.scheduler import Cut, FixedBudget, SuccessiveHalving, planned_rungs
from rewardsmith.search.trials import Trial
from rewardsmith.stats.ranking import rank
from rewardsmith.task.settings import SearchSettings

CONFIG = TrainConfig(2, 5, 8, 2, 1, 1e-3, 1e-3, 0.9, 0.0, 0.0, [4])


def survivors(results, keep):
    return sorted(scheduler.survivors({id: results[id] for id in rank(results)}, keep))


def trials(names):
    return [Trial(RewardSpec(name), 0, CONFIG, Path(name)) for name in names]


def drive(rule, seed, breaks=()):
    """Finish the slices in a random order. A later letter scores higher. Gives how far each trial came."""
    rng, running, reached = random.Random(seed), [], {}
    while running := [*running, *rule.ask()]:
        trial, until = running.pop(rng.randrange(len(running)))
        name, steps = trial.folder.name, CONFIG.iteration_at(until) * CONFIG.size
        result, reached[name] = Result(32, success=0.0, score=ord(name)), until
        log = TrainingLog(steps, best=Evaluation(steps, result), holdout=result if until == 1 else None)
        rule.tell(replace(trial, log=log, fault=Finding("crash", "") if (name, until) in breaks else None))
    return reached


def halving(names):
    def order(front):
        return [front[at] for at in rank({at: trial.log.result for at, trial in enumerate(front)})]

    return SuccessiveHalving(trials(names), [0.25, 0.5, 1.0], 0.5, order, lambda trial: None)


@pytest.mark.parametrize("seed", range(5))
def test_a_race_makes_the_same_cuts_in_whatever_order_its_slices_end(seed):
    assert drive(rule := halving("abcd"), seed) == {"a": 0.25, "b": 0.25, "c": 0.5, "d": 1.0}
    assert rule.cuts == [Cut(0.25, list("dcba"), list("dc")), Cut(0.5, list("dc"), ["d"])]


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
