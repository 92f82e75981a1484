"""Finding a recipe, and the recipes that it extends."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..errors import InputError, suggest
from ..task.taskfile import home_of, parse_task, read_toml

TABLES = ("parts", "search", "critic", "train")
_TEXTS = ("about", "paper", "departs", "extends")
MOST_EXTENDED = 20


@dataclass(frozen=True)
class Recipe:
    """`tables` are laid out as in a task file, with what it extends merged in."""

    name: str
    about: str
    paper: str
    departs: str
    tables: dict[str, dict[str, Any]]

    def under(self, task: Mapping[str, Any]) -> dict[str, Any]:
        """The data of a task file, with this recipe's settings wherever it has none."""
        own = {name: task.get(name, {}) for name in self.tables}
        return {**task, **{name: {**self.tables[name], **t} for name, t in own.items() if isinstance(t, Mapping)}}


def bundled_recipes() -> dict[str, Path]:
    """By name, ours first."""
    paths = sorted(Path(__file__).parent.glob("*.toml"), key=lambda path: (path.stem != "default", path.stem))
    return {path.stem: path for path in paths}


def load_recipe(name: str, folder: Path, extended_by: tuple[Path, ...] = ()) -> Recipe:
    """`name` is a bundled recipe's, or a path that starts from `folder`."""
    path = _find(name, folder)
    if path in extended_by or len(extended_by) >= MOST_EXTENDED:
        chain = " -> ".join(each.name for each in (*extended_by, path))
        raise InputError("bad-method", f"Recipes may not extend in a circle, or over {MOST_EXTENDED} deep: {chain}.")
    data = read_toml(path, "recipe")
    _check_layout(data, path)
    tables = {table: dict(data[table]) for table in TABLES if table in data}
    if isinstance(prompts := tables.get("search", {}).get("prompts"), str):
        tables["search"]["prompts"] = str(path.parent / prompts)
    if "extends" in data:
        tables = load_recipe(data["extends"], path.parent, (*extended_by, path)).under(tables)
    return Recipe(path.stem, data.get("about", ""), data.get("paper", ""), data.get("departs", ""), tables)


def check_recipe(recipe: Recipe, name: str) -> None:
    """Report a wrong setting as the recipe's, and not the task's."""
    parse_task({"goal": "any", "env": "any", **recipe.tables}, Path(), f"The recipe {name}")


def _find(name: str, folder: Path) -> Path:
    if name in (bundled := bundled_recipes()):
        return bundled[name]
    path = folder / Path(name).expanduser()
    if path.is_file():
        return path.resolve()
    if path.suffix == ".toml":
        raise InputError("bad-method", f"There is no recipe file {path}.")
    raise InputError("bad-method", f"There is no method `{name}`. {suggest(name.lower(), bundled)}")


def _check_layout(data: Mapping[str, Any], path: Path) -> None:
    for key, value in data.items():
        if key not in (*TABLES, *_TEXTS):
            hint = f"It belongs under [{table}]." if (table := home_of(key)) in TABLES else ""
            problem = f"`{key}` is not part of a recipe. {hint or suggest(key, (*TABLES, *_TEXTS))}"
        elif not isinstance(value, dict if key in TABLES else str):
            problem = f"`{key}` should be {f'a table, [{key}]' if key in TABLES else 'text, in quotes'}."
        elif key in TABLES and (stray := set(value) & {"method", *_TEXTS}):
            wanted = "`extends`" if "method" in stray else "it"
            problem = f"`{key}.{min(stray)}` is not a recipe's setting. Put {wanted} at the top, before any [table]."
        elif key == "search" and "source" in value:
            problem = "A recipe cannot set `search.source`. Only --source or your task file sends the env's code."
        else:
            continue
        raise InputError("bad-method", f"{path}: {problem}")
