"""The MCP server, through the SDK's own client."""

import asyncio
import json
import os
import shutil
import sys
from contextlib import asynccontextmanager
from pathlib import Path

import psutil
import pytest

import rewardsmith

mcp = pytest.importorskip("mcp")

# Holds training for as long as the file `hold` is there, and says so.
HELD = """
import pathlib, time
from track import Track

class Held(Track):
    def step(self, action):
        while pathlib.Path(SIGNS, "hold").exists() and self.x < -1.5:
            pathlib.Path(SIGNS, "held").touch()
            time.sleep(0.05)
        return super().step(action)
"""


def reward(terms):
    return {"code": f"def reward(s, prev):\n    return {terms}\n", "idea": terms}


@pytest.fixture
def project(tmp_path, toys):
    (folder := tmp_path / "my project").mkdir()
    (signs := tmp_path / "signs").mkdir()
    shutil.copy(Path(__file__).parents[1] / "web/track.py", folder)
    (folder / "held.py").write_text(f"SIGNS = {str(signs)!r}\n{HELD}")
    task = (toys / "line.toml").read_text().replace("line.py:Line", "held.py:Held")
    task = task.replace("rounds = 1", "rounds = 2\ncandidates = 2\ncuts = []\nretrials = 0")
    (folder / "task.toml").write_text(f'{task}screen = "off"\nexploit_steps = 0\n[sandbox]\nwrites = ["{signs}"]\n')
    return folder


@asynccontextmanager
async def connected(folder):
    command = {"command": sys.executable, "args": ["-m", "rewardsmith", "mcp"], "cwd": folder, "env": dict(os.environ)}
    async with mcp.Client(mcp.StdioServerParameters(**command)) as client:

        async def call(tool, **arguments):
            """Its JSON, its text or its image. An error is raised."""
            while True:
                result = await client.call_tool(tool, arguments)
                (content,) = result.content
                if result.is_error:
                    raise RuntimeError(content.text)
                if content.type == "image":
                    return content
                found = json.loads(content.text) if content.text.startswith("{") else content.text
                if not (content.text.startswith("Still working") or (tool == "poll_run" and found["busy"])):
                    return found

        call.client = client
        yield call


def test_a_whole_search_survives_a_restart_of_the_server_and_of_the_training(project):
    signs = project.parent / "signs"

    async def until_held():
        (signs / "held").unlink(missing_ok=True)
        async with asyncio.timeout(200):
            while not (signs / "held").exists():
                await asyncio.sleep(0.05)

    async def search():
        async with connected(project) as call:
            described = await call("describe_task", task="task.toml")
            assert "`x` (N,)" in described and "2 rounds of up to 2 rewards" in described
            assert "Write several rewards" in described
            checked = await call("check_code", task="task.toml", reward=reward("s.xx")["code"])
            assert not checked["ok"] and "`x`" in checked["findings"][0]["remedy"]
            checked = await call(
                "check_code", task="task.toml", guide="def guide(s):\n    return np.ones((len(s.x), 1))"
            )
            assert checked["guide"]["success"] == 1.0
            (signs / "hold").touch()
            state = await call("submit_rewards", task="task.toml", rewards=[reward("s.x - 1"), reward("prev.x - s.x")])
            assert state["busy"] and state["rounds_done"] == 0
            await until_held()
        run = state["run"]
        await until_held()  # It has outlived the server. Now the machine is switched off.
        for process in psutil.process_iter(["cmdline"]):
            if str(project / run) in (process.info["cmdline"] or ()):
                process.kill()
        (signs / "hold").unlink()
        async with connected(project) as call:
            state = await call("poll_run", run=run)
            assert (state["rounds_done"], state["leader"], state["confirmed"]) == (1, "r1c1", None)
            assert "not clearly better than random play" in state["candidates"][1]["why"]
            assert "`reward`" in await call("read_feedback", run=run, candidate="r1c2")
            assert (await call("view_episode", run=run, candidate="r1c1")).mime_type == "image/jpeg"
            await call("confirm_best", run=run)
            assert (await call("poll_run", run=run))["confirmed"]["success"] == 1.0
            first = rewardsmith.show(project / run).best.confirmed
            assert not (await call("confirm_best", run=run))["busy"]

            rewardsmith.feedback(project / run, "Gently.")
            state = await call("submit_rewards", task="task.toml", rewards=[reward("s.action[:, 0] - 2")])
            assert (state["run"], state["remarks"]) == (run, ["Gently."])
            await call("poll_run", run=run)
            with pytest.raises(RuntimeError, match="allows 2 rounds"):
                await call("submit_rewards", task="task.toml", rewards=[reward("s.x")])
            await call("confirm_best", run=run)
            assert "confirmed 2 times" in (await call("poll_run", run=run))["warnings"][-1]
            exported = await call("export_best", run=run, out="out")
            assert exported["exported_policy"]["success"] == 1.0 and "reward.py" in exported["files"]
            assert "confirmed 2 times" in Path(exported["report"]).read_text()
        return project / run, first

    run, first = asyncio.run(search())
    shown = rewardsmith.show(run)
    seeds = [{seed.seed for seed in confirmed.per_seed} for confirmed in (first, shown.best.confirmed)]
    assert seeds[0].isdisjoint(seeds[1]) and 0 not in seeds[0] and (shown.status, shown.model) == ("finished", "agent")
    assert "The 95% interval of its success" in (project / "out/README.md").read_text()


def test_no_tool_takes_a_setting_leaves_the_folder_or_touches_another_kind_of_run(project, tmp_path, toys):
    shutil.copy(project / "task.toml", tmp_path / "outside.toml")
    (project / "link.toml").symlink_to(tmp_path / "outside.toml")
    shutil.copytree(toys.parent / "stored/run-format-6", project / "theirs")
    refused = [
        ("describe_task", {"task": "../outside.toml"}, "is outside"),
        ("check_code", {"task": "link.toml", "reward": "x"}, "is outside"),
        ("poll_run", {"run": str(tmp_path)}, "is outside"),
        ("confirm_best", {"run": "theirs"}, "not from an agent"),
        ("submit_rewards", {"task": "theirs", "rewards": [reward("s.x")]}, "not from an agent"),
        ("submit_rewards", {"task": "task.toml", "rewards": [reward("s.x")] * 3}, "1 to 2 rewards"),
        ("submit_rewards", {"task": "task.toml", "rewards": [reward("open('x')")]}, "reward 1 is refused"),
    ]

    async def attempts():
        async with connected(project) as call:
            tools = (await call.client.list_tools()).tools
            for tool, arguments, said in refused:
                with pytest.raises(RuntimeError, match=said):
                    await call(tool, **arguments)
            (run,) = (str(path) for path in project.glob("runs/*-agent-*"))
            with pytest.raises(RuntimeError, match="is outside"):
                await call("export_best", run=run, out="../out")
            with pytest.raises(RuntimeError, match="none can be confirmed"):
                await call("confirm_best", run=run)
        return {name for tool in tools for name in tool.input_schema["properties"]}

    assert asyncio.run(attempts()) == {
        "task",
        "reward",
        "rewards",
        "guide",
        "run",
        "candidate",
        "episode",
        "out",
        "wait_seconds",
    }
