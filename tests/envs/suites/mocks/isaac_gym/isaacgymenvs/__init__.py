"""Stands in for IsaacGymEnvs. Its one task keeps VecTask's order: act, simulate, count, reset, observe, reward."""

_made = []


def make(
    seed,
    task,
    num_envs,
    sim_device,
    rl_device,
    graphics_device_id=-1,
    headless=False,
    multi_gpu=False,
    virtual_screen_capture=False,
    force_render=True,
    cfg=None,
):
    from .puck import Puck

    assert headless and not force_render and (sim_device, rl_device, cfg["pipeline"]) == ("cpu",) * 3
    assert not _made, "a process can hold only one simulation"
    _made.append(task)
    return Puck(cfg["task"]["env"])
