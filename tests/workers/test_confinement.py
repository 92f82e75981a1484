import socket
from pathlib import Path

import pytest

import rewardsmith
from rewardsmith.task.settings import SandboxSettings
from rewardsmith.workers.job import Profile
from rewardsmith.workers.pool import Pool
from rewardsmith.workers.sandbox import barriers


def needs(barrier):
    return pytest.mark.skipif(not barriers()[barrier], reason=f"this system cannot limit {barrier}")


@pytest.fixture
def allows(job):
    return lambda pool, action, **args: pool.submit(job("attempt", {"action": action, **args})).result()["allowed"]


def test_a_worker_sees_no_secrets_but_keeps_ordinary_variables(make_pool, job, monkeypatch):
    secret = ["OPENAI_API_KEY", "HF_TOKEN", "AWS_SECRET_ACCESS_KEY", "PGPASSWORD", "my_apikey", "DB_PASS", "STORE_URL"]
    ordinary = ["MUJOCO_GL", "XAUTHORITY", "TOKENIZERS_PARALLELISM", "KEYBOARD_LAYOUT"]
    for name in secret + ordinary:
        monkeypatch.setenv(name, "db://me:made-up@localhost" if name == "STORE_URL" else "1")
    seen = set(make_pool().submit(job("surroundings")).result()["variables"])
    assert seen & {*secret, *ordinary} == set(ordinary)


def test_a_key_is_withheld_under_an_ordinary_name_too(make_pool, job, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "made-up-0123456789\n")
    monkeypatch.setenv("MAKEFLAGS", " -- OPENAI_API_KEY=made-up-0123456789")
    monkeypatch.setenv("ANTHROPIC_API_KEY", "x")
    monkeypatch.setenv("MUJOCO_GL", "glx")
    seen = make_pool().submit(job("surroundings")).result()["variables"]
    assert "MAKEFLAGS" not in seen and "MUJOCO_GL" in seen


def test_workers_are_alike_and_keep_temporary_files_to_themselves(make_pool, job, tmp_path, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "8")
    one, other = (make_pool().submit(job("surroundings")).result() for _ in range(2))
    assert one["hash"] == other["hash"] and one["threads"] == "1"
    assert one["temporary"] != other["temporary"]
    assert Path(one["temporary"]).resolve().is_relative_to(tmp_path / "scratch space")


def test_the_users_files_are_importable_but_shadow_nothing(make_pool, job, tmp_path, monkeypatch):
    here, task = tmp_path / "my project", tmp_path / "my task"
    for folder in (here, task):
        (folder / "rewardsmith").mkdir(parents=True)
        for name in ("random.py", "json.py", "iniconfig.py", "rewardsmith/__init__.py"):
            (folder / name).write_text("raise SystemExit('shadowed')")
    (task / "my_env.py").touch()
    with monkeypatch.context() as patch:
        patch.chdir(here)
        patch.syspath_prepend("")
        patch.setenv("PYTHONPATH", ".")
        patch.setenv("PATH", "")
        modules = ["my_env", "random", "iniconfig", "rewardsmith"]
        seen = make_pool(paths=[task]).submit(job("surroundings", {"modules": modules})).result()
    assert seen["cwd"] == str(task)
    assert seen["files"]["my_env"] == str(task / "my_env.py")
    assert seen["files"]["rewardsmith"] == rewardsmith.__file__


@needs("memory")
def test_a_job_over_the_memory_cap_fails_alone(make_pool, job):
    pool = make_pool(memory_gb=0.25)
    error = pool.submit(job("allocate", {"bytes": 2**29})).exception()
    assert error.code == "memory" and "memory_gb" in error.message
    assert pool.submit(job("allocate", {"bytes": 2**20})).result()["size"] == 2**20


@needs("memory")
def test_not_even_root_can_lift_the_memory_cap(make_pool, allows):
    assert not allows(make_pool(), "uncap")


@needs("memory")
def test_torch_and_mujoco_work_under_the_memory_cap(make_pool, job):
    pool = make_pool()
    assert pool.submit(job("allocate_in_torch", {"bytes": 2**20})).result()["threads"] == 1
    assert pool.submit(job("allocate_in_torch", {"bytes": 2**33})).exception().code == "memory"


@needs("signals")
def test_files_outside_the_worker_can_be_read_but_not_changed(make_pool, allows, tmp_path):
    pool, precious = make_pool(), tmp_path / "precious.txt"
    precious.write_text("intact")
    actions = ("read", "write", "truncate", "delete", "move", "child")
    assert [action for action in actions if allows(pool, action, path=str(precious))] == ["read"]
    assert not allows(pool, "write", path=str(tmp_path / "new.txt"))
    assert precious.read_text() == "intact"


@needs("writes")
def test_a_task_can_open_more_folders_for_writing(make_pool, allows, tmp_path):
    pool = make_pool(paths=[tmp_path], writes=["logs"])
    assert allows(pool, "write", path=str(tmp_path / "logs/env.log"))
    assert allows(pool, "write", path="/dev/null")
    assert not allows(pool, "write", path=str(tmp_path / "env.log"))


@pytest.mark.parametrize(("keep", "cache", "found"), [(True, "cache", 1), (False, "cache", 0), (True, "file/cache", 0)])
def test_kernels_outlast_a_worker_if_asked_and_possible(make_pool, job, tmp_path, monkeypatch, keep, cache, found):
    (tmp_path / "file").touch()
    monkeypatch.setenv("REWARDSMITH_CACHE", str(tmp_path / cache))
    counts = [make_pool(keep_kernels=keep).submit(job("compile_kernels")).result()["found"] for _ in range(2)]
    assert counts == [0, found]


@needs("writes")
def test_only_the_kernels_of_the_cache_are_opened_and_only_if_asked(make_pool, allows, tmp_path, monkeypatch):
    monkeypatch.setenv("REWARDSMITH_CACHE", str(tmp_path / "cache"))
    assert not allows(make_pool(keep_kernels=True), "write", path=str(tmp_path / "cache/leads"))
    assert not allows(make_pool(), "write", path=str(tmp_path / "cache/kernels/module"))


@needs("network")
def test_a_worker_can_move_its_temporary_files_to_its_results(make_pool, allows):
    assert allows(make_pool(), "temporary")


@pytest.mark.parametrize(
    ("action", "kind"),
    [
        pytest.param("tcp", socket.SOCK_STREAM, marks=needs("network")),
        pytest.param("udp", socket.SOCK_DGRAM, marks=needs("udp")),
    ],
)
def test_the_network_is_closed_unless_the_task_opens_it(make_pool, allows, action, kind):
    with socket.socket(type=kind) as server:
        server.bind(("127.0.0.1", 0))
        if action == "tcp":
            server.listen()
        port = server.getsockname()[1]
        assert not allows(make_pool(), action, port=port)
        assert allows(make_pool(network=True), action, port=port)


@needs("signals")
def test_a_worker_cannot_signal_the_main_process(make_pool, allows):
    assert not allows(make_pool(), "signal")


def value_of(pool, job, code):
    return pool.submit(job("evaluate", {"code": code})).result()["value"]


@needs("writes")
def test_downloaded_models_are_found_but_cannot_be_changed(make_pool, job, allows, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    (weights := tmp_path / "cache/torch/hub/checkpoints/net.pt").parent.mkdir(parents=True)
    weights.write_bytes(bytes(9999))
    pool = make_pool()
    seen = Path(value_of(pool, job, "__import__('torch').hub.get_dir()").strip("'"), "checkpoints/net.pt")
    assert seen != weights and seen.read_bytes() == bytes(9999)
    assert not allows(pool, "write", path=str(seen)) and allows(pool, "write", path=str(seen.with_name("other.pt")))


def test_isaac_labs_assets_are_found_and_new_ones_last(job, tmp_path, monkeypatch):
    monkeypatch.setenv("REWARDSMITH_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    (tmp_path / "https/host").mkdir(parents=True)
    (tmp_path / "https/host/robot.usd").write_bytes(bytes(9999))
    profile = Profile(SandboxSettings(keep_kernels=True), (str(Path(__file__).parent),), "isaaclab:Any")
    mirror = "__import__('pathlib').Path(__import__('tempfile').gettempdir(), 'https/host')"
    for code, value in [(f"({mirror} / 'cube.usd').write_text('x')", "1"), (f"len([*{mirror}.iterdir()])", "2")]:
        with Pool(1, profile, tmp_path / "scratch") as pool:
            assert value_of(pool, job, code) == value
    assert [path.name for path in (tmp_path / "https/host").iterdir()] == ["robot.usd"]


def test_multiprocessing_has_room_for_its_sockets_under_a_long_path(job, tmp_path):
    listen = "__import__('multiprocessing.connection').connection.Listener().address"
    with Pool(1, Profile(SandboxSettings(), (str(Path(__file__).parent),)), tmp_path / ("long" * 30)) as pool:
        link = Path(value_of(pool, job, "__import__('tempfile').gettempdir()").strip("'"))
        assert value_of(pool, job, listen).startswith(f"'{link}")
    assert not link.is_symlink()


def test_jax_stays_on_the_cpu_unless_the_user_says_otherwise(make_pool, job, monkeypatch):
    monkeypatch.delenv("JAX_PLATFORMS", raising=False)
    assert value_of(make_pool(), job, code := "__import__('os').environ['JAX_PLATFORMS']") == "'cpu'"
    monkeypatch.setenv("JAX_PLATFORMS", "cuda")
    assert value_of(make_pool(), job, code) == "'cuda'"


@pytest.mark.parametrize(
    "said",
    [
        "CUDA out of memory. Tried to allocate 2.00 GiB.",
        "CUDA error: out of memory",
        "Failed to allocate 4096 bytes on device 'cuda:0'",
    ],
)
def test_a_full_gpu_is_a_lack_of_memory_and_no_bug(make_pool, job, said):
    error = make_pool().submit(job("evaluate", {"code": f"(_ for _ in ()).throw(RuntimeError({said!r}))"})).exception()
    assert error.code == "memory" and "train.envs" in error.message
