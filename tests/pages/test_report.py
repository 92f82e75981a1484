import base64
import html
import json
import re
import shutil
import time

import pytest

import rewardsmith
from rewardsmith.pages import offline
from rewardsmith.runs.steering import record_preference


def written(run):
    return rewardsmith.report(run, out=run.parent / "report.html").read_text(encoding="utf-8")


def words(page, section=None):
    """What a reader sees, of the page or of one section."""
    page = page.partition("<main>")[2].partition("</main>")[0]
    page = page.partition(f'<section id="{section}">')[2].partition("</section>")[0] if section else page
    return " ".join(html.unescape(re.sub(r"<[^>]*>", "", page)).split())


def test_it_leads_with_the_confirmed_figures_and_the_winners_clip(run, cli):
    done = cli("report", run, "--out", run.parent / "new" / "page.html", "--json")
    page, best = (run.parent / "new" / "page.html").read_text(encoding="utf-8"), rewardsmith.show(run).best
    lead, (low, high) = words(page, "result"), best.confirmed.interval
    assert done.returncode == 0 and done.json["out"].endswith("page.html")
    assert f"Confirmed {best.confirmed.success:.2f} success 95% interval {low:.2f} to {high:.2f}" in lead
    assert "By seed " + ", ".join(f"{seed.success:.2f}" for seed in best.confirmed.per_seed) in lead
    assert "Random play" in lead and "Warm-started" not in lead
    first_video = base64.b64decode(re.search(r'src="data:video/mp4;base64,([^"]*)"', page)[1])
    assert first_video == (run / "clips" / best.id / "best.mp4").read_bytes()
    assert "seed 1001" in words(page, "curves") and "forward" in words(page, "curves")
    assert "Your job" in words(page, "prompts")
    assert all(address.startswith(("#", "data:")) for address in re.findall(r'(?:src|href)="([^"]*)"', page))


@pytest.mark.parametrize(
    ("state", "said"),
    [
        ({"status": "interrupted", "confirmations": {}}, "Not confirmed"),
        ({"status": "no-signal", "best": None, "message": "It drifted."}, "No signal"),
        ({"status": "failed", "best": None, "confirmations": {}, "message": "It drifted."}, "Failed"),
    ],
)
def test_a_run_with_no_confirmed_winner_says_so_and_has_no_headline(run, edit, state, said):
    edit(run / "state.json", **state)
    lead = words(written(run), "result")
    assert said in lead and state.get("message", "") in lead
    assert "Confirmed" not in lead and "95% interval" not in lead


def test_a_run_that_has_only_begun_has_a_report(run):
    for path in run.iterdir():
        if path.name != "run.json":
            shutil.rmtree(path) if path.is_dir() else path.unlink()
    assert "No result yet" in words(written(run), "result")


def test_a_train_run_is_not_called_a_search(line):
    rewardsmith.train(line, "native", out="run", steps=2048)
    page = written(line.parent / "run")
    assert "one given reward" in words(page, "result") and "Trained" in words(page, "result")
    assert "the env's own reward" in words(page, "reward") and "seed 0" in words(page, "curves")


def test_a_warm_start_is_announced_and_its_figures_are_kept_apart(run, edit):
    edit(run / "run.json", warm_start="earlier/r3c1")
    [(id, cold)] = json.loads((run / "state.json").read_text())["confirmations"].items()
    edit(run / "state.json", warm_confirmations={id: cold | {"success": 0.37}})
    lead = words(written(run), "result")
    assert re.search(f"Warm-started.*earlier/r3c1.*Confirmed {cold['success']:.2f}.*Warm-started 0.37", lead)


def test_a_childs_changes_are_shown_against_its_parent(run, edit):
    edit(run / "candidates/r1c2/candidate.json", round=2, parents=["r1c1"])
    changed = re.findall(r'<span class="(added|removed)">(.*?)</span>', written(run))
    assert [(kind, re.search(r"\d\.0 \* \(", line)[0][0]) for kind, line in changed] == [
        ("removed", "1"),
        ("added", "2"),
    ]


def test_a_models_verdict_is_told_from_a_persons_choice(run):
    record_preference(run, "r1c1", "r1c2", "model")
    rewardsmith.prefer(run, "r1c2", "r1c1")
    steering = words(written(run), "steering")
    assert "r1c1 over r1c2 a model's verdict" in steering and "r1c2 over r1c1 a person's choice" in steering


def test_with_no_video_the_fields_are_plotted_and_the_reason_is_given(run, edit):
    path = run / "clips" / rewardsmith.show(run).best.id / "result.json"
    edit(path, clips=[c | {"video": None} for c in json.loads(path.read_text())["clips"]], why_no_video="No GL.")
    assert re.search(r"No video\. No GL\..* Fields x ", words(written(run), "result"))


def test_it_reads_nothing_outside_the_run(run, edit, tmp_path):
    outside = shutil.copytree(run / "candidates/r1c1", tmp_path / "outside")
    for path in outside.glob("*/result.json"):
        path.write_text(path.read_text().replace('"forward"', '"SECRET"'))
    (secret := outside / "secret.mp4").write_text("SECRET")
    for link in ("calls/r1c1-a0.prompt.md", "calls/r1c1-a0.reply.md", "clips/r1c1/best.mp4", "clips/r1c2/best.mp4"):
        (run / link).unlink()
        (run / link).symlink_to(secret)
    (run / ".scratch").mkdir(exist_ok=True)
    (run / ".scratch/away").symlink_to(outside)
    edit(run / "candidates/r1c1/candidate.json", stage=".scratch/away/stage-1")
    page = written(run)
    assert "SECRET" not in page and base64.b64encode(b"SECRET").decode() not in page


@pytest.mark.parametrize("change", [{"stage": "../outside/stage-1"}, {"stage": "/outside"}, {"id": "../../outside"}])
def test_a_record_that_points_outside_the_run_is_refused(run, edit, change):
    edit(run / "candidates/r1c1/candidate.json", **change)
    with pytest.raises(rewardsmith.InputError, match="points outside"):
        written(run)


@pytest.mark.parametrize("name", ["state.json", "candidates/r1c1", "calls"])
def test_records_behind_a_link_are_refused(run, tmp_path, name):
    (run / name).symlink_to((run / name).rename(tmp_path / "moved"))
    with pytest.raises(rewardsmith.InputError, match="is a link"):
        written(run)


def test_a_damaged_record_and_a_folder_as_out_are_faults_of_the_users(run, edit):
    with pytest.raises(rewardsmith.InputError, match="is a folder"):
        rewardsmith.report(run, out=run)
    edit(run / "candidates/r1c1/candidate.json", findings=7)
    with pytest.raises(rewardsmith.InputError, match="damaged"):
        written(run)


def test_a_large_run_keeps_every_candidate_but_only_the_clips_that_fit(run, enlarge, monkeypatch):
    monkeypatch.setattr(offline, "CLIP_BYTES", 200_000)
    small = len(written(run))
    enlarge(run, 200)
    began = time.process_time()
    page = written(run)
    assert time.process_time() - began < 10 and len(page) < 100 * small
    assert page.count('<details class="candidate"') == 200 and "clips are left out" in page
    assert 3 < page.count("<video") < 300 and "<video" in page.partition('<section id="reward">')[0]
