import json
from dataclasses import replace

import gymnasium as gym
import imageio_ffmpeg
import numpy as np
import pytest

from rewardsmith.api.video import clips
from rewardsmith.data import episodes
from rewardsmith.envs.make import complete_task, make_task_env
from rewardsmith.envs.play import play
from rewardsmith.errors import InputError
from rewardsmith.runs.clips import read_clips
from rewardsmith.runs.folder import Candidate, RunFolder
from rewardsmith.runs.layout import Layout
from rewardsmith.runs.task_files import current_task
from rewardsmith.search.context import run_with_workers
from rewardsmith.search.human_feedback import film
from rewardsmith.search.progress import Silent
from rewardsmith.task.settings import Task
from rewardsmith.video.clips import MOST_SAMPLES, make_clips, time_series
from rewardsmith.video.render import LONGEST, MOST_FRAMES, Camera, FrameRecorder, find_backend


class Heard(list):
    say = list.append

    def __bool__(self):
        return True


def watch(path):
    meta, *frames = imageio_ffmpeg.read_frames(path)
    return meta, [np.frombuffer(frame, np.uint8).reshape(*meta["size"][::-1], 3) for frame in frames]


def drawn_x(frame):
    return (np.flatnonzero(frame[20, :, 0] > 128).mean() - 200) / 100


def stored_scores(run, id):
    stage = next(candidate.stage for candidate in RunFolder(run).candidates() if candidate.id == id)
    return [episode.outcome.score for episode in episodes.load(run / stage / "episodes.npz")]


def test_videos_show_the_stored_episodes_even_while_the_run_is_held(drawn_run):
    with RunFolder(drawn_run).locked():
        found = clips(drawn_run)
    assert list(found) == ["r1c1", "r1c2"]
    for id, made in found.items():
        scores = stored_scores(drawn_run, id)
        assert [clip.kind for clip in made.clips] == ["best", "typical", "worst"]
        assert [clip.score for clip in made.clips] == pytest.approx([scores[0], scores[3], scores[-1]], rel=1e-4)
    clip = found["r1c1"].clips[-1]
    meta, frames = watch(found["r1c1"].folder / clip.video)
    assert meta["codec"] == "h264" and meta["pix_fmt"].startswith("yuv420p")
    assert meta["duration"] == pytest.approx(clip.seconds, abs=0.05) and clip.seconds == 4
    assert [drawn_x(frames[step]) for step in clip.steps] == pytest.approx(clip.fields["x"], abs=0.02)
    assert clip.terms["gain"][1:] == pytest.approx(np.diff(clip.fields["x"]), abs=1e-3)
    assert list(clip.fields)[:2] == ["both[0]", "both[1]"]

    assert clips(drawn_run, listener=(heard := Heard())) == found and heard == []
    (found["r1c2"].folder / "best.mp4").unlink()
    assert clips(drawn_run, listener=heard) == found and heard == ["Filming r1c2"]


def test_an_env_that_ignores_its_seed_is_labelled_with_what_was_filmed(drawn_run, monkeypatch):
    monkeypatch.setenv("DRAWN_FAULT", "ignores-seed")
    made = clips(drawn_run, "r1c1")["r1c1"]
    scores = [clip.score for clip in made.clips]
    assert scores == sorted(scores, reverse=True)
    assert scores[0] != pytest.approx(stored_scores(drawn_run, "r1c1")[0], abs=1e-3)
    assert [drawn_x(watch(made.folder / clip.video)[1][-1]) for clip in made.clips] == pytest.approx(scores, abs=0.02)


def test_a_crash_while_rendering_leaves_the_series_and_is_tried_again(drawn_run, monkeypatch):
    monkeypatch.setenv("DRAWN_FAULT", "crashes")
    run = RunFolder(drawn_run)

    def work(context, task):
        context.probe(task)
        film(context, run.candidates())
        return "finished", ""

    run_with_workers(run, current_task(run), Silent(), work)
    [warning] = [warning for warning in run.state.warnings if "SIGABRT" in warning]
    assert run.state.status == "finished" and "\n" not in warning
    assert all(not clip.video and clip.terms for id in ("r1c1", "r1c2") for clip in read_clips(drawn_run, id).clips)
    monkeypatch.delenv("DRAWN_FAULT")
    made = clips(drawn_run, "r1c1")["r1c1"]
    assert made.why_no_video is None and all(clip.video for clip in made.clips)


def test_an_env_that_cannot_render_gets_series_and_no_warning(drawn_run, monkeypatch):
    monkeypatch.setenv("DRAWN_FAULT", "blind")
    made = clips(drawn_run, "r1c1", listener=(heard := Heard()))["r1c1"]
    assert "draws no picture" in made.why_no_video and heard == ["Filming r1c1"]
    assert made.clips[0].fields["x"][-1] == made.clips[0].score


def test_an_unknown_candidate_is_refused_with_the_nearest(drawn_run):
    with pytest.raises(InputError, match="Did you mean `r1c"):
        clips(drawn_run, "r1c22")


def test_the_reader_names_no_file_outside_the_folder(tmp_path):
    folder = tmp_path / "clips" / "c"
    folder.mkdir(parents=True)
    (tmp_path / "private.mp4").touch()
    (folder / "link.jpg").symlink_to(tmp_path / "private.mp4")
    clip = {"kind": "best", "video": "../../private.mp4", "sheet": "link.jpg", "seconds": 1, "length": 1}
    clip |= {"success": None, "score": float("nan"), "ending": "", "steps": [1], "terms": {}, "fields": {}}
    (folder / "result.json").write_text(json.dumps({"clips": [clip], "why_no_video": None}))
    [read] = read_clips(tmp_path, "c").clips
    assert (read.video, read.sheet, read.score) == (None, None, None)
    assert read_clips(tmp_path, "../clips/c") is None and read_clips(tmp_path, "other") is None
    (folder / "result.json").write_text("[]")
    with pytest.raises(InputError, match="damaged"):
        read_clips(tmp_path, "c")


class Counter(gym.Env):
    """Draws its step count as a shade, in floats and without a colour axis."""

    observation_space = action_space = gym.spaces.Discrete(1)

    def reset(self, **_):
        self.count = 0
        return 0, {}

    def step(self, action):
        self.count += 1
        return 0, 0.0, False, False, {}

    def render(self):
        return np.full((8, 8), self.count / 1000)


def test_an_episode_far_longer_than_expected_is_still_spanned_evenly(tmp_path):
    recorder = FrameRecorder(Camera(lambda **_: Counter()))
    recorder.expected_length = 10
    recorder.reset()
    for _ in range(1000):
        recorder.step(0)
    assert recorder.save(tmp_path / "a.mp4", tmp_path / "a.jpg") == LONGEST
    shades = [frame.mean() for frame in watch(tmp_path / "a.mp4")[1]]
    assert MOST_FRAMES // 2 <= len(shades) <= MOST_FRAMES
    assert shades == pytest.approx(np.linspace(0, 255, len(shades)), abs=6)


@pytest.fixture
def runaway(tmp_path):
    """A task and a candidate whose stored episode is of a red ball on a rail, in a MuJoCo env that cannot render."""
    (tmp_path / "ball.py").write_text(BALL)
    task = complete_task(Task("Roll.", "ball.py:Ball", 400, folder=str(tmp_path)))
    with make_task_env(task, 1) as task_env:
        [episode] = play(task_env, [0], lambda *_: np.ones((1, 1), np.float32), "policy")
    (tmp_path / "stage").mkdir()
    episodes.save([episode], tmp_path / "stage" / "episodes.npz")
    return task, Candidate("ball", 1, stage="stage"), episode


BALL = '''
import gymnasium as gym, mujoco, numpy as np

XML = """<mujoco><option timestep="0.005"/><worldbody><body><joint name="rail" type="slide" axis="1 0 0"/>
<geom size="0.3" mass="1" rgba="1 0 0 1"/></body></worldbody>
<actuator><motor joint="rail" gear="10"/></actuator></mujoco>"""

class Ball(gym.Env):
    observation_space = action_space = gym.spaces.Box(-1, 1, (1,))
    dt = 0.005

    def __init__(self):
        self.model = mujoco.MjModel.from_xml_string(XML)
        self.data = mujoco.MjData(self.model)

    def reset(self, *, seed=None, options=None):
        mujoco.mj_resetData(self.model, self.data)
        mujoco.mj_forward(self.model, self.data)
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.data.ctrl[:] = action
        mujoco.mj_step(self.model, self.data)
        return np.zeros(1, np.float32), 0.0, False, False, {}
'''


def test_a_bonus_between_two_samples_is_not_lost(runaway):
    source = "def reward(s):\n    return {str(k): s.step == k for k in range(100, 108)}"
    series = time_series(runaway[2], source, [])
    assert len(series["steps"]) == MOST_SAMPLES and len(series["terms"]) == 8
    assert all(np.diff([0, *series["steps"]]) @ values == pytest.approx(1) for values in series["terms"].values())


def test_without_gl_one_line_says_what_to_install_and_later_the_camera_follows(runaway, tmp_path, monkeypatch):
    task, candidate, _ = runaway
    with monkeypatch.context() as patch:
        patch.setenv("MUJOCO_GL", "disable")
        [warning] = make_clips(Layout(tmp_path), task, [candidate], print)
    assert "apt-get install" in warning and "rewardsmith clips" in warning and "\n" not in warning
    assert read_clips(tmp_path, "ball").clips[0].fields["rail_qpos"][-1] > 19
    if find_backend() is None:
        pytest.skip("The rest needs OpenGL.")
    # One worker films both, so the second must not suffer from what the first left in GL.
    task = replace(task, search=replace(task.search, workers=1))
    assert make_clips(Layout(tmp_path), task, [candidate, replace(candidate, id="next")], print) == []
    for id in ("ball", "next"):
        for frame in watch(tmp_path / "clips" / id / "best.mp4")[1]:
            red, green, _ = frame[len(frame) // 2, frame.shape[1] // 2]
            assert red > 100 and green < 0.7 * red
