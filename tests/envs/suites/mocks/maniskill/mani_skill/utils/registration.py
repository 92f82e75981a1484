from types import SimpleNamespace

from ..slide import Slide


def _needs_assets(**settings):
    raise EOFError("EOF when reading a line")


REGISTERED_ENVS = {
    "Slide-v1": SimpleNamespace(make=Slide, max_episode_steps=20),
    "Cabinet-v1": SimpleNamespace(make=_needs_assets, max_episode_steps=20),
}
