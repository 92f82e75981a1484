"""The tools. Each docstring is what the agent is told, and each tool a thin call into the API or a command."""

import functools
import inspect
import time
from collections.abc import Callable
from importlib.metadata import version
from pathlib import Path
from typing import Annotated, Any, Literal

from mcp.server.mcpserver import Image, MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from pydantic import BaseModel, Field

from ..api import agent
from ..api.results import report, show
from ..envs import bundled_tasks
from ..errors import Finding, InputError, RewardsmithError
from ..files import from_json
from ..runs.agent_view import agent_view, candidate_feedback
from ..runs.steering import Submitted
from ..search.agent import has_work
from ..search.jobs import for_a_model
from ..search.progress import Silent
from ..task.method import AGENT
from .commands import Commands

# Clients commonly give up on a call after a minute.
WAIT_SECONDS = 40
STILL_WORKING = "Still working. Call this tool again with the same arguments: it waits for the same work."
INSTRUCTIONS = (
    "You design a reward function for a reinforcement-learning task, and these tools criticise, train and confirm it. "
    "Call describe_task, write a few different rewards, check_code each, submit_rewards, and poll_run. Then "
    "read_feedback, and submit a better round or confirm_best. Report the confirmed figure, and export_best if the "
    "user wants the files."
)

TaskName = Annotated[str, Field(description="The path of a task's TOML file, or the name of a bundled task.")]
RunPath = Annotated[str, Field(description="The `run` that submit_rewards returned.")]
CandidateId = Annotated[str, Field(description="A candidate's id, such as r1c2.")]
Guide = Annotated[str | None, Field(description="The Python source of a guide. See check_code.")]


class Reward(BaseModel):
    code: str = Field(description="The whole Python source, which defines `reward(s, prev, mem)`.")
    idea: str = Field("", description="The design in a sentence, for the report.")


class Tools:
    """For the tasks and runs under `root`, which is the working folder. None of them takes a setting."""

    def __init__(self, root: Path) -> None:
        self._root, self._commands = root, Commands(root)

    def describe_task(self, task: TaskName) -> str:
        """Start here. Gives the goal, how a reward is written, the fields that it may read, how policies are judged,
        what random play achieves, and how many rounds and rewards you may submit."""
        printed = self._commands.result(["prompt", self._task(task), "--set", f"model={AGENT}"], WAIT_SECONDS)
        return printed["prompt"] if printed else STILL_WORKING

    def check_code(
        self,
        task: TaskName,
        reward: Annotated[str | None, Field(description="The Python source of a reward.")] = None,
        guide: Guide = None,
    ) -> dict[str, Any] | str:
        """Have the critic check a reward, a guide or both. It costs no round. It can take minutes, as it trains
        briefly: if it answers "Still working", call it again with the same arguments.

        A finding of severity `error` would get the reward refused. A `warning` is evidence that a policy could earn
        much without doing the task. If `screened_out` is true, the reward would not be trained. `not_checked` lists
        what could not be decided, often for want of a successful episode.

        A guide is optional, and gives the critic such episodes. It is a rough scripted controller: `def guide(s):`
        returns an action for each env, of shape (N, *the action's shape), under the same rules as a reward's code.
        Policies do not learn from it."""
        if reward is None and guide is None:
            raise InputError("bad-flag", "Give a reward, a guide or both.")
        files = [self._commands.file_of(reward)] if reward is not None else []
        guided = ["--guide", self._commands.file_of(guide)] if guide is not None else []
        if not (printed := self._commands.result(["check", self._task(task), *files, *guided], WAIT_SECONDS)):
            return STILL_WORKING
        findings = [for_a_model(from_json(Finding, each)) for each in printed["findings"]]
        played = printed["guide"] or {}
        return {
            **{key: printed[key] for key in ("ok", "verdict", "screened_out", "not_checked")},
            "findings": [{key: value for key, value in vars(each).items() if value} for each in findings],
            "guide": {key: played[key] for key in ("success", "score", "kept") if key in played} or None,
        }

    def submit_rewards(self, task: TaskName, rewards: list[Reward], guide: Guide = None) -> dict[str, Any]:
        """Train these rewards as the next round of the task's run, and return at once with the `run` to poll.

        The first call makes the run, and only that call may bring a guide. A round uses up one of the task's rounds,
        however many rewards it has, so submit several different designs. Those that fall behind are stopped early.
        Training goes on if you disconnect."""
        given = [Submitted(each.code, each.idea) for each in rewards]
        run = agent.add_round(self._task(task), given, guide and self._commands.file_of(guide), Silent())
        return self.poll_run(str(run), 0)

    def poll_run(
        self, run: RunPath, wait_seconds: Annotated[float, Field(ge=0, le=WAIT_SECONDS)] = WAIT_SECONDS
    ) -> dict[str, Any]:
        """The state of a run: each candidate's figures and why it lost, the leader, any confirmed figure, and the
        user's remarks, which your next rewards should follow.

        While `busy`, it waits up to `wait_seconds` for the work to end: call it again until `busy` is false. It also
        restarts work that was interrupted.

        A candidate's figures are means over its `seeds` trainings. `style` comes from six of its episodes: `jerk` is
        the action's mean change a step, `chatter` how often it switches, `effort` its mean square, and
        `time_to_success` is in steps. The confirmed `interval` holds 95% for success (or else score) over training
        seeds, so with few seeds it is wide even if all succeed."""
        path, deadline = self._run(run), time.monotonic() + wait_seconds
        while (busy := self._keep_going(path)) and time.monotonic() < deadline:
            time.sleep(0.5)
        doing = {"doing": self._commands.last_line(["resume", path])} if busy else {}
        return {"busy": busy, **doing, **agent_view(show(path), busy)}

    def read_feedback(self, run: RunPath, candidate: CandidateId) -> str:
        """What happened in one candidate's training: diagnoses, how each term behaved, and its best and worst episodes.
        Read the leader's before you design another round."""
        return candidate_feedback(agent.agent_run(self._run(run)), candidate)

    def view_episode(
        self, run: RunPath, candidate: CandidateId, episode: Literal["best", "typical", "worst"] = "typical"
    ) -> Image | str:
        """A contact sheet of one episode of a trained candidate: frames in order, each marked with its step. An env
        that cannot render has none."""
        if not (printed := self._commands.result(["clips", self._run(run), _id(candidate)], WAIT_SECONDS)):
            return STILL_WORKING
        (made,) = printed["candidates"]
        clip = next((clip for clip in made["clips"] if clip["kind"] == episode), made["clips"][0])
        return Image(clip["sheet"]) if clip["sheet"] else f"There are no frames. {made['why_no_video']}"

    def confirm_best(self, run: RunPath) -> dict[str, Any]:
        """Train the leader again on several seeds that nothing has seen, and return at once. Then call poll_run.

        The confirmed figure is the one to report, as a figure that won a search flatters it. You may submit more rounds
        afterwards. The next confirmation then takes new seeds, and the report lists them all."""
        agent.ask_for_confirmation(self._run(run))
        return self.poll_run(run, 0)

    def export_best(
        self,
        run: RunPath,
        out: Annotated[str, Field(description="A new folder in the project, like exports/reach.")],
    ) -> dict[str, Any] | str:
        """Write the leader's reward, a Gymnasium wrapper and its trained policy into a folder, and play them there as
        a test. They work without rewardsmith. It also writes the run's report, a page for the user."""
        path, folder = self._run(run), self._inside(out)
        if not (printed := self._commands.result(["export", path, "--out", folder], WAIT_SECONDS)):
            return STILL_WORKING
        played = {key: printed[key] for key in ("success", "score", "episodes")}
        files = sorted(each.name for each in folder.iterdir())
        page = report(path, out=path / "report.html")
        return {"out": printed["out"], "files": files, "exported_policy": played, "report": str(page)}

    def _keep_going(self, path: Path) -> bool:
        """Whether the run is being worked on. It is resumed if need be, and the error of its last try is raised."""
        resuming = ["resume", path]
        if self._commands.is_running(resuming) or agent.agent_run(path).is_held():
            return True
        try:
            self._commands.take(resuming)
        except InputError as error:
            if error.code not in ("interrupted", "run-busy"):
                raise
        if due := has_work(agent.agent_run(path)):
            self._commands.start(resuming)
        return due

    def _inside(self, name: str) -> Path:
        if not (path := (self._root / name).resolve()).is_relative_to(self._root):
            raise InputError("outside", f"{name} is outside {self._root}, the folder that this server works in.")
        return path

    def _task(self, name: str) -> str:
        return name if name in bundled_tasks() and not (self._root / name).is_file() else str(self._inside(name))

    def _run(self, name: str) -> Path:
        return agent.agent_run(self._inside(name)).path


def _id(text: str) -> str:
    """It becomes a command's argument, and must not pass for a flag."""
    if not text.isalnum():
        raise InputError("no-candidate", f"`{text}` is not a candidate's id.")
    return text


def _explained(tool: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(tool)
    def called(**arguments: Any) -> Any:
        try:
            return tool(**arguments)
        except RewardsmithError as error:
            raise ToolError(error.message) from None
        except (OSError, ValueError) as error:
            raise ToolError(f"{type(error).__name__}: {error}") from None

    return called


def serve() -> None:
    server = MCPServer("rewardsmith", instructions=INSTRUCTIONS, version=version("rewardsmith"), log_level="WARNING")
    tools = Tools(Path.cwd().resolve())
    for name in (name for name in vars(Tools) if not name.startswith("_")):
        tool = getattr(tools, name)
        server.tool(description=inspect.getdoc(tool), structured_output=False)(_explained(tool))
    server.run("stdio")
