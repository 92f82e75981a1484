import json
import time

import pytest

import rewardsmith

REMARK = "Arrive more gently, please."
# How far along the video and the cursor of its plot are, from 0 to 1.
PLACES = """(episode) => {
    const video = episode.querySelector("video");
    const [track, cursor] = [".track", ".cursor"].map((name) => episode.querySelector(name).getBoundingClientRect());
    return [video.currentTime / video.duration, (cursor.left - track.left) / track.width];
}"""


def assert_plays_in_step(episode):
    """The video gets to its middle by itself, and the cursor is there too."""
    deadline = time.monotonic() + 30
    while not 0.3 < (places := episode.evaluate(PLACES))[0] < 0.9:
        assert time.monotonic() < deadline
        time.sleep(0.05)
    episode.locator("video").evaluate("video => new Promise(done => { video.onpause = done; video.pause(); })")
    places = episode.evaluate(PLACES)
    assert places[0] > 0.3 and places[1] == pytest.approx(places[0], abs=0.02)


def assert_stays_text(page, markup, places):
    text = page.locator("main").text_content()
    assert [place for place in places if f"{place} {markup}" not in text] == []
    assert page.locator("script").count() == 1 and page.locator("img").count() == 0
    assert page.evaluate("window.hit") is None


def test_a_person_watches_chooses_and_remarks_and_the_next_round_uses_both(run, serve, page):
    leader = rewardsmith.show(run).best.id
    page.goto(serve(run).link)
    assert_plays_in_step(page.locator("#right .episode:visible"))
    page.keyboard.press("3")
    assert page.locator("#left .episode:visible").get_attribute("data-kind") == "worst"

    chosen = page.locator("#right select").input_value()
    assert chosen != leader
    page.locator("#right .choose:enabled").wait_for()
    page.keyboard.press("ArrowRight")
    page.get_by_text(f"You chose {chosen} over {leader}").wait_for()
    assert rewardsmith.show(run).best.id == chosen

    video = page.locator("#left .episode:visible video").element_handle()
    page.keyboard.press("r")
    page.keyboard.type(REMARK[:12])
    rewardsmith.feedback(run, "Said from a terminal.")
    page.get_by_text("Said from a terminal.").wait_for()
    assert video.evaluate("video => video.isConnected && !video.paused")
    page.keyboard.type(REMARK[12:] + "\n")
    page.locator(".remark", has_text=REMARK).wait_for()
    page.locator(".remark", has_text="terminal").get_by_text("Withdraw").click()
    page.get_by_text("withdrawn", exact=True).wait_for()

    page.get_by_role("button", name="Next round").click()
    page.locator("#log", has_text="Round 2 of 2").wait_for(timeout=60_000)
    page.locator("#ending", has_text="It finished after round 2").wait_for(timeout=300_000)
    prompt = (run / "calls/r2c1-a0.prompt.md").read_text()
    assert REMARK in prompt and "terminal" not in prompt and f"# Reward {chosen}" in prompt
    assert [c.parents[0] for c in rewardsmith.show(run).candidates if c.round == 2] == [chosen, chosen]
    assert page.locator("#right option").count() == 4


def test_a_drafted_rule_shows_its_values_and_counts_only_once_approved(run, serve, page, edit, replay):
    task = json.loads((run / "run.json").read_text())["task"]
    # The run has used the first two replies' names.
    task["search"]["model"] = replay("", "", '```toml\n[rule]\nvalue = "s.x"\nby = "last"\nat_most = -5\n```')
    edit(run / "run.json", task=task)
    rewardsmith.feedback(run, "Stay far to the left.")
    page.goto(serve(run).link)
    page.get_by_role("button", name="Draft a rule").click()
    page.get_by_role("button", name="Approve").wait_for(timeout=60_000)
    rule = rewardsmith.show(run).remarks[0].rule
    assert not rule.approved and f"r1c2 {rule.values['r1c2']:.3g} misses" in page.locator(".values").inner_text()
    page.get_by_role("button", name="Approve").click()
    page.get_by_text("approved rule").wait_for(timeout=60_000)
    assert rewardsmith.show(run).remarks[0].rule.approved


def test_markup_stays_text_on_the_review_page(run, serve, page, markup):
    page.goto(serve(run).link)
    page.locator("textarea").fill(f"remark {markup}")
    page.get_by_text("Add remark").click()
    page.locator(".remark").wait_for()
    page.locator("#left .sparkline").first.wait_for()
    assert_stays_text(page, markup, ["goal", "remark", "term", "idea", "note"])


def test_the_report_plays_offline_opens_a_candidate_and_keeps_markup_as_text(run, page, markup):
    rewardsmith.feedback(run, f"remark {markup}")
    page.context.set_offline(True)
    page.goto(rewardsmith.report(run, out=run.parent / "report.html").as_uri())
    assert_plays_in_step(page.locator("#result .episode:visible"))
    assert_stays_text(page, markup, ["goal", "remark", "term", "idea", "note"])
    assert (run / "calls/r1c1-a0.reply.md").read_text() in page.locator("#prompts").text_content()
    page.locator(".tree a", has_text="r1c2").click()
    assert page.locator("#c-r1c2 .code").is_visible()
    page.set_viewport_size({"width": 390, "height": 844})
    assert page.evaluate("document.documentElement.scrollWidth") == 390
