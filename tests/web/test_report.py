import base64
import html
import json
import re
import shutil
import time

import pytest

import rewardsmith
from rewardsmith.runs.folder import RunFolder
from rewardsmith.runs.steering import record_preference
from rewardsmith.web import report
from rewardsmith.web.charts import round_charts
from rewardsmith.web.review import ReviewPage

# How a report of the first release opens.
FIRST_RELEASE = (
    '<!doctype html>\n<html lang="en">\n<head>\n<meta charset="utf-8">\n'
    '<meta http-equiv="Content-Security-Policy" content="default-src &#39;none&#39;; '
    "style-src &#39;sha256-8nZl5eJOyPivqzfWRmqH7Jf6W3rvdXoCvBquVeASSEM=&#39;; "
    "script-src &#39;sha256-UmWZh+gTIWpcwH1B9SDr+rk35fVunf22vIdxojI7oVw=&#39;; "
    'img-src data:; media-src data:; base-uri &#39;none&#39;; form-action &#39;none&#39;">'
    '<meta name="viewport" content="width=device-width, initial-scale=1">\n<link rel="icon" href="data:,">\n'
    "<title>battery \N{MIDDLE DOT} rewardsmith</title>\n<style>:root {"
)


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


@pytest.mark.parametrize("folder", ["/home/someone/private/replies", r"C:\Users\someone\private\replies"])
def test_a_replay_is_named_without_the_folders_that_lead_to_it(run, edit, folder):
    task = json.loads((run / "run.json").read_text())["task"]
    edit(run / "run.json", task=task | {"search": task["search"] | {"model": f"replay/{folder}"}})
    page = written(run)
    assert "Model replay/replies" in words(page)
    assert "someone" not in page


def test_a_childs_changes_are_shown_against_its_parent(run, edit):
    edit(run / "candidates/r1c2/candidate.json", round=2, parents=["r1c1"])
    changed = re.findall(r'<span class="(added|removed)">(.*?)</span>', written(run))
    assert [(kind, re.search(r"\d\.0 \* \(", line)[0][0]) for kind, line in changed] == [
        ("removed", "1"),
        ("added", "2"),
    ]


def test_a_models_verdict_is_told_from_a_persons_choice(run):
    record_preference(run, "r1c1", "r1c2", "model", "r1c2")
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


def test_bad_bytes_in_a_call_and_half_a_surrogate_in_a_record_stop_no_page(run, edit):
    (run / "calls/r1c1-a0.prompt.md").write_bytes(b"\xef\xbb\xbfbefore \xff after")
    edit(run / "candidates/r1c1/candidate.json", idea="half \ud800 a pair")
    assert "before \N{REPLACEMENT CHARACTER} after" in (page := written(run)) and "half ? a pair" in page
    assert "half ? a pair" in ReviewPage(run, None).pane("r1c1", str)["html"]


def test_a_large_run_keeps_every_candidate_but_only_the_clips_that_fit(run, enlarge, monkeypatch):
    monkeypatch.setattr(report, "CLIP_BYTES", 200_000)
    small = len(written(run))
    enlarge(run, 200)
    began = time.process_time()
    page = written(run)
    assert time.process_time() - began < 10 and len(page) < 100 * small
    assert page.count('<details class="candidate"') == 200 and "clips are left out" in page
    assert 3 < page.count("<video") < 300 and "<video" in page.partition('<section id="reward">')[0]


def reviewed(run):
    """What a reader sees of each changing part of the review page."""
    parts = ReviewPage(run, None).state()["parts"]
    return {name: words(f"<main>{part}".replace("</t", " </t")) for name, part in parts.items()}


def confirm(run, edit, **changes):
    [(id, stored)] = json.loads((run / "state.json").read_text())["confirmations"].items()
    edit(run / "state.json", confirmations={id: stored | changes})


def test_a_fail_rate_is_shown_with_every_result(cases, tmp_path):
    battery = shutil.copytree(cases / "projects/battery", tmp_path / "battery")
    small = {"steps": 4096, "eval_episodes": 20, "workers": 1}
    result = rewardsmith.train(battery / "task.toml", "native", seeds=2, out=(run := tmp_path / "run"), **small)
    page, rates = written(run).replace("</t", " </t"), [f"{seed.fail_rate:.2f}" for seed in result.per_seed]
    lead = rf"most episodes fail {result.fail_rate:.2f} fail rate .* By seed {', '.join(rates)} On 2 seeds \S+ score"
    assert re.search(lead, words(page, "result"))
    assert re.search(rf"Fail rate Score .* winner . {rates[0]} ", words(page, "candidates"))
    assert re.search(rf"seed 1 . . {rates[1]} .* Random play . . 1\.00", words(page, "baselines"))
    assert "Fail rate" in words(page, "curves")
    review = reviewed(run)
    assert f"fail rate {result.fail_rate:.2f}" in review["progress"] and "on 2 seeds" in review["progress"]
    assert re.search(rf"Fail rate Score native leads . {rates[0]} ", review["standings"])


def test_a_task_without_fail_shows_no_fail_rate(run):
    shown = [words(written(run), section) for section in ("result", "baselines", "curves")]
    assert "Success Score" in words(written(run), "candidates")
    assert "fail rate" not in " ".join([*shown, *reviewed(run).values()]).lower()


def test_the_tree_and_the_rounds_do_not_favour_a_score_won_by_failing(run, edit):
    figures = {"r1c1": (1, 0.02, 5.0), "r1c2": (1, 0.97, 9.0), "r2c1": (2, 0.0, 6.0)}
    shutil.copytree(run / "candidates/r1c1", run / "candidates/r2c1")
    for id, (round, fails, score) in figures.items():
        result = {"episodes": 100, "fail_rate": fails, "score": score}
        edit(run / "candidates" / id / "candidate.json", id=id, round=round, result=result)
    assert "r1c2 fail rate 0.97 score 9" in words(written(run), "candidates")
    fail_rates, scores = round_charts(RunFolder(run).candidates())
    assert (fail_rates.title, scores.y.low, scores.y.high) == ("Fail rate of each round's best", 5, 6)


@pytest.mark.parametrize("parts", [True, False])
def test_a_peak_stands_beside_the_figure_and_a_lost_one_is_said_in_words(run, edit, parts):
    confirm(run, edit, peak={"success": 0.79, "score": None, "steps": 15_000, "fail_rate": None, "parts": parts})
    for shown in (words(written(run), "result"), reviewed(run)["progress"]):
        assert re.search(r"Peak success 0\.79, at 15,000 steps, on \d seeds", shown)
        assert ("peaked earlier and then lost it. The figure is that of the end" in shown) == parts


def test_a_figure_with_no_peak_is_called_that_of_the_best_checkpoint(run, edit):
    confirm(run, edit, peak=None)
    assert "that of the best checkpoint" in words(written(run), "result")


def test_lost_episodes_are_among_the_costs(run, edit, markup):
    assert "Episodes lost" not in words(written(run), "cost")
    totals = json.loads((run / "state.json").read_text())["job_totals"]
    edit(run / "state.json", job_totals=totals | {"lost_episodes": 7, "lost_to": markup})
    assert f"Episodes lost 7 Lost to {markup}" in words(written(run), "cost")


def test_the_pages_show_the_code_that_earned_the_figure_and_not_an_edit(run):
    best = rewardsmith.show(run).best
    (run / "candidates" / best.id / "reward.py").write_text("def reward(s):\n    return {'my_edit': 0}\n")
    for shown in (written(run), ReviewPage(run, None).pane(best.id, str)["html"]):
        assert "s.x - prev.x" in shown and "my_edit" not in shown
    assert "has been edited" in words(written(run), "result") and "has been edited" in reviewed(run)["progress"]


def test_an_earlier_report_is_replaced(run):
    (run.parent / "report.html").write_text(FIRST_RELEASE, encoding="utf-8")
    assert "Confirmed" in written(run) and "Confirmed" in written(run)


@pytest.mark.parametrize("name", ["mine.html", "task.toml", "empty", "my run/run.json", "my run/clips/r1c1/best.mp4"])
def test_any_other_file_is_left_as_it_is(run, name):
    title = "<title>My notes \N{MIDDLE DOT} rewardsmith</title>"
    own = {"mine.html": f'<!doctype html>\n<html lang="en">\n<head>\n{title}', "task.toml": 'goal = "Go."', "empty": ""}
    if name in own:
        (run.parent / name).write_text(own[name], encoding="utf-8")
    before = (run.parent / name).read_bytes()
    with pytest.raises(rewardsmith.InputError, match="is not a report of ours"):
        rewardsmith.report(run, out=run.parent / name)
    assert (run.parent / name).read_bytes() == before
