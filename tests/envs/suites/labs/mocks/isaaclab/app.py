from contextlib import nullcontext


def launch_simulation(cfg, launcher_args):
    return nullcontext()
