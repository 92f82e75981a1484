import csv
import io
from pathlib import Path

import pytest

import rewardsmith
from rewardsmith.cli import text
from rewardsmith.data.metrics import Result
from rewardsmith.stats.ranking import breaks_down

ENV = """
    import gymnasium as gym
    import numpy as np

    class Cart(gym.Env):
        action_space = gym.spaces.Box(-1.0, 1.0, (1,), np.float32)

        def __init__(self, speed=0.2, sensors=1, api_key=None, wall=9.0):
            self.speed, self.sensors, self.wall = speed, sensors, wall
            self.observation_space = gym.spaces.Box(-np.inf, np.inf, (sensors,), np.float64)

        def reset(self, *, seed=None, options=None):
            super().reset(seed=seed)
            self.x = self.np_random.uniform(-0.1, 0.1)
            return np.full(self.sensors, self.x), {}

        def step(self, action):
            self.x += self.speed * float(action[0])
            assert self.x < self.wall, "hit the wall"
            return np.full(self.sensors, self.x), 0.0, self.x >= 1.5, False, {}
"""
TASK = """
    goal = "Reach x = 1.5, gently."
    env = "cart.py:Cart"
    horizon = 20
    [fields]
    x = "s.obs[:, 0]"
    [measure]
    success = "s.x >= 1.5"
    score = "-1.0"
    [rules.push]
    value = "np.abs(s.action[:, 0])"
    at_most = 0.9
    [variants.quick]
    speed = 0.25
    [variants.icy]
    speed = 0.01
    [train]
    steps = 4096
    eval_episodes = 16
    [search]
    confirm_seeds = 1
    clips = 0
    [critic]
    explore_steps = 0
    screen = "off"
"""
HARD, GENTLE = '{"push": s.action[:, 0] - 1.0}', '{"pace": -np.abs(s.action[:, 0] - 0.5)}'


@pytest.fixture
def cart(write):
    write({"cart.py": ENV, "cart.toml": TASK, "hard.py": f"def reward(s):\n    return {HARD}\n"})
    return "cart.toml"


def test_a_rule_decides_the_winner_and_has_a_column_wherever_results_are_shown(cart, reply, replay):
    model = replay(reply(HARD), reply(GENTLE, "import numpy as np"))
    run = rewardsmith.run(cart, model=model, rounds=1, candidates=2, cuts=[], out="run")
    hard, gentle = run.candidates
    assert hard.score > gentle.score and hard.rules["push"] > 0.9 > gentle.rules["push"]
    confirmed = run.best.confirmed
    assert (run.best.id, confirmed.missed) == (gentle.id, [])
    assert confirmed.rules["push"] == confirmed.per_seed[0].rules["push"] < 0.9
    assert [each.rules["push"] for each in run.baselines.values()] == pytest.approx([0.5, 0.0], abs=0.05)
    prompt = Path("run/calls/r1c1-a0.prompt.md").read_text()
    assert "`push`, the mean of `np.abs(s.action[:, 0])` over an episode, must be at most 0.9." in prompt
    assert "variant" not in prompt
    printed, page = text.run_summary(run), rewardsmith.report("run", out="page.html").read_text()
    assert "score  push" in printed and "Confirmed push" in printed and "breaks in 1 variant: icy." in printed
    assert '<span class="num">push</span>' in page and '<th class="num">push</th>' in page
    assert '<th class="num">push</th>' in run._repr_html_() and "breaks" in run._repr_html_()

    Path(cart).write_text(Path(cart).read_text().replace("0.9", "2.0"))
    with pytest.raises(rewardsmith.InputError, match="changed"):
        rewardsmith.resume("run")


def test_a_variant_is_evaluated_and_changes_nothing_that_is_learnt(cart):
    secret = "sk-" + "a1b2c3d4" * 3
    varied = rewardsmith.train(
        cart, "hard.py", out="run", **{"variants.quick.api_key": secret, "variants.short.wall": 1.4}
    )
    assert (varied.success, varied.missed) == (1.0, ["push"])
    assert {name: (each.success, each.breaks) for name, each in varied.variants.items()} == {
        "quick": (1.0, False),
        "icy": (0.0, True),
        "short": (None, True),
    }
    assert "hit the wall" in varied.variants["short"].fault and "In short: " in text.training(varied)
    assert varied.variants["quick"].score > varied.score
    assert not [path for path in Path("run").rglob("*") if path.is_file() and secret.encode() in path.read_bytes()]
    Path(cart).write_text(
        Path(cart).read_text().replace("[variants.quick]\nspeed = 0.25\n[variants.icy]\nspeed = 0.01", "")
    )
    assert rewardsmith.train(cart, "hard.py").per_seed == varied.per_seed


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"variants.icy.sped": 1}, "In the variant `icy`: .*sped"),
        ({"variants.icy.sensors": 2}, "In the variant `icy`: A policy would need 2 inputs"),
        ({"variants.icy.wall": -1}, "In the variant `icy`: .*hit the wall"),
        ({"variants": {"speed": 1}}, r"should be a table\. Give each its own name"),
        ({"variants": {"same": {}}}, "changes nothing"),
        ({"rules.push.at_mots": 1}, "at_most"),
        ({"rules.push.at_least": 1}, "nothing could meet it"),
        ({"rules.other.value": "s.x"}, "asks for nothing"),
        ({"rules.score": {"value": "s.x", "better": "lower"}}, "name of a measure"),
        ({"rules": {"a b": {"value": "s.x", "better": "lower"}}}, "letters, digits"),
        ({"rules.push.value": "s.y"}, "rules.push"),
    ],
)
def test_a_wrong_rule_or_variant_is_named_before_any_training(cart, settings, cause):
    with pytest.raises(rewardsmith.InputError, match=cause):
        rewardsmith.check(cart, **settings)


def test_a_rule_on_a_hidden_field_keeps_its_code_out_of_the_prompt(cart):
    prompt = rewardsmith.prompt(
        cart, fields={"wear": {"expr": "2 * s.x", "hidden": True}}, **{"rules.push.value": "s.wear"}
    )
    assert "`push` must be at most 0.9." in prompt and "wear" not in prompt


def test_a_sweep_tables_rules_and_variants(cart):
    Path("grid.toml").write_text('tasks = ["cart.toml"]\nmethods = []\nbaselines = ["sparse"]\n[train]\nsteps = 512\n')
    (cell,) = rewardsmith.sweep("grid.toml", out="grid").cells
    table = rewardsmith.table("grid")
    rows = list(csv.DictReader(io.StringIO(rewardsmith.format_table(table, "csv"))))
    assert float(rows[0]["rule_push"]) == cell.rules["push"] == table.rows[0].rules["push"].value
    assert [row["variant"] for row in rows if row["kind"] == "variant"] == ["quick", "icy"]
    assert "| Score | push |" in rewardsmith.format_table(table, "markdown")
    assert "<th>push</th>" in table._repr_html_() and "<td>icy</td>" in table._repr_html_()


@pytest.mark.parametrize(("varied", "breaks"), [(-11.0, False), (-40.0, True), (-5.0, False), (None, True)], ids=str)
def test_without_success_a_variant_breaks_on_losing_much_of_the_gain_on_random_play(varied, breaks):
    usual, random = Result(100, score=-10.0, score_sd=1.0), Result(100, score=-100.0, score_sd=1.0)
    assert breaks_down(usual, Result(100, score=varied, score_sd=1.0), random) == breaks


def test_a_sweeps_baselines_train_with_the_trainer_that_confirms_its_searches(cart, write):
    write({"mine.py": "def train(make_env, steps, seed):\n    return lambda obs: [0.5]\n"})
    grid = 'tasks = ["cart.toml"]\nmethods = []\nbaselines = ["sparse"]\n[search]\nconfirm_with = "mine.py:train"\n'
    Path("grid.toml").write_text(grid)
    (cell,) = rewardsmith.sweep("grid.toml", out="grid").cells
    assert (cell.success, cell.rules) == (1.0, {"push": 0.5})
