import rewardsmith


def test_without_source_no_prompt_of_a_search_has_the_envs_code_reward_or_info(cases, tmp_path, reply, replay):
    """The candidate that reads `fuse` kills its worker, which prints a traceback and the env's reward."""
    fuse = """
def fuse(env):
    if any(frame.filename.endswith("rl/jobs.py") for frame in traceback.extract_stack()):
        traceback.print_stack()
        print("reward_shaping", 7.3141, file=sys.stderr, flush=True)
        os._exit(1)
    return 0.0
"""
    (tmp_path / "puck.py").write_text(f"{(cases / 'puck.py').read_text()}\nimport os, sys, traceback\n{fuse}")
    (tmp_path / "task.toml").write_text((cases / "task.toml").read_text())
    sound = reply('{"closer": prev.distance - s.distance}')
    model = replay(
        reply('{"a": s.nothing}'), reply('{"a": s.fuse - s.distance}'), sound, reply('{"b": s.success}'), sound
    )
    settings = {"fields.fuse": {"from": "puck.py:fuse"}, "critic.explore_steps": 0, "critic.screen": "off"}
    search = {"rounds": 2, "candidates": 2, "confirm_seeds": 1, "clips": 0, "workers": 1, "cuts": []}
    out = tmp_path / "run"
    rewardsmith.run(tmp_path / "task.toml", out=out, model=model, steps=1024, eval_episodes=4, **search, **settings)
    assert "7.3141" in (out / "candidates/r1c2/candidate.json").read_text()
    prompts = [path.read_text() for path in (out / "calls").glob("*.prompt.md")]
    assert len(prompts) == 5 and any("r1c2: failed" in text for text in prompts)
    lines = [line.strip() for line in (cases / "puck.py").read_text().splitlines() if len(line.strip()) > 20]
    leaks = ["7.3141", "reward_shaping", "puck.py", *lines]
    assert [leak for leak in leaks for text in prompts if leak in text] == []
