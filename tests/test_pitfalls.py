import ast
import tomllib
from pathlib import Path

TESTS = Path(__file__).parent


def exists(id):
    file, name = id.split("::")
    body = ast.parse((TESTS / file).read_bytes()).body if (TESTS / file).is_file() else []
    return any(isinstance(node, ast.FunctionDef) and node.name == name for node in body)


def test_each_pitfall_names_tests_that_exist():
    groups = tomllib.loads((TESTS / "pitfalls.toml").read_text("utf-8"))
    named = [ids for group in groups.values() for ids in group.values()]
    assert named and all(named)
    assert [id for ids in named for id in ids if not exists(id)] == []
