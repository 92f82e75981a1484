"""N copies of a MuJoCo model in MuJoCo Warp, with their arrays as torch tensors."""

from collections.abc import Callable, Collection
from typing import Any

import mujoco
import mujoco_warp as mjw
import numpy as np
import torch
import warp as wp

from ...core.errors import InputError
from ..mujoco_fields import ON_FLOOR, floors_of
from ..stand_in import BAD_NUMBERS, diverged
from .runtime import Graph, start

# Each stage of a refresh, and the arrays that need it. A step leaves them all one substep behind.
_POSES = frozenset({"xpos", "xquat", "site_xpos", "subtree_com", "cvel", ON_FLOOR})
_VELOCITIES = frozenset({"subtree_com", "cvel"})
_CONTACTS = frozenset({ON_FLOOR})
_ARRAYS = ("qpos", "qvel", "ctrl", "qacc_warmstart", "cfrc_ext", "overflow", *(_POSES - _CONTACTS))

# MuJoCo too stops at these limits without a word.
_HARMLESS = mjw.OverflowType.ITERATIONS | mjw.OverflowType.LS_ITERATIONS
_BLOWN_UP = int(mjw.OverflowType.BADQACC)
# In m/s or rad/s. At huge speeds the solver gives up: it returns no acceleration, sets no flag, and the env coasts.
_MAX_SPEED = 1e4


class Physics:
    """`arrays` are views of MjData's, by name, with a row for each env. A step is `substeps` of the model's."""

    def __init__(self, model: mujoco.MjModel, num_envs: int, substeps: int, forces: bool, device: torch.device) -> None:
        self._device = start(device)
        with wp.ScopedDevice(self._device):
            self._model = _put(model)
            contacts, rows = room_for(model, self._model.nxn_geom_pair_filtered.shape[0])
            self._data = mjw.make_data(model, nworld=num_envs, nconmax=contacts, njmax=rows)
            self._is_floor = wp.array(np.isin(np.arange(model.ngeom), list(floors_of(model))), dtype=wp.bool)
            self._on_floor = wp.zeros((num_envs, model.ngeom), dtype=wp.bool)
            wp.synchronize_device()
        self.arrays = {
            name: wp.to_torch(getattr(self._data, name)) for name in _ARRAYS if name != "site_xpos" or model.nsite
        }
        self.arrays[ON_FLOOR] = wp.to_torch(self._on_floor)
        self._step = self._graph(*[mjw.step] * substeps, *[mjw.rne_postconstraint] * forces, _check_speeds)
        self._stages = {
            _POSES: self._graph(mjw.kinematics),
            _VELOCITIES: self._graph(mjw.com_pos, mjw.com_vel),
            _CONTACTS: self._graph(mjw.collision, self._find_on_floor),
        }

    def place(self, rows: torch.Tensor, qpos: torch.Tensor, qvel: torch.Tensor) -> None:
        """Start the envs `rows` anew. These arrays are all of the past that bears on a step."""
        self.arrays["qpos"][rows], self.arrays["qvel"][rows] = qpos, qvel
        for name in ("qacc_warmstart", "overflow"):
            self.arrays[name].index_fill_(0, rows, 0)

    def advance(self, actions: torch.Tensor) -> None:
        # An env that has gone NaN never converges, and would keep the whole batch in the solver.
        self.arrays["ctrl"].copy_(actions.nan_to_num())
        self._step.launch()

    def refresh(self, needs: Collection[str]) -> None:
        """Bring the derived arrays `needs` up to date. No later step depends on this."""
        for served, stage in self._stages.items():
            if not served.isdisjoint(needs):
                stage.launch()

    def require_sound(self, live: np.ndarray | None) -> None:
        """Raise if an env in the mask `live` has blown up or lost a contact since it was placed."""
        flags = self.arrays["overflow"].cpu().numpy()
        found = mjw.OverflowType(int(np.bitwise_or.reduce(flags if live is None else flags[live]))) & ~_HARMLESS
        if found & _BLOWN_UP:
            raise diverged(BAD_NUMBERS)
        if found:
            lost = f"MuJoCo Warp ran out of room for contacts or constraints ({found.name}), so its physics is wrong"
            raise InputError("env-error", f"{lost}. Use --sim batch for this model.")

    def _graph(self, *calls: Callable[[Any, Any], None]) -> Graph:
        def work() -> None:
            for call in calls:
                call(self._model, self._data)

        return Graph(self._device, work)

    def _find_on_floor(self, _: Any, data: Any) -> None:
        self._on_floor.zero_()
        contact = data.contact
        inputs = [data.nacon, contact.worldid, contact.geom, contact.dist, contact.includemargin, self._is_floor]
        wp.launch(_mark_on_floor, data.naconmax, inputs, [self._on_floor])


def room_for(model: mujoco.MjModel, pairs: int) -> tuple[int, int]:
    """The contacts and constraint rows of an env whose `pairs` of geoms all touch, at both ends of their capsules.

    The envs share one buffer of contacts. With room for the worst, none can crowd out another's.
    """
    contacts = 2 * pairs
    edges = max(2 * (int(model.geom_condim.max()) - 1), 1)
    return contacts, contacts * edges + int(model.jnt_limited.sum() + np.count_nonzero(model.dof_frictionloss))


def _put(model: mujoco.MjModel) -> Any:
    try:
        put = mjw.put_model(model)
    except (NotImplementedError, ValueError) as error:
        raise InputError("bad-task", f"MuJoCo Warp cannot run this model: {error} Use --sim batch.") from None
    put.opt.warn_overflow = False  # Kernels would print. `require_sound` reads the same flags.
    # Otherwise a GPU orders contacts and sums as its threads happen to finish, and no episode can be replayed.
    put.opt.deterministic = True
    return put


def _check_speeds(_: Any, data: Any) -> None:
    wp.launch(_flag_speeds, data.qvel.shape, [data.qvel], [data.overflow])


@wp.kernel
def _flag_speeds(qvel: wp.array2d[float], flags: wp.array[int]) -> None:
    world, dof = wp.tid()
    if not wp.abs(qvel[world, dof]) <= _MAX_SPEED:
        wp.atomic_or(flags, world, _BLOWN_UP)


@wp.kernel
def _mark_on_floor(
    count: wp.array[int],
    world: wp.array[int],
    geoms: wp.array[wp.vec2i],
    distance: wp.array[float],
    margin: wp.array[float],
    is_floor: wp.array[wp.bool],
    on_floor: wp.array2d[wp.bool],
) -> None:
    at = wp.tid()
    if at < count[0] and distance[at] < margin[at]:
        first, second = geoms[at][0], geoms[at][1]
        if is_floor[first]:
            on_floor[world[at], second] = True
        elif is_floor[second]:
            on_floor[world[at], first] = True
