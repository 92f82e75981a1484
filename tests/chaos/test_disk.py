"""Disks that really are full or read-only, and a folder that moves."""

import json
import random
import shutil
import subprocess
import sys

import pytest

import rewardsmith

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="finds processes through /proc")

READ_ONLY = {
    "mount": ["unshare", "-Urm", "sh", "-c", 'mount --bind -o ro run run && exec "$@"', "sh"],
    # Even root has to heed permissions in a user namespace that maps no user.
    "permissions": ["unshare", "-U"],
}


def stopped_by_a_full_disk(search, **moment):
    done = search.go({"what": "fill the disk", **moment}, small_disk=True)
    if done.returncode:
        assert (done.returncode, done.json["error"]["code"]) == (2, "disk-full"), done.stderr
        if (search.run / "run.json").exists():
            assert rewardsmith.show(search.run).status == "interrupted"
    assert not search.lost
    return bool(done.returncode)


def test_a_disk_that_fills_is_named_and_costs_no_reply_and_no_candidate(namespaces, new_search, undisturbed):
    search = new_search()
    # As a reply arrives, and then as a worker trains.
    assert stopped_by_a_full_disk(search, at="/.r1c1-a0.partial", count=2)
    assert stopped_by_a_full_disk(search, at="/r1c1/candidate.json", count=1, delay=0.05)
    assert search.go().returncode == 0 and search.outcome() == undisturbed.outcome()


@pytest.mark.opt_in
def test_a_disk_may_fill_at_any_moment(namespaces, new_search, undisturbed):
    chance, stops = random.Random(0), 0
    for number in range(3):
        search = new_search(f"search {number}")
        while stopped_by_a_full_disk(search, count=chance.randint(1, 200), delay=chance.choice([0, chance.random()])):
            stops += 1
        assert search.outcome() == undisturbed.outcome()
    print(f"{stops} stops")
    assert stops


@pytest.mark.parametrize("by", READ_ONLY)
def test_a_read_only_run_can_be_read_and_exported_and_anything_else_is_named(namespaces, new_search, undisturbed, by):
    search = new_search(done=undisturbed)

    def command(*arguments):
        called = [*READ_ONLY[by], sys.executable, "-m", "rewardsmith", *arguments, "--json"]
        done = subprocess.run(called, cwd=search.folder, capture_output=True, text=True)
        return done.returncode, json.loads(done.stdout).get("error", {}).get("code")

    subprocess.run(["chmod", "-R", "a-w" if by == "permissions" else "u+w", search.run], check=True)
    for reading in (["show", "run"], ["export", "run", "--out", "mine"], ["report", "run", "--out", "page.html"]):
        assert command(*reading) == (0, None)
    for writing in (["resume", "run"], ["feedback", "run", "Slower."], ["run", "task.toml", "--out", "run/another"]):
        assert command(*writing) == (2, "unwritable")
    subprocess.run(["chmod", "-R", "u+w", search.run], check=True)
    assert search.outcome() == undisturbed.outcome()


def test_a_run_that_is_moved_while_it_works_says_so_and_goes_on_elsewhere_without_its_project(new_search, undisturbed):
    search, elsewhere = new_search(), new_search("elsewhere")
    done = search.go({"what": "move", "at": "r3c1/stage-1"})
    assert (done.returncode, done.json["error"]["code"]) == (2, "moved")
    (search.folder / "moved").rename(elsewhere.run)
    shutil.rmtree(search.folder)
    for file in ("line.py", "task.toml"):
        (elsewhere.folder / file).unlink()
    assert elsewhere.go().returncode == 0 and elsewhere.outcome() == undisturbed.outcome()
