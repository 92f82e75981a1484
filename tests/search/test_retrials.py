"""A leader that owes its place to the search's one seed."""

import shutil
from dataclasses import replace
from pathlib import Path

import pytest

import rewardsmith
from rewardsmith.data.metrics import Result
from rewardsmith.search import retrials

LEFT = "def reward(s, prev):\n    return {'left': prev.x - s.x}\n"
BROKEN = "def reward(s):\n    return {'broken': s.x / 0.0}\n"
QUICK = {"steps": 3072, "cuts": [], "critic": {"screen": "off", "explore_steps": 0}}


@pytest.fixture
def model(reply, replay):
    return replay(*(reply(f'{{"right{n}": s.x - prev.x, "done": 1.0 * s.success}}') for n in range(4)))


@pytest.fixture
def spoil(monkeypatch):
    """The first `count` rewards that are retried learn as `instead` would. Gives the list of them."""

    def spoil(instead, count=1):
        spoilt, train = [], retrials.train_all

        def unlucky(jobs, trials):
            id = trials[0].folder.parent.name
            if len(spoilt) < count:
                spoilt.append(id)
            bad = jobs.reward(instead)
            return train(jobs, [replace(t, reward=bad) if t.folder.parent.name in spoilt else t for t in trials])

        monkeypatch.setattr(retrials, "train_all", unlucky)
        return spoilt

    return spoil


def test_a_lucky_leader_gives_way_to_one_that_holds_up(line, model, spoil):
    lucky = spoil(LEFT)
    run = rewardsmith.run(line, model=model, candidates=3, retrials=2, **QUICK)
    success = {candidate.id: candidate.success for candidate in run.candidates}
    assert success[lucky[0]] == pytest.approx(1 / 3) and run.best.id != lucky[0]
    assert run.best.selected.success == 1 and run.best.selected_by.endswith("over 3 seeds")
    tried = list(Path(run.run).glob("retrials/*/seed-*"))
    assert {*lucky, run.best.id} <= {path.parent.name for path in tried}
    seeds = {int(path.name.removeprefix("seed-")) for path in tried}
    assert len(seeds) == 2 and not seeds & {0, *(each.seed for each in run.best.confirmed.per_seed)}
    assert run.spent.env_steps == (3 + len(tried) + 2) * 3072
    # An export holds the first seed's policy, so it gives that policy's figure.
    assert "The policy got success 1.00" in (rewardsmith.export(run.run, lucky[0], out="x") / "README.md").read_text()


def test_by_default_a_reward_that_works_every_time_beats_one_that_worked_once(line, model, spoil):
    lucky = spoil(LEFT)
    run = rewardsmith.run(line, model=model, candidates=2, **QUICK)
    assert run.best.id != lucky[0] and run.best.selected.success == 1
    assert sorted((c.success, c.seeds) for c in run.candidates) == [(0.5, 2), (1.0, 2)]
    assert rewardsmith.resume(run.run).spent.env_steps == run.spent.env_steps == (4 + 2) * 3072


@pytest.mark.parametrize(
    ("ranked", "ends_search", "owed"),
    [
        ([[1.0], [0.2]], False, []),
        ([[1.0], [0.2]], True, [0]),
        ([[1.0], [1.0]], False, [0]),
        ([[1.0, 1.0], [1.0]], False, []),
        ([[0.8], [0.7], [0.6]], False, [0, 1]),
        ([[0.8, 0.8], [0.7, 0.7]], False, []),
        ([[1.0, 0.4], [0.6, 0.6]], False, [0, 1]),
        ([[1.0, 0.4, 1.0], [0.6, 0.6, 0.1]], False, []),
    ],
)
def test_a_seed_goes_where_it_could_change_the_winner(ranked, ends_search, owed):
    results, nothing = [[Result(100, rate) for rate in seeds] for seeds in ranked], Result(100, 0.0)
    assert retrials.owed_a_seed(results, nothing, nothing, ends_search) == owed


def test_an_interruption_between_the_records_of_two_seeds_changes_nothing(line, model, monkeypatch):
    monkeypatch.setattr(retrials, "owed_a_seed", lambda ranked, *_: [0, 1] * all(len(each) == 1 for each in ranked))
    take, taken = retrials._take_seeds, []

    def interrupted(*arguments):
        taken.append(arguments)
        if len(taken) == 2:
            raise KeyboardInterrupt
        take(*arguments)

    monkeypatch.setattr(retrials, "_take_seeds", interrupted)
    with pytest.raises(KeyboardInterrupt):
        rewardsmith.run(line, model=model, candidates=2, confirm_seeds=1, out="run", **QUICK)
    assert [candidate.seeds for candidate in rewardsmith.resume("run").candidates] == [2, 2]

    monkeypatch.setattr(retrials, "owed_a_seed", lambda *_: pytest.fail("Settled standings were opened again."))
    assert rewardsmith.resume("run").status == "finished"


def test_luck_does_not_stop_a_search_and_the_model_is_shown_the_seed_that_failed(line, model, spoil):
    spoil(LEFT)
    run = rewardsmith.run(line, model=model, candidates=1, rounds=3, retrials=1, stop_at=0.9, **QUICK)
    assert (run.rounds_done, run.best.id) == (2, "r2c1")
    prompt = Path(run.run, "calls/r2c1-a0.prompt.md").read_text()
    first, _, weakest = prompt.partition("On the weakest of the other seeds:")
    assert "ranked by their mean: success 0.50" in first and "term `left`" in weakest and "term `left`" not in first

    shutil.rmtree(Path(run.run, "candidates/r1c1/stage-1"))
    again = rewardsmith.resume(run.run)
    assert again.candidates == run.candidates and again.best == run.best


def test_a_reward_that_breaks_on_another_seed_is_out(line, model, spoil):
    broken = spoil(BROKEN)
    run = rewardsmith.run(line, model=model, candidates=2, retrials=1, **QUICK)
    (failed,) = (candidate for candidate in run.candidates if candidate.status == "failed")
    assert (failed.id, failed.findings[0].code) == (broken[0], "non-finite") and run.best.id != failed.id


def test_they_can_be_added_to_a_finished_run_and_a_dry_run_counts_them(line, model):
    settings = {"model": model, "candidates": 1, **QUICK}
    run = rewardsmith.run(line, **settings)
    assert not Path(run.run, "retrials").exists()
    retried = rewardsmith.resume(run.run, retrials=2)
    assert retried.spent.env_steps == run.spent.env_steps + 2 * 3072
    assert rewardsmith.estimate(line, retrials=2, **settings).env_steps == retried.spent.env_steps
