import json
import subprocess
import sys
from pathlib import Path

import pytest
import typer

import rewardsmith
from rewardsmith.cli.main import app


def test_a_search_with_no_model_says_that_it_uses_builtin_and_prints_the_promised_keys(line, cli):
    done = cli("run", line, "--candidates", 2, "--json")
    result = done.json
    assert done.returncode == 0 and "Using builtin" in done.stderr
    assert {"run", "status", "sim", "best", "candidates", "spent"} <= result.keys()
    assert {"id", "reward_path", "selected_by", "selected", "confirmed"} <= result["best"].keys()
    assert {"success", "score", "per_seed", "interval"} <= result["best"]["confirmed"].keys()
    keys = {"id", "round", "parents", "status", "reward_path", "env_steps", "success", "score", "findings"}
    assert keys <= result["candidates"][0].keys()
    assert {"llm_calls", "input_tokens", "output_tokens", "usd", "env_steps", "cpu_seconds"} <= result["spent"].keys()
    assert Path(result["best"]["reward_path"]).is_absolute() and result["sim"] == "generic"
    assert cli("show", result["run"], "--json").json == result
    shown = cli("show", result["run"]).stdout
    assert "def reward" in shown and "Confirmed success  1.00" in shown


def test_a_flag_beats_the_task_file_and_is_recorded(line, cli):
    line.write_text(line.read_text().replace("[search]", '[search]\nmodel = "builtin"'))
    done = cli("run", line, "--model", "manual", "--set", "train.gamma=0.9", "--out", "run", "--json")
    assert (done.returncode, done.json["status"], done.json["model"]) == (3, "waiting", "manual")
    assert json.loads(Path("run/run.json").read_text())["task"]["train"]["gamma"] == 0.9
    assert "rewardsmith resume" in done.stderr


def test_train_reports_each_seed_of_a_baseline(line, cli):
    # With a cost for each step, the env's own reward gives a reason to finish.
    Path("line.py").write_text(Path("line.py").read_text().replace(", float(action[0]),", ", float(action[0]) - 1,"))
    result = cli("train", line, "native", "--seeds", 2, "--seed", 5, "--json").json
    assert [entry["seed"] for entry in result["per_seed"]] == [5, 6]
    assert result["success"] == result["peak"]["success"] == 1.0 and -3 < result["native_return"] <= 0
    assert result["success"] == result["success_at_end"] == sum(entry["success"] for entry in result["per_seed"]) / 2
    assert result["env_steps"] == 2 * 6144 and result["cpu_seconds"] > 0


def test_a_refused_reward_exits_with_one(line, cli):
    Path("bad.py").write_text("def reward(s):\n    return {'a': s.y}\n")
    checked, trained = cli("check", line, "bad.py", "--json"), cli("train", line, "bad.py", "--json")
    assert (checked.returncode, checked.json["ok"], checked.json["findings"][0]["line"]) == (1, False, 2)
    assert (trained.returncode, trained.json["error"]["code"]) == (1, "unknown-field")


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["run", "hopper-bakflip"], "Did you mean `hopper-backflip`?"),
        (["run"], "--env and --goal"),
        (["run", "line.toml", "--set", "search.round=2"], "Did you mean `rounds`?"),
        (["run", "line.toml", "--steps", "many"], "--steps"),
        (["run", "line.toml", "--candidates", "0"], "above 0"),
        (["run", "line.toml", "--model", "openai/gpt-6.2-sol"], "OPENAI_API_KEY"),
        (["run", "line.toml", "--out", "line.py/run"], "line.py"),
        (["train", "line.toml", "native", "--device", "cuda:99"], "cuda:99"),
        (["train", "line.toml", "missing.py"], "missing.py"),
        (["prompt", "--env", "CartPol-v1", "--goal", "Balance."], "CartPole"),
        (["show", "."], "not a run folder"),
    ],
)
def test_a_fault_of_the_users_is_one_message_and_status_two(line, cli, arguments, cause, monkeypatch):
    monkeypatch.delenv("OPENAI_BASE_URL", raising=False)
    done = cli(*arguments, "--json")
    assert done.returncode == 2 and cause in done.json["error"]["message"]
    assert cause in done.stderr and "Traceback" not in done.stderr


def test_tasks_lists_the_bundled_goals(cli):
    assert "backflip" in {t["name"]: t["goal"] for t in cli("tasks", "--json").json["tasks"]}["hopper-backflip"]


HEAVY = {"numpy", "torch", "gymnasium", "jinja2", "openai"}


@pytest.mark.parametrize(
    ("arguments", "unwanted"),
    [
        (["-m", "rewardsmith", "--help"], {*HEAVY, "pydantic"}),
        (["-c", "import rewardsmith.cli.main; rewardsmith.show"], {*HEAVY, "pydantic"}),
        # Typer reads a command's arguments with pydantic, and the interval of this run's fail rate needs NumPy.
        (["-m", "rewardsmith", "show", Path(__file__).parents[1] / "stored/run-format-3"], HEAVY - {"numpy"}),
    ],
)
def test_help_and_show_import_nothing_heavy(arguments, unwanted):
    done = subprocess.run([sys.executable, "-X", "importtime", *arguments], capture_output=True, text=True, check=True)
    loaded = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "typer" in loaded and not unwanted & loaded


def test_each_flag_that_names_a_setting_reaches_the_api_and_set_beats_it(monkeypatch):
    def run(task, *, person, listener, **given):
        raise LookupError(given)

    monkeypatch.setattr(rewardsmith, "run", run)
    own = {"task", "interactive", "set_", "yes", "dry_run", "as_json", "source", "guided"}
    flags = {flag.name: flag.opts[0] for flag in typer.main.get_command(app).commands["run"].params}
    arguments = [word for name, flag in flags.items() if name not in own for word in (flag, "7")]
    with pytest.raises(LookupError) as caught:
        app(["run", *arguments, "--source", "--guided", "--set", "steps=9"], standalone_mode=False)
    [given] = caught.value.args
    assert given["source"] is True and given["guided"] is True
    assert {name: float(str(given[name])) for name in flags.keys() - own} == dict.fromkeys(flags.keys() - own, 7) | {
        "steps": 9
    }


def test_a_dry_run_prices_the_calls_without_a_key_and_leaves_nothing_behind(line, cli):
    prices = ["--set", "llm.input_price=0", "--set", "llm.output_price=10"]
    done = cli("run", line, "--dry-run", "--model", "openai/any", "--rounds", 2, "--candidates", 3, *prices, "--json")
    assert (done.returncode, done.json["llm_calls"]) == (0, 6) and done.json["input_tokens"] > 6000
    assert done.json["usd"] == pytest.approx(done.json["output_tokens"] * 10 / 1e6)
    assert not Path("runs").exists()
