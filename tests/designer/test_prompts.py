import pytest

import rewardsmith

QUICK = {"critic": {"explore_steps": 500}, "eval_episodes": 8}


def test_the_prompt_has_the_goal_fields_ranges_and_measures_but_nothing_of_the_envs_reward(cases):
    prompt = rewardsmith.prompt(cases / "task.toml", **QUICK)
    for expected in ("Push the puck", "`speed` (N,) float: puck speed, m/s; 0 to ", "s.distance < 0.1"):
        assert expected in prompt
    assert "7.3141" not in prompt and "reward_shaping" not in prompt


@pytest.mark.parametrize("read", ["s.secret", "getattr(s, 'secret')"])
def test_hidden_fields_and_the_measures_that_read_them_stay_out(line, read):
    fields = {"secret": {"expr": "s.x * 2", "hidden": True}, "half": {"expr": "s.secret / 4"}}
    prompt = rewardsmith.prompt(
        line, fields=fields, measure={"success": f"{read} >= 2"}, episode={"end_on": "s.secret < -9"}
    )
    assert "secret" not in prompt and "`half`" in prompt and "np.minimum(s.x, 1.0)" in prompt
    assert "success turns true" in prompt.partition("# A successful episode")[2]


def test_a_measure_in_the_envs_file_is_shown_without_the_rest_of_it(line):
    with line.with_name("line.py").open("a") as file:
        file.write("\nFAR = 1.0\n\n\ndef arrived(s):\n    return s.x >= FAR\n")
    prompt = rewardsmith.prompt(line, measure={"success": "line.py:arrived"})
    assert "FAR = 1.0" in prompt and "def arrived" in prompt and "class Line" not in prompt


def test_a_user_template_replaces_ours_and_a_goal_stays_text(line):
    folder = line.with_name("prompts")
    folder.mkdir()
    (folder / "system.md.j2").write_text('Be brief about {{ task.env }}.\n{% include "default/system.md.j2" %}')
    prompt = rewardsmith.prompt(line, prompts="prompts", goal="Reach {{ 6 * 7 }} {% raw %}")
    assert "Be brief about line.py:Line." in prompt and "You design reward" in prompt
    assert "Reach {{ 6 * 7 }} {% raw %}" in prompt
    (folder / "system.md.j2").write_text("{{ tsak.goal }}")
    with pytest.raises(rewardsmith.InputError, match=r"system\.md\.j2.*tsak"):
        rewardsmith.prompt(line, prompts="prompts")
