import re
import tomllib
from pathlib import Path

import pytest

import rewardsmith
from rewardsmith.runs.folder import RunFolder

DRAFT = '```toml\n[measure]\nsuccess = "s.x >= 1.0"\n\n[about]\ntaken = "steps that this env has taken"\n```'
FROM_SOURCE = """
[fields]
most = { from = "env.action_space.high[0]", about = "the strongest push" }
left = { expr = "1 - s.x" }
action = { labels = ["push"] }
terminated = { about = "x has reached 1" }

[measure]
success = "s.left <= 0"

[rules.calm]
value = "np.abs(s.action[:, 0])"
at_most = 2

[[clauses]]
text = "Go right"
measured_by = ["success", "calm"]

[[clauses]]
text = "quietly"
why_not = "no sound"
"""


def test_every_field_that_init_offers_works_when_switched_on(line):
    goal = 'Go "right",\nfar. \\ {{ x }} é'
    path = rewardsmith.init("line.py:Line", out="tasks/new.toml", goal=goal)
    assert tomllib.loads(path.read_text(encoding="utf-8"))["goal"] == goal
    assert "taken" not in [field.name for field in rewardsmith.check(path).fields]
    path.write_text(
        re.sub(r"^# (\w+ = \{ from)", r"\1", path.read_text(encoding="utf-8"), flags=re.M), encoding="utf-8"
    )
    assert {"taken", "env_x"} <= {field.name for field in rewardsmith.check(path).fields}
    with pytest.raises(rewardsmith.InputError, match="exists already"):
        rewardsmith.init("line.py:Line", out=path)


def test_a_models_drafts_go_in_a_copy_and_leave_the_task_alone(line, replay):
    path = rewardsmith.init("line.py:Line", goal="Go right.")
    path.write_text(chosen := path.read_text().replace("# taken =", "taken ="))
    draft = rewardsmith.init("task.toml", model=replay(DRAFT.replace("s.x", "s.nowhere"), DRAFT))
    drafted = tomllib.loads(draft.read_text())
    assert path.read_text() == chosen and "# Observations:" in draft.read_text()
    assert drafted["measure"] == {"success": "s.x >= 1.0", "drafted": True}
    assert drafted["fields"]["taken"]["about"] == "steps that this env has taken"
    assert "were not listed" in draft.read_text()


def test_init_goes_on_when_a_manual_reply_has_come(line, cli):
    command = ("init", "line.py:Line", "--goal", "Go right, quietly.", "--model", "manual", "--source")
    assert "Waiting for replies" in cli(*command).stderr
    (prompt,) = Path("runs/drafts").glob("*/measures-a0.prompt.md")
    assert "self.x += 0.12" in prompt.read_text() and "- `env.taken` (N,)" in prompt.read_text()
    prompt.with_name("measures-a0.reply.md").write_text(FROM_SOURCE)
    done = cli(*command, "--json")
    assert done.json == {"task": str(Path("task.draft.toml").resolve())} and "Probing the env" in done.stderr
    drafted = Path("task.draft.toml").read_text()
    assert all('"quietly": NOT MEASURED (no sound)' in text for text in (done.stderr, drafted))
    assert "source" not in tomllib.loads(drafted)["search"] | tomllib.loads(Path("task.toml").read_text())["search"]
    design = rewardsmith.prompt("task.draft.toml")
    assert (
        all(said in design for said in ("x has reached 1", "[0] push", "`left`", "`most`")) and "0.12 *" not in design
    )
    with pytest.raises(rewardsmith.InputError, match="exists already"):
        rewardsmith.init("line.py:Line", goal="Go left.", model="manual")


def test_source_needs_a_model(line):
    with pytest.raises(rewardsmith.InputError, match="Name a --model"):
        rewardsmith.init("line.py:Line", source=True)
    assert not Path("task.toml").exists()


def test_a_run_keeps_drafted_rules_beside_the_users_own(line, replay, reply):
    own = {"rules": {"far": {"value": "s.x", "at_most": 9}}, "measure": {"fail": "s.x < -5"}}
    task = {"goal": "Go right, quietly.", "env": "line.py:Line", "horizon": 20, "critic": {"explore_steps": 0}, **own}
    settings = {"steps": 3072, "rounds": 1, "candidates": 1, "confirm_seeds": 1, "eval_episodes": 8, "clips": 0}
    draft = FROM_SOURCE[FROM_SOURCE.index("[measure]") :].replace("s.left <= 0", "s.x >= 1")
    model = replay(draft.replace('"quietly"', '"Go"'), draft, reply('{"gain": s.x - prev.x}'))
    waiting = rewardsmith.run(task, model=model, out="run", **settings)
    assert '"Go right": success, calm' in waiting.message and '"quietly": NOT MEASURED' in waiting.message
    assert 'No clause has "quietly"' in Path("run/calls/measures-a1.prompt.md").read_text()
    assert rewardsmith.resume("run", yes=True).best.selected.rules.keys() == {"far", "calm"}
    stored = RunFolder(Path("run")).stored_task
    assert (stored.measure.fail, [rule.drafted for rule in stored.rules.values()]) == ("s.x < -5", [False, True])
    probes = list(Path("run").glob("probe*"))
    assert rewardsmith.run(task, model=model, out="run", **settings).status == "finished"
    assert list(Path("run").glob("probe*")) == probes


def test_a_field_that_is_there_already_can_be_described_or_hidden(line):
    described = {"action": {"labels": ["push"]}, "x": {"hidden": True}}
    prompt = rewardsmith.prompt(line, fields=described)
    assert "[0] push" in prompt and "`x`" not in prompt
    with pytest.raises(rewardsmith.InputError, match="Give it `expr` or `from`"):
        rewardsmith.check(line, fields={"y": {"about": "nothing"}})


def test_doctor_names_a_key_without_showing_it(cli, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_API_KEY", "made-up-secret-0123456789")
    done = cli("doctor", "--json")
    checks = {check["name"]: check for check in done.json["checks"]}
    assert done.returncode == 0 and "made-up-secret" not in done.stdout + done.stderr
    assert checks["install"]["status"] == checks["ANTHROPIC_API_KEY"]["status"] == "ok"
    assert all(check["remedy"] for check in checks.values() if check["status"] != "ok")


def test_doctor_reports_a_broken_install(cli, tmp_path, monkeypatch):
    (tmp_path / "stable_baselines3.py").write_text("raise ImportError('half installed')")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    done = cli("doctor")
    assert done.returncode == 2 and re.search(r"broken +install .*half installed.*pip install", done.stdout)
