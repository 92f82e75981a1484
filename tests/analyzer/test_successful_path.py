"""What the designer is told of a successful episode, and of a policy and a reward beside one."""

import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from rewardsmith.analyzer.feedback import Analysis, analyse, shows_success
from rewardsmith.analyzer.milestones import where_it_leaves
from rewardsmith.analyzer.successes import describe_success
from rewardsmith.data import episodes as store
from rewardsmith.data.metrics import CurvePoint, Evaluation, Result, TermStats, TrainingLog
from rewardsmith.reward.sandbox import GuardedReward
from rewardsmith.reward.spec import RewardSpec
from rewardsmith.runs.layout import EPISODES
from rewardsmith.task.settings import EpisodeRules, Parts
from rewardsmith.workers.job import Context, read_result

from .made_up import described, episode, pick_and_place, ramp

LAYOUTS = [((0.1, 0.6), (-0.1, 0.8, 0.2)), ((-0.1, 0.7), (0.15, 0.9, 0.1)), ((0.0, 0.65), (0.0, 0.4, 0.3))]
FIELDS = ["hand_pos", "gripper", "object_pos", "goal_pos"]
CARRY = "'carry': -np.linalg.norm(s.object_pos - s.goal_pos, axis=-1)"
REACH = "'reach': -np.linalg.norm(s.hand_pos - s.object_pos, axis=-1)"


def played(layouts=LAYOUTS, action=0.5, **how):
    episodes = [pick_and_place(*layout, seed=seed, **how) for seed, layout in enumerate(layouts)]
    return [replace(e, rows={**e.rows, "action": np.resize(action, (201, 1))}) for e in episodes]


ENV = described(*played())


@pytest.fixture
def stored(tmp_path):
    def folder(episodes):
        store.save(episodes, (made := Path(tempfile.mkdtemp(dir=tmp_path))) / EPISODES)
        return made

    return folder


@pytest.fixture
def analysed(stored, tmp_path):
    def analysis(terms, episodes, bank, env=ENV):
        source = f"def reward(s, prev):\n    return {{{terms}}}"
        reward = GuardedReward(source, env.names)
        [paid] = store.rescore(reward, episodes[:1], reward.reads)
        stats = {name: TermStats(own.mean(), own.std(), own.min(), own.max()) for name, own in paid.items()}
        result = store.summarise([each.outcome for each in episodes])
        curve = [CurvePoint(step, stats, Result(8, 0.0, fail_rate=1 / step), 1 / step) for step in (1, 2)]
        call = analyse(env, RewardSpec(source), TrainingLog(2, 0, curve, [], Evaluation(2, result)))
        inputs = {EPISODES: stored(episodes) / EPISODES, "explored": stored(bank)}
        return read_result(Analysis, analyse.run(Context(inputs, tmp_path), call.args))

    return analysis


def test_the_success_shown_is_a_clean_one_that_was_really_played(stored):
    flailing = played(LAYOUTS[:1], source="explored")
    noisy = played(LAYOUTS[1:2], action=[1.0, -1.0], source="guide with noise")
    built = played(LAYOUTS[:1], source="standing")
    text = describe_success(ENV, [stored(flailing + built), stored(noisy + played(LAYOUTS[2:], slow=2))])
    assert "a rough controller" in text and "- steps 61-90: gripper 0.45" in text
    assert "blind search" in describe_success(ENV, [stored(flailing + built)])
    assert not describe_success(ENV, [stored(built + played(upto=3))])


@pytest.mark.parametrize("parts", [Parts(prompts="plain"), Parts(prompts="class"), Parts(show_measures=False)])
def test_other_methods_are_shown_no_success(stored, parts):
    assert not describe_success(described(*played(), parts=parts), [stored(played())])


@pytest.mark.parametrize("known", [1, 3])
@pytest.mark.parametrize(
    ("upto", "passed", "missed"),
    [
        (0, "the first stage", "the distance from `hand_pos` to `object_pos` never falls"),
        (1, "the distance from `hand_pos` to `object_pos` falls", "But `gripper` never"),
        (2, "`gripper`", "But `object_pos[z]` never"),
        (3, "`object_pos[z]`", "to `goal_pos` never falls"),
    ],
)
def test_the_stage_at_which_a_policy_leaves_the_path_is_named_from_other_starts(known, upto, passed, missed):
    policy = played([((0.05, 0.7), (0.2, 0.5, 0.25)), ((-0.08, 0.6), (0.1, 0.9, 0.15))], upto=upto)
    said = where_it_leaves(played()[:known], policy, ENV, FIELDS)
    assert said.index(passed) < said.index(missed)


def test_no_stage_is_named_where_the_episodes_disagree_or_the_goal_lies_the_other_way():
    assert where_it_leaves(played(), played(upto=1) + played(upto=2), ENV, FIELDS) is None
    right = episode("guide", x=ramp(20, (0, 0), (20, 1)), success=np.arange(21) == 20)
    left = [episode(x=ramp(20, (0, 0), (20, -0.9)))] * 2
    assert where_it_leaves([right], left, described(right, *left), ["x"]) is None


@pytest.mark.parametrize(
    ("terms", "said"),
    [
        ("'done': 1.0 * s.success", ["The reward is flat in steps 1-89:"]),
        (CARRY, ["The reward is flat in steps 1-45:"]),
        (f"{CARRY}, {REACH}, 'open': s.gripper", ["The reward falls in steps 31-45: through `open`"]),
        (f"{CARRY}, {REACH}, 'grip': prev.gripper - s.gripper, 'time': -1.0", []),
    ],
)
def test_feedback_says_where_the_reward_is_flat_or_falls_along_a_success(analysed, terms, said):
    path = analysed(terms, played(upto=1), played(LAYOUTS[:1])).path
    assert shows_success("\n".join(path)) and all("; paid " in line for line in path if line.startswith("- step"))
    remarks = [line for line in path if line.startswith("The reward")]
    assert len(remarks) == len(said) and all(map(str.startswith, remarks, said))


@pytest.mark.filterwarnings("ignore:invalid value")
def test_a_reward_that_breaks_only_along_the_success_is_still_analysed(analysed):
    analysis = analysed("'odd': np.log(0.1 - s.object_pos[:, 2])", played(upto=1), played())
    assert analysis.best and not analysis.path and not analysis.finding


def test_a_term_that_may_lead_to_success_is_not_said_to_drown_the_others(analysed):
    def drowns(terms, bank):
        return "drowning-term" in dict(analysed(f"{terms}, 'small': 1e-4 * s.gripper", played(upto=1), bank).diagnoses)

    assert not drowns(CARRY, played(upto=1)) and not drowns(CARRY, played())
    assert drowns("'effort': -s.action[:, 0] ** 2", played(upto=1)) and drowns("'alive': 1.0", played())


def test_feedback_leaves_out_what_it_has_said_already(analysed):
    analysis = analysed(f"{CARRY}, 'alive': 1.0", played(), played())
    assert not analysis.path and shows_success(analysis.best[0]) and len(analysis.worst) == 1
    assert not any("obs" in line or "table" in line for line in analysis.best)
    assert {"- episode fail rate: 1, 0.5", "- own return: as episode fail rate"} <= set(analysis.curves)
    assert "- term `alive`, mean per step: 1, constant" in analysis.curves


def test_feedback_tells_an_end_on_rule_from_the_envs_own_end(analysed):
    ended = [episode(terminated=True, x=ramp(n, (0, 0), (n, x)), action=np.ones(n + 1)) for n, x in ((9, 2), (5, -1))]
    env = described(*ended, horizon=50, episode=EpisodeRules(["s.x < -0.9"]))
    assert analysed("'x': s.x", ended, ended, env).result[-1] == (
        "Of 2 stored episodes, 1 ended at step 9, as the env terminated it; "
        "1 ended at step 5, as `end_on` ended it on `s.x < -0.9`."
    )


def test_a_number_that_end_on_names_is_still_a_number_to_the_reward(analysed):
    ended = [episode(terminated=True, hits=[0.0, 0.0, 2.0], action=np.ones(3))]
    analysis = analysed("'hit': -s.hits", ended, ended, described(*ended, episode=EpisodeRules(["s.hits"])))
    assert "`hit` -2" in analysis.best[0] and "`end_on` ended it on `s.hits`" in analysis.best[-1]


def test_staying_at_rest_leaves_a_target_speed_as_it_is(analysed):
    def drive(top, source):
        speed = ramp(20, (0, 0), (20, top))
        return episode(source, speed=speed, target_speed=np.full(21, 3.0), action=np.ones(21), success=speed == 3)

    good, poor = [drive(3, "guide")], [drive(1, "policy")]
    path = analysed("'track': -np.abs(s.speed - s.target_speed)", poor, good, described(*good, *poor)).path
    assert path and not any(line.startswith("The reward") for line in path)
