import copy

import gymnasium as gym
import mujoco
import numpy as np
import pytest

from rewardsmith.envs.mujoco_fields import MujocoReader, silence_warnings
from rewardsmith.errors import InputError

FIRST = np.array([0])
ARM = """
<geom name="floor" type="plane" size="5 5 1"/>
<body name="target" mocap="true" pos="1 1 1"/>
<body name="base" pos="0 0 1">
  <freejoint name="root"/><geom name="trunk" size=".1" pos=".05 0 0"/>
  <body name="upper arm" pos=".3 0 0">
    <joint name="shoulder" type="ball"/><geom size=".05" pos=".1 0 0"/>
    <body pos=".3 0 0">
      <joint name="elbow" axis="0 -1 0" range="-90 45"/><geom size=".05" pos=".1 0 0"/><site name="tip" pos=".2 0 0"/>
    </body>
  </body>
</body>"""
SENSORS = '<sensor><accelerometer name="imu" site="tip"/><jointpos name="bend" joint="elbow"/></sensor>'
BALL = '<body name="ball" pos="0 0 {z}"><freejoint/><geom name="skin" size=".1" {extra}/></body>'


@pytest.fixture(autouse=True)
def quiet():
    silence_warnings()


def build(world, rest=""):
    model = mujoco.MjModel.from_xml_string(f"<mujoco><worldbody>{world}</worldbody>{rest}</mujoco>")
    return model, mujoco.MjData(model)


def read_all(*envs):
    reader = MujocoReader(envs)
    reader.select(reader.fields)
    return reader.read(np.arange(len(envs)))


def tumbling_arm():
    model, data = build(ARM, SENSORS)
    data.qvel[:] = np.random.default_rng(0).normal(size=model.nv) * 3
    data.mocap_pos[:] = [2, 3, 4]
    mujoco.mj_step(model, data, nstep=20)
    return model, data


def test_values_are_current_and_in_the_world_frame():
    model, data = tumbling_arm()
    values = read_all((model, data))
    assert not np.allclose(values["base_pos"][0], data.body("base").xpos), "the env's own values lag"
    mujoco.mj_forward(model, data)
    for name, body in {"base": 2, "upper_arm": 3, "elbow": 4}.items():
        velocity = np.empty(6)
        mujoco.mj_objectVelocity(model, data, mujoco.mjtObj.mjOBJ_XBODY, body, velocity, 0)
        np.testing.assert_allclose(values[f"{name}_angvel"][0], velocity[:3])
        np.testing.assert_allclose(values[f"{name}_linvel"][0], velocity[3:])
        np.testing.assert_allclose(values[f"{name}_pos"][0], data.xpos[body])
        np.testing.assert_allclose(values[f"{name}_quat"][0], data.xquat[body])
    np.testing.assert_allclose(values["tip_site_pos"][0], data.site("tip").xpos)
    np.testing.assert_allclose(values["imu_sensor"][0], data.sensor("imu").data)
    np.testing.assert_array_equal(values["bend_sensor"], values["elbow_qpos"])
    np.testing.assert_array_equal(values["shoulder_qvel"][0], data.joint("shoulder").qvel)
    np.testing.assert_array_equal(values["target_pos"], [[2, 3, 4]])


def test_each_field_read_alone_is_as_declared_and_as_read_with_the_rest():
    env = tumbling_arm()
    for name, together in read_all(env).items():
        reader = MujocoReader([env])
        reader.select([name, "someone_elses"])
        ((key, alone),) = reader.read(FIRST).items()
        field = reader.fields[name]
        assert (key, alone.shape, alone.dtype) == (field.name, (1, *field.shape), field.dtype)
        assert field.about and len(field.labels) == sum(field.shape)
        assert alone.flags.owndata
        np.testing.assert_array_equal(alone, together)


def test_nothing_is_read_until_something_is_selected():
    assert MujocoReader([build(ARM)]).read(FIRST) == {}


def test_reading_leaves_the_env_as_it_was():
    model, data = tumbling_arm()
    before = copy.copy(data)
    read_all((model, data))
    for name in ("qpos", "qvel", "qacc_warmstart", "xpos", "cvel", "sensordata"):
        np.testing.assert_array_equal(getattr(data, name), getattr(before, name))


def test_rows_follow_the_ids_and_each_envs_own_model():
    envs = [build('<body name="goal"><geom size=".1"/></body>') for _ in range(3)]
    for index, (model, _) in enumerate(envs):
        model.body("goal").pos[0] = index
    reader = MujocoReader(envs)
    reader.select(["goal_pos"])
    assert reader.read(np.array([0, 2]))["goal_pos"][:, 0].tolist() == [0, 2]
    assert reader.read(np.array([], dtype=int))["goal_pos"].shape == (0, 3)


def test_models_with_different_parts_are_refused():
    with pytest.raises(InputError, match="different bodies"):
        MujocoReader([build(ARM), build(BALL.format(z=1, extra=""))])


def test_descriptions_give_axis_range_and_frame():
    fields = MujocoReader([build(ARM)]).fields
    assert "about -y" in fields["elbow_qpos"].about and "-1.57 to 0.785" in fields["elbow_qpos"].about
    assert fields["elbow_qpos"].unit == "rad"
    assert "body's own frame" in fields["root_qvel"].about


def test_ants_feet_are_named_after_their_joints():
    ant = gym.make("Ant-v5").unwrapped
    fields = MujocoReader([(ant.model, ant.data)]).fields
    assert {"ankle_1_pos", "ankle_4_linvel", "left_ankle_geom_on_floor"} <= fields.keys()
    assert not {"world_pos", "floor_on_floor"} & fields.keys()


def test_clashing_names_are_numbered():
    values = read_all(
        build("""
        <body pos="4 0 0"><joint name="a_b"/><geom size=".1"/></body>
        <body name="a-b" pos="1 0 0"/><body name="a b" pos="2 0 0"/>
        <body name="c_site" pos="5 0 0"/><site name="c" pos="6 0 0"/>""")
    )
    places = {name: value[0, 0] for name, value in values.items() if name.endswith("_pos")}
    assert places == {"a_b_pos": 1, "a_b_2_pos": 2, "a_b_3_pos": 4, "c_site_pos": 5, "c_2_site_pos": 6}


@pytest.mark.parametrize("floor", ['type="plane" size="1 1 1"', 'name="Ground" type="box" size="1 1 .5" pos="0 0 -.5"'])
def test_a_geom_is_on_the_floor_only_while_it_touches(floor):
    envs = [build(f"<geom {floor}/>" + BALL.format(z=z, extra="")) for z in (0.099, 0.11, 0.05)]
    assert read_all(*envs)["skin_on_floor"].tolist() == [True, False, True]


def test_touching_something_else_is_not_being_on_the_floor():
    world = '<geom type="plane" size="1 1 1"/><geom name="table" type="box" size="1 1 1"/>'
    assert not read_all(build(world + BALL.format(z=1.05, extra="")))["skin_on_floor"][0]


def test_a_contact_that_pushes_on_nothing_does_not_count():
    model, data = build('<geom type="plane" size="1 1 1"/>' + BALL.format(z=0.17, extra='margin=".05" gap=".05"'))
    mujoco.mj_forward(model, data)
    assert data.nefc == 0
    assert not read_all((model, data))["skin_on_floor"][0]


@pytest.mark.parametrize(
    "world",
    [
        BALL.format(z=1, extra=""),
        '<geom name="background" type="box" size="1 1 1"/>' + BALL.format(z=1, extra=""),
        '<geom type="plane" size="1 1 1"/>' + BALL.format(z=1, extra='contype="0" conaffinity="0"'),
    ],
)
def test_there_is_no_floor_flag_where_it_could_never_be_true(world):
    assert "skin_on_floor" not in MujocoReader([build(world)]).fields


def test_divergence_is_noticed_without_noise(tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)
    envs = [build(ARM), build(ARM)]
    reader = MujocoReader(envs)
    envs[1][1].qvel[0] = np.nan
    for env in envs:
        mujoco.mj_step(*env)
    assert not reader.diverged(FIRST)
    assert reader.diverged(np.arange(2))
    mujoco.mj_resetData(*envs[1])
    assert not reader.diverged(np.arange(2))
    assert capfd.readouterr() == ("", "") and not list(tmp_path.iterdir())
