"""Each kind of file in a run, damaged in each way. What jobs made is made again, and the rest is named."""

import re
import shutil
import sys

import pytest

import rewardsmith
from rewardsmith.runs.folder import RunFolder
from rewardsmith.task.settings import SandboxSettings
from rewardsmith.workers.job import Profile
from rewardsmith.workers.pool import Pool, Share

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="finds processes through /proc")

STAGE = ("result.json", "checkpoint.npz", "policy.npz", "episodes.npz", "latest-episodes.npz")
MADE_AGAIN = (
    *(f"probe/{name}" for name in ("result.json", "episodes.npz", "loops.json", "native.npz")),
    *(f"banks/3/{name}" for name in ("result.json", "episodes.npz", "loops.json")),
    *(f"candidates/BEST/stage-2/{name}" for name in STAGE),
    "untrained/result.json",
    "candidates/BEST/stage-1/result.json",
    "candidates/STOPPED/stage-1/policy.npz",
    "candidates/BEST/analysis/result.json",
    "confirm/BEST/seed-1000/stage-1/result.json",
    "retrials/BEST/seed-*/stage-1/policy.npz",
)
NOT_READ_AGAIN = (
    *(
        "calls/r1c1-a0.prompt.md",
        "calls/r1c1-a0.reply.md",
        "rounds/1.json",
        "rounds/1-cuts.json",
        "task/line.py",
        ".lock",
    ),
    *("candidates/BEST/reward.py", "candidates/BEST/check-*/result.json", "candidates/BEST/trial.json"),
    "retrials/BEST/seed-*/trial.json",
)
NAMED = (
    "run.json",
    "state.json",
    "calls/r1c1-a0.json",
    "candidates/r1c1/candidate.json",
    "confirm/BEST/seed-1000/trial.json",
)
# These are needed only while the last round is under way, so the run is put back to there.
UNDER_WAY = ("banks/3", "rounds/3", "calls/r3")


def cut(data):
    return data[: len(data) // 2]


def holed(data):
    third = len(data) // 3
    return data[:third] + bytes(third) + data[2 * third :]


def replaced(_):
    return b"[1]"


def emptied(_):
    return b""


each_damage = pytest.mark.parametrize(
    "damage", [cut, *(pytest.param(other, marks=pytest.mark.opt_in) for other in (holed, replaced, emptied))]
)


@pytest.fixture(scope="module")
def warm_worker(tmp_path_factory):
    with Pool(1, Profile(SandboxSettings()), tmp_path_factory.mktemp("scratch")) as pool:
        yield pool


@pytest.fixture
def search(new_search, undisturbed, warm_worker, monkeypatch):
    """A finished search, whose resumes share one worker to spare its start."""
    monkeypatch.setattr("rewardsmith.search.jobs.Pool", lambda *own: Share(warm_worker, own[1]))
    search = new_search(done=undisturbed)
    (search.folder / "line.py").unlink()
    return search


def find(search, name):
    if name.startswith(UNDER_WAY):
        RunFolder(search.run).save_state(rounds_done=2)
    shown = rewardsmith.show(search.run)
    stopped = next(candidate.id for candidate in shown.candidates if candidate.status == "stopped")
    return next(search.run.glob(name.replace("BEST", shown.best.id).replace("STOPPED", stopped)))


def spoil(search, name, damage):
    """Damage the file, and see that whatever reads the run either manages or names it."""
    path = find(search, name)
    path.write_bytes(damage(path.read_bytes()))
    readers = (rewardsmith.show, rewardsmith.report, rewardsmith.export)
    for read, options in zip(
        readers, ({}, {"out": search.folder / "page.html"}, {"out": search.folder / "mine"}), strict=True
    ):
        try:
            read(search.run, **options)
        except rewardsmith.InputError as error:
            assert str(path) in error.message or (name == "run.json" and name in error.message)
    return path


def test_the_lists_hold_each_kind_of_file(undisturbed):
    def kind(name):
        return re.sub(
            r"BEST|STOPPED|r\dc\d(-a\d)?|check-[^/]+|\d+",
            "*",
            re.sub(r"^(confirm|retrials)/.*/(?=stage|analysis)", "candidates/BEST/", name),
        )

    files = [name for name in undisturbed.outcome() if (undisturbed.run / name).is_file()]
    assert set(map(kind, files)) == set(map(kind, (*MADE_AGAIN, *NOT_READ_AGAIN, *NAMED)))


@each_damage
@pytest.mark.parametrize("name", MADE_AGAIN)
def test_what_a_job_made_is_made_again(search, undisturbed, server, name, damage):
    if damage is replaced and name.endswith("loops.json"):
        pytest.skip("still a list of the right kind")
    path = spoil(search, name, damage)
    [warning] = rewardsmith.resume(search.run).warnings
    assert str(path.relative_to(search.run)) in warning
    assert search.outcome() == undisturbed.outcome() and not server.seen


@pytest.mark.parametrize("name", ["candidates/BEST/stage-2/policy.npz", "candidates/BEST/stage-2", "banks/3"])
def test_what_a_job_made_is_made_again_if_it_is_deleted(search, undisturbed, name):
    path = find(search, name)
    shutil.rmtree(path) if path.is_dir() else path.unlink()
    rewardsmith.resume(search.run)
    assert search.outcome() == undisturbed.outcome()


def test_checkpoints_may_be_deleted_once_their_training_is_over(search):
    for path in list(search.run.rglob("checkpoint.npz")):
        path.unlink()
    assert rewardsmith.resume(search.run).warnings == [] and not list(search.run.rglob("checkpoint.npz"))


@each_damage
@pytest.mark.parametrize("name", NOT_READ_AGAIN)
def test_what_no_job_reads_again_does_no_harm(search, undisturbed, server, name, damage):
    spoil(search, name, damage)
    assert rewardsmith.resume(search.run).best.confirmed == rewardsmith.show(undisturbed.run).best.confirmed
    assert not server.seen


@each_damage
@pytest.mark.parametrize("name", NAMED)
def test_a_record_is_named_and_its_remedy_works(search, undisturbed, server, name, damage):
    path = spoil(search, name, damage)
    with pytest.raises(rewardsmith.InputError, match=re.escape(str(path.relative_to(search.run)))):
        rewardsmith.resume(search.run)
    if name == "run.json":
        mended = rewardsmith.run(
            undisturbed.folder / "task.toml", out=search.folder / "new", model=f"replay/{search.run}"
        )
    else:
        path.unlink()
        mended = rewardsmith.resume(search.run)
    assert mended.best.confirmed == rewardsmith.show(undisturbed.run).best.confirmed and not server.seen


@each_damage
@pytest.mark.parametrize("name", ["rounds/3.json", "calls/r3c1-a0.reply.md"])
def test_a_record_of_a_round_that_is_under_way_is_named_too(search, undisturbed, server, name, damage):
    path = spoil(search, name, damage)
    with pytest.raises(rewardsmith.InputError, match=re.escape(name)):
        rewardsmith.resume(search.run)
    path.with_name(path.name.replace(".reply.md", ".json")).unlink()
    rewardsmith.resume(search.run)
    assert search.outcome() == undisturbed.outcome() and len(server.seen) == name.startswith("calls")


@pytest.mark.parametrize("name", ["candidates/BEST/stage-2/policy.npz", "task/line.py"])
def test_a_damaged_file_is_never_exported(search, name):
    spoil(search, name, holed)
    assert not (search.folder / "mine").exists()


def test_damaged_steering_is_named(search):
    rewardsmith.feedback(search.run, "Slower.")
    spoil(search, "steering/000001.json", cut)
    with pytest.raises(rewardsmith.InputError, match="delete it to do without it"):
        rewardsmith.resume(search.run)


def test_a_persons_own_files_in_a_run_are_never_cleared(search, tmp_path):
    for folder in (search.run / "notes", tmp_path / "linked"):
        folder.mkdir()
        (folder / "result.json").write_text("{}")
    (search.run / "candidates/linked").symlink_to(tmp_path / "linked")
    rewardsmith.resume(search.run)
    assert (search.run / "notes/result.json").exists() and (tmp_path / "linked/result.json").exists()
