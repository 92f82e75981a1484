"""The arguments and flags that commands share, and how they become keywords of the Python API."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, BadParameter, Context, Option

from ..errors import InputError
from ..task.taskfile import home_of, parse_toml


def _count_or_auto(text: str) -> int | str:
    try:
        return "auto" if text.strip().lower() == "auto" else int(text)
    except ValueError:
        raise BadParameter(f"{text!r} should be a whole number or auto.") from None


TASK_HELP = "A task file, the name of a bundled task, or a run folder for its task."
Task = Annotated[str, Argument(metavar="TASK", help=TASK_HELP)]
OptionalTask = Annotated[str | None, Argument(metavar="[TASK]", help=TASK_HELP)]
Run = Annotated[Path, Argument(metavar="RUN", help="A run folder.")]

Json = Annotated[bool, Option("--json", help="Print one JSON object on standard output.")]
Yes = Annotated[bool, Option("--yes", help="Approve the measures that a model drafted.")]
Out = Annotated[Path | None, Option(metavar="DIR", help="The run folder. By default a new one under runs/.")]
Env = Annotated[str | None, Option(metavar="ID", help="A Gymnasium id, file.py:factory or package.module:factory.")]
Goal = Annotated[str | None, Option(help="What the policy should do, in words.")]
Horizon = Annotated[int | None, Option(help="The most steps in an episode.")]
Model = Annotated[
    str | None, Option(help="openai/NAME, anthropic/NAME, azure/NAME, ollama/NAME, manual, replay/PATH or builtin.")
]
Method = Annotated[str | None, Option(metavar="NAME", help="A name from `rewardsmith methods`, or a recipe file.")]
Tune = Annotated[int | None, Option(metavar="TRIALS", help="At the end, tune the best reward's constants with Optuna.")]
From = Annotated[
    str | None,
    Option("--from", metavar="REWARD.py|native|RUN", help="Start from a reward, the env's own, or a run's best."),
]
Guide = Annotated[
    Path | None, Option(metavar="FILE", help="A rough controller whose episodes show what success looks like.")
]
TrainingGuide = Annotated[
    Path | None,
    Option(
        metavar="FILE|RUN",
        help="A rough controller whose episodes show what success looks like. With --guided, also a run's best policy.",
    ),
]
Guided = Annotated[
    bool | None,
    Option("--guided/--no-guided", help="Train on the guide's episodes too, beside `sparse` under the same guide."),
]
Source = Annotated[bool | None, Option("--source", help="Let the model read the env's source code.")]
Interactive = Annotated[bool, Option("--interactive", help="Pause after each round to watch, choose and remark.")]
Rounds = Annotated[int | None, Option(help="Rounds in all.")]
Candidates = Annotated[int | None, Option(help="Rewards proposed in each round.")]
Steps = Annotated[
    str | None,
    Option(
        metavar="N|auto",
        parser=_count_or_auto,
        help="Env steps for each training. auto goes on until solved or levelled off.",
    ),
]
MaxSteps = Annotated[int | None, Option(metavar="N", help="The most steps of a training under --steps auto.")]
Minutes = Annotated[float | None, Option(help="A rough budget for the whole search, which becomes a cap on steps.")]
Workers = Annotated[int | None, Option(help="Worker processes. By default one for each core.")]
Ray = Annotated[str | None, Option(metavar="ADDRESS", help="Train on the Ray cluster at HOST:PORT, or auto.")]
RayCpus = Annotated[float | None, Option(metavar="N", help="CPUs for each job on the cluster. By default 1.")]
RayGpus = Annotated[float | None, Option(metavar="N", help="GPUs for each job. By default 1 with --device cuda.")]
Seed = Annotated[int | None, Option(help="The seed of training and of the builtin designer.")]
MaxUsd = Annotated[float | None, Option(help="The most that model calls may cost in all.")]
StopAt = Annotated[float | None, Option(help="Go on to confirmation once a round reaches this success.")]
Algo = Annotated[
    str | None, Option(help="auto, ppo or sac; with --trainer sb3, any algorithm of it or of sb3-contrib.")
]
Device = Annotated[str | None, Option(help="The torch device, such as cpu or cuda.")]
Sim = Annotated[str | None, Option(help="The adapter: auto, generic, batch or warp.")]
Trainer = Annotated[str | None, Option(help="auto, population (a round in one batch), sb3 or FILE.py:FUNCTION.")]
ConfirmWith = Annotated[str | None, Option(metavar="TRAINER", help="As --trainer, for confirmation alone.")]
Prompts = Annotated[Path | None, Option(metavar="DIR", help="A folder of templates that replace ours.")]
Set = Annotated[
    list[str] | None, Option("--set", metavar="KEY=VALUE", help="Any setting of a task file: train.gamma=0.98.")
]
LlmSet = Annotated[
    list[str] | None, Option("--set", metavar="KEY=VALUE", help="A setting under [llm]: llm.input_price=3.")
]


def settings(context: Context) -> dict[str, Any]:
    """The running command's flags that are named after a key of a task file, and over those each `--set`."""
    given = {name: value for name, value in context.params.items() if value is not None}
    flags = {name: value for name, value in given.items() if name in ("env", "goal", "horizon") or home_of(name)}
    return flags | key_values(given.get("set_"))


def cluster(context: Context) -> dict[str, Any]:
    return {name: context.params[name] for name in ("ray", "ray_cpus", "ray_gpus")}


def key_values(pairs: list[str] | None) -> dict[str, Any]:
    """Each value is read as TOML, or else as text."""
    given = {}
    for pair in pairs or []:
        key, equals, text = pair.partition("=")
        if not equals:
            raise InputError("bad-flag", f"`{pair}` should be KEY=VALUE, such as train.gamma=0.98.")
        try:
            given[key.strip()] = parse_toml(f"value = {text}", key, "bad-flag")["value"]
        except InputError:
            given[key.strip()] = text
    return given
