"""Keys, tokens and passwords reach no run, export or page."""

import json
from functools import partial
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import rewardsmith
from rewardsmith.api.inputs import resolve
from rewardsmith.task.secrets import redacted

SECRET = "zq7Hunter2x9kLmN4pQr"
QUICK = {"steps": 3072, "critic": {"explore_steps": 0}}
NEEDS_TOKEN = f"""
from line import Line

def make(token):
    assert token[::-1] == "{SECRET[::-1]}", f"The server refused {{token}}"
    return Line()
"""


def holding(secret, *folders):
    return [
        path
        for folder in folders
        for path in Path(folder).rglob("*")
        if path.is_file() and secret.encode() in path.read_bytes()
    ]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("config.py", 'API_KEY = "{}"'),
        ("config.py", 'TOKEN = os.environ.get("T") or "{}"'),
        ("config.py", 'API_KEYS = {{"weather": "{}"}}'),
        ("config.py", 'API_TOKENS = ["{}"]'),
        ("config.py", 'password: str = os.environ.get("PW", "{}")'),
        ("config.py", 'OPENWEATHER_APPID = "{}"'),
        ("config.py", 'PASSWORD = "{}.ok"'),
        ("config.py", 'API_KEY = f"{}"'),
        ("config.py", 'API_KEY = ("abc123"\n    "{}")'),
        ("config.py", 'DSN = "host=db password={} port=1"'),
        ("settings.yaml", "password: correct horse {}  # mine"),
        ("config.py", 'API_KEY_PROD = "{}"'),
        ("config.py", 'token: str = field(default="{}")'),
        ("config.py", 'PASSWORD = "${}"'),
        ("config.py", "wandb_key: str = '{}'"),
        ("config.py", 'T = os.environ.get("HF_TOKEN", "{}")'),
        ("config.py", 'os.environ["DB_PASSWORD"] = "{}"'),
        ("config.py", 'connect(host, password="{}")'),
        ("config.py", 'H = {{"Authorization": "Bearer {}"}}'),
        ("config.py", 'URL = "postgres://me:{}@db/prices"'),
        ("config.py", 'URL = "https://db/prices?day=1&token={}"'),
        ("config.py", 'X = "sk-{}"  # anything'),
        ("settings.yaml", "speed: 1\nclientSecret: {}\n"),
        ("settings.json", '{{"api-key": "{}", "speed": 1}}'),
        (".env", "AWS_SECRET_ACCESS_KEY={}\r\n"),
        ("token.txt", "{}\n"),
        ("id_rsa", "-----BEGIN RSA PRIVATE KEY-----\n{}\n-----END RSA PRIVATE KEY-----"),
    ],
)
def test_a_secret_is_taken_out_however_it_is_written(name, text):
    copy = redacted(name, text.format(SECRET).encode())
    assert SECRET.encode() not in copy and redacted(name, copy) == copy
    if name.endswith(".py"):
        compile(copy, name, "exec")


@pytest.mark.parametrize(
    "text",
    [
        'KEY = "yellow"',
        'obs_key = "observation_vector_flat"',
        'tokenizer_name = "gpt2-medium-v1"',
        'secrets = ["apple", "berry"]',
        'token = table.get("forward")',
        'MOVES = {"pass": "skip", "secret": "apple"}',
        "connect(host=host, password=password)",
        'key_bindings = "wasd"',
        'NEEDED = ("API_KEY", "DB_PASSWORD")',
        'api_key = os.getenv("MY_API_KEY")',
        'PAD_TOKEN = "<padding>"',
        'SECRET_ROOM = "north wing"',
        'credentials = "service.json"',
        'ITEMS = ["password", "lantern"]',
        'api_key = os.environ["MY_API_KEY"]',
        'if token == "forward":\n    pass',
    ],
)
def test_what_only_sounds_like_one_is_left(text):
    assert redacted("env.py", text.encode()) == text.encode()


def test_numbers_and_flags_in_a_settings_file_are_left():
    text = b"low_pass: 0.12\nhigh_pass: none\ncost_per_token: 0.00002\nhas_secret: False\n<low_pass>0.25</low_pass>"
    assert redacted("settings.yaml", text) == text


def test_a_password_that_is_a_number_reaches_the_env_as_one(line, write):
    write({"mine.py": "from line import Line\nmake = lambda password: Line() if password // 2 == 44556677 else None"})
    rewardsmith.train(line, "good.py", env="mine.py:make", env_kwargs={"password": 89113354}, out="run", **QUICK)
    assert not holding("89113354", "run")


@given(st.binary(), st.sampled_from(["a.py", "a.yaml", "a.bin"]))
def test_any_other_content_is_copied_byte_for_byte(content, name):
    assert redacted(name, content) == content


def test_secrets_that_the_env_does_not_need_are_left_behind_and_the_export_plays(line, write, play, tmp_path):
    write(
        {
            "config.py": f'API_KEY = "{SECRET}"\nSPEED = 1',
            "mine.py": "import config\nfrom line import Line\nmake = lambda password: Line()",
        }
    )
    line.write_text(f'{line.read_text()}\n[env_kwargs]\npassword = "{SECRET}"\n')
    out = tmp_path / "out"
    rewardsmith.train(line, "good.py", env="mine.py:make", out=out / "run", **QUICK)
    rewardsmith.report(out / "run", out=out / "report.html")
    assert play(rewardsmith.export(out / "run", out=out / "export")) == 1.0
    Path("config.py").write_text('API_KEY = "a-replaced-key-0123456789"\nSPEED = 1')
    assert rewardsmith.resume(out / "run").status == "finished"
    assert not holding(SECRET, out)


@pytest.mark.parametrize("written", [f'"{SECRET}"', '{ from_env = "MY_TOKEN" }'], ids=["in the file", "from_env"])
def test_a_token_that_the_env_needs_reaches_it_and_nothing_else(line, write, play, tmp_path, monkeypatch, written):
    write({"mine.py": NEEDS_TOKEN})
    line.write_text(f"{line.read_text().replace('line.py:Line', 'mine.py:make')}\n[env_kwargs]\ntoken = {written}\n")
    monkeypatch.setenv("MY_TOKEN", SECRET)
    out, variable = tmp_path / "out", "MY_TOKEN" if "from_env" in written else "REWARDSMITH_KWARG_TOKEN"
    rewardsmith.run(line, model="builtin", candidates=1, out=out / "run", **QUICK)
    assert rewardsmith.resume(out / "run", rounds=2).rounds_done == 2
    export = rewardsmith.export(out / "run", out=out / "export")
    assert (
        f"needs the environment variable `{variable}`"
        in json.loads((export / "export.json").read_text())["report"]["text"]
    )
    monkeypatch.setenv(variable, SECRET)
    assert play(export) == 1.0 and not holding(SECRET, out)


def test_an_error_that_quotes_the_token_is_stored_without_it(line, write):
    write({"mine.py": NEEDS_TOKEN})
    with pytest.raises(rewardsmith.InputError, match="The server refused REMOVED"):
        rewardsmith.train(line, "good.py", env="mine.py:make", env_kwargs={"token": "a-wrong-token-1"}, out="run")
    assert not holding("a-wrong-token-1", "run")


def test_a_variable_that_the_env_reads_itself_can_be_let_through(line, write, monkeypatch):
    write({"mine.py": "import os\nfrom line import Line\nos.getenv('MY_TOKEN')"})
    monkeypatch.setenv("MY_TOKEN", SECRET)
    with pytest.raises(rewardsmith.InputError, match="reads the variable MY_TOKEN"):
        rewardsmith.check(line, env="mine.py:Line")
    assert rewardsmith.check(line, env="mine.py:Line", sandbox={"variables": "MY_TOKEN"}).ok


@pytest.mark.parametrize("held", ["in a closure", "in a global", "in its code", "in a partial"])
def test_a_factory_that_would_be_pickled_with_a_key_is_refused(line, held):
    token = SECRET
    factories = {
        "in a closure": lambda: token,
        "in a global": lambda: SECRET,
        "in its code": lambda: print(token="k93jf8e7dh2"),
        "in a partial": partial(print, token=SECRET),
    }
    with pytest.raises(rewardsmith.InputError, match="holds a key"):
        rewardsmith.train(line, "native", env=factories[held])


def test_an_export_whose_env_needs_a_removed_secret_says_so_until_it_is_put_back(line, write, play, tmp_path):
    write(
        {
            "config.py": f'TOKEN = "{SECRET}"',
            "mine.py": f"{NEEDS_TOKEN}\nimport config\nmine = lambda: make(config.TOKEN)",
        }
    )
    export = rewardsmith.export(
        rewardsmith.train(line, "good.py", env="mine.py:mine", **QUICK).run, out=tmp_path / "export"
    )
    with pytest.raises(AssertionError, match="Put it back"):
        play(export)
    (export / "task/config.py").write_text(Path("config.py").read_text())
    assert play(export) == 1.0


@pytest.mark.parametrize("nest", [lambda key: (key,), lambda key: [(key,)], lambda key: ({"token": key},)])
def test_a_secret_is_withheld_in_whatever_container_python_passes_it(line, nest):
    with resolve(line, {"env_kwargs": {"api_key": nest(SECRET)}}) as resolved:
        assert SECRET not in repr(resolved.task.to_dict()) and SECRET in resolved.task.secrets.values.values()
