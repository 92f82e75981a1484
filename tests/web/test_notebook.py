import rewardsmith


def test_a_run_shows_its_clip_and_its_reward_and_keeps_text_as_text(drawn_run):
    assert "rewardsmith.clips" in rewardsmith.show(drawn_run)._repr_html_()
    shown = rewardsmith.show(drawn_run)
    rewardsmith.clips(drawn_run, shown.best.id)
    page = shown._repr_html_()
    assert '<video src="data:video/mp4;base64,' in page and "Move {{ right }}." in page
    assert "def reward" in page and "<b>a/b</b>" not in page


def test_a_check_shows_its_findings_and_fields(line):
    line.with_name("dead.py").write_text("def reward(s, prev):\n    return {'gain': s.x - prev.x, '<i>': s.x / 0.0}\n")
    page = rewardsmith.check(line, "dead.py", critic={"explore_steps": 0})._repr_html_()
    assert "<td>non-finite</td>" in page and "&lt;i&gt;" in page and "`x` (N,) float" in page
