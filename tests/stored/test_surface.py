"""Programs are written against these names, so the list in surface.txt may only grow."""

import inspect
from pathlib import Path

import typer

import rewardsmith
from rewardsmith.cli.main import app


def surface():
    for name in rewardsmith.__all__:
        yield name
        if inspect.isfunction(function := getattr(rewardsmith, name)):
            for place, parameter in enumerate(inspect.signature(function).parameters.values()):
                by_position = f" at {place}" if parameter.kind is parameter.POSITIONAL_OR_KEYWORD else ""
                yield f"{name}({parameter.name}{by_position})"
    for name, command in typer.main.get_command(app).commands.items():
        yield from (f"rewardsmith {name} {flag}" for parameter in command.params for flag in parameter.opts)


def test_nothing_that_was_released_has_gone():
    assert set(Path(__file__).with_name("surface.txt").read_text().splitlines()) <= set(surface())
