"""Choosing between candidates on the review page, in a real browser, and what the report says of those that lost."""

import json
import shutil
from pathlib import Path

import pytest

import rewardsmith
from rewardsmith.web.review import _ending

LONG_NAME = "progress_along_the_track_towards_the_flag_at_its_end"
# The score favours haste. The third wanders off, and the fourth does so sooner and is stopped.
TERMS = [
    f'{{"{LONG_NAME}": s.action[:, 0]}}',
    '{"pace": -np.abs(s.action[:, 0] - 0.6)}',
    '{"idle": -np.abs(s.action[:, 0] + 0.2)}',
    '{"left": -s.action[:, 0]}',
]
STEPS = """() => [...document.querySelectorAll(".side .episode:not([hidden])")].map((episode) => {
    const video = episode.querySelector("video");
    return [video.currentTime / video.duration * episode.dataset.length, Number(episode.dataset.length), video.paused];
})"""


@pytest.fixture(scope="module")
def _field(tmp_path_factory, toys, reply, replay):
    folder = tmp_path_factory.mktemp("field")
    shutil.copy(Path(__file__).with_name("track.py"), folder)
    (folder / "task.toml").write_text((toys / "line.toml").read_text().replace("line.py:Line", "track.py:Track"))
    settings = {"measure": {"score": "s.action[:, 0]", "score_by": "mean"}, "critic": {"screen": "off"}, "gamma": 0.1}
    settings |= {"candidates": 4, "cuts": [0.5], "keep": 0.75, "retrials": 0, "steps": 4096}
    run = rewardsmith.run(folder / "task.toml", model=replay(*map(reply, TERMS)), out=folder / "run", **settings)
    assert [c.status for c in run.candidates] == ["trained"] * 3 + ["stopped"] and run.best.id == "r1c1"
    rewardsmith.clips(run.run, *(c.id for c in run.candidates))
    return run.run


@pytest.fixture
def run(_field, tmp_path):
    return shutil.copytree(_field, tmp_path / "run")


@pytest.fixture
def review(run, serve, page):
    page.goto(serve(run).link)
    page.locator("#right .choose:enabled").wait_for()
    return page


def put(page, left, right):
    page.locator("#left select").select_option(left)
    page.locator("#right select").select_option(right)
    page.locator("#right .choose:enabled").wait_for()


def choose(page, better, worse):
    put(page, better, worse)
    page.keyboard.press("ArrowLeft")
    page.get_by_text(f"You chose {better} over {worse}").wait_for()


def votes(run):
    return [(choice.better, choice.worse) for choice in rewardsmith.show(run).preferences]


def test_the_first_leader_leads_again_once_it_beats_the_new_one_and_any_choice_can_be_undone(run, review):
    put(review, "r1c1", "r1c2")
    assert [review.locator(f"#{side} .leads").is_visible() for side in ("left", "right")] == [True, False]
    choose(review, "r1c2", "r1c1")
    choose(review, "r1c3", "r1c2")
    choose(review, "r1c1", "r1c3")
    assert "r1c1 now leads" in review.locator("#toast").inner_text() and rewardsmith.show(run).best.id == "r1c1"
    assert "replaced by a later choice" in review.locator(".choices li").last.inner_text()
    review.locator(".choices li").first.get_by_text("Undo").click()
    review.locator("#standings", has_text="r1c3 leads by").wait_for()
    assert [(c.id, c.withdrawn, c.counts) for c in rewardsmith.show(run).preferences] == [
        (1, False, True),
        (2, False, True),
        (3, True, False),
    ]


def test_a_choice_between_two_losers_leaves_the_confirmed_winner(run, review):
    choose(review, "r1c3", "r1c4")
    best = rewardsmith.show(run).best
    assert "r1c1 still leads" in review.locator("#toast").inner_text() and (best.id, bool(best.confirmed)) == (
        "r1c1",
        True,
    )


def test_a_double_click_is_one_vote_and_arrows_in_a_clip_or_the_code_are_none(run, review):
    # The one that also solves the task comes first.
    assert [review.locator(f"#{side} select").input_value() for side in ("left", "right")] == ["r1c1", "r1c2"]
    review.locator("#left .choose").dblclick(delay=150)
    review.get_by_text("You chose").wait_for()
    review.keyboard.press("ArrowRight")
    assert votes(run) == [("r1c1", "r1c2")]

    review.locator("#right .choose:enabled").wait_for()
    review.locator("#right .episode:visible video").click(position={"x": 30, "y": 30})
    review.keyboard.press("ArrowRight")
    before = review.evaluate(STEPS)[1][0]
    review.keyboard.press("ArrowLeft")
    assert review.evaluate(STEPS)[1][0] < before
    review.set_viewport_size({"width": 800, "height": 700})
    review.locator("#left summary").click()
    review.locator("#left .code").click()
    review.keyboard.press("ArrowRight")
    review.wait_for_function("() => document.querySelector('#left .code').scrollLeft > 0")
    assert len(votes(run)) == 1


def test_a_weak_favourite_is_confirmed_with_a_warning_that_goes_when_it_loses_the_lead(run, review):
    choose(review, "r1c3", "r1c1")
    review.locator("#progress .warn", has_text="not clearly better than random play").wait_for()
    review.get_by_role("button", name="Confirm r1c3").click()
    review.locator("#ending", has_text="r1c3 still leads").wait_for(timeout=300_000)
    assert review.locator(".verdict .tag.warn").inner_text() == "No better than chance"
    assert "It stands" in review.locator("#progress").inner_text()
    choose(review, "r1c2", "r1c3")
    said = review.locator("#progress").inner_text()
    assert "It stands" not in said and "chance" not in said and "r1c3 still leads" not in said


def test_both_sides_stay_at_the_same_step(review):
    def in_step(paused):
        check = f"""() => {{
            const [[a, endA, pausedA] = [], [b, , pausedB] = []] = ({STEPS})();
            return pausedA == {paused} && pausedB == {paused} && a > 1 && a < endA && Math.abs(a - b) < 0.6;
        }}"""
        review.wait_for_function(check, timeout=20_000)
        return review.evaluate(STEPS)

    assert in_step("false")[0][1] < review.evaluate(STEPS)[1][1]
    left, right = (review.locator(f"#{side} .episode:visible video") for side in ("left", "right"))
    in_step("false")
    left.evaluate("video => video.pause()")
    in_step("true")
    for video, step in ((left, 5), (right, 3)):
        video.evaluate(f"v => v.currentTime = {step} / v.closest('.episode').dataset.length * v.duration")
        review.wait_for_function(f"() => ({STEPS})().every(([at]) => Math.abs(at - {step}) < 0.05)")
    review.keyboard.press("n")
    assert in_step("false")[1][1] == 20
    # Past the shorter one's end, it waits there.
    review.wait_for_function(f"() => {{ const [[a, end], [b]] = ({STEPS})(); return b > end + 3 && a > end - 0.1; }}")


def test_the_report_says_who_beat_a_stopped_candidate_on_what_and_at_which_step(run, page):
    page.goto(rewardsmith.report(run, out=run.parent / "report.html").as_uri())
    row = page.locator("#c-r1c4 > summary")
    assert "Figures at step 2,048" in row.inner_text() and row.locator(".early").count() == 2
    row.click()
    why = page.locator("#c-r1c4 .why").inner_text()
    assert why == "It was stopped at step 2,048, where r1c1 led on success, with 1.00 against its 0.00."
    assert page.locator("#styles tr").count() == 5


def test_the_report_shows_each_prompt_with_its_cost(run, page, edit):
    for number in range(1, 5):
        edit(run / f"calls/r1c{number}-a0.json", usd=0.125 * number, input_tokens=1500, output_tokens=200)
    page.goto(rewardsmith.report(run, out=run.parent / "report.html").as_uri())
    call = page.locator(".call", has_text="r1c2-a0")
    call.locator("summary").click()
    assert "1,500 tokens in, 200 out, $0.250" in call.inner_text() and "# Goal" in call.inner_text()
    assert "$1.25" in page.locator("#cost").inner_text()


def test_under_builtin_a_remark_is_said_to_be_unread_also_after_a_round(run, serve, page, edit):
    task = json.loads((run / "run.json").read_text())["task"]
    edit(run / "run.json", task={**task, "search": {**task["search"], "model": "builtin", "candidates": 1}})
    page.goto(serve(run).link)
    page.locator("textarea").fill("Gently.")
    page.get_by_text("Add remark").click()
    page.locator(".remark", has_text="Remark 1").get_by_text("Nothing reads it").wait_for()
    page.get_by_role("button", name="Next round").click()
    page.locator("#ending", has_text="after round 2").wait_for(timeout=300_000)
    assert page.locator(".unread").is_visible() and not rewardsmith.show(run).remarks[0].heard


def test_a_loopback_model_drafts_a_rule_and_writes_a_round_that_follows_it(run, serve, page, edit, stand_in, reply):
    task = json.loads((run / "run.json").read_text())["task"]
    edit(run / "run.json", task={**task, "search": {**task["search"], "model": "openai/any", "candidates": 1}})
    rule, slower = '```toml\n[rule]\nvalue = "s.action[:, 0]"\nat_most = 0.9\n```', "-np.abs(s.action[:, 0] - 0.8)"
    rewardsmith.feedback(run, "Not at full speed.")
    with stand_in() as server:
        server.respond = lambda seen: seen.answer(reply(slower) if len(server.seen) > 1 else rule)
        page.goto(serve(run).link)
        page.get_by_role("button", name="Draft a rule").click()
        page.get_by_role("button", name="Approve").click(timeout=60_000)
        page.locator("#standings", has_text="r1c2 leads by a person's rules").wait_for(timeout=60_000)
        page.get_by_role("button", name="Next round").click()
        page.locator("#ending", has_text="It finished after round 2").wait_for(timeout=120_000)
    assert rewardsmith.show(run).candidates[-1].status == "trained"
    assert len(server.seen) == 2 and "Not at full speed." in server.seen[1].prompt


def test_one_click_makes_a_rule_of_a_figure(run, review):
    efforts = {c.id: c.style["effort"] for c in rewardsmith.show(run).candidates}
    assert efforts["r1c1"] > 0.9 and 0.25 < efforts["r1c2"] < 0.7
    review.get_by_role("button", name="Prefer less effort").click()
    review.locator("#standings", has_text="r1c2 leads by a person's rules").wait_for(timeout=60_000)
    shown = rewardsmith.show(run)
    assert shown.remarks[0].rule.approved and shown.remarks[0].rule.values == pytest.approx(efforts)
    assert "led on the rule" in shown.candidates[0].why and review.locator("#styles .tag").inner_text() == "a rule"


def test_a_small_phone_shows_the_whole_bar_and_whole_names(run, serve, page):
    rewardsmith.prefer(run, "r1c2", "r1c1")
    page.set_viewport_size({"width": 320, "height": 568})
    page.goto(serve(run).link)
    put(page, "r1c1", "r1c2")
    name = page.locator(".sparkline > span:visible", has_text=LONG_NAME)
    assert name.evaluate("span => span.scrollWidth <= span.clientWidth")
    boxes = [button.bounding_box() for button in page.locator("#controls button").all()]
    assert len(boxes) == 2 and all(box["x"] >= 0 and box["x"] + box["width"] <= 320 for box in boxes)
    assert page.evaluate("document.documentElement.scrollWidth") == 320


def test_each_way_that_a_round_can_end_has_its_own_words(run, edit):
    ways = [(0, "finished"), (1, "no-signal"), (1, "failed"), (2, "failed"), (3, "waiting"), (3, "over-budget")]
    ways += [(3, "interrupted"), (70, "failed"), (130, "interrupted"), (-9, "interrupted")]
    said = set()
    for exit_status, status in ways:
        edit(run / "state.json", status=status)
        said.add(_ending(rewardsmith.show(run), exit_status, "r1c1"))
    assert len(said) == len(ways) and not any("status" in text for text in said)
