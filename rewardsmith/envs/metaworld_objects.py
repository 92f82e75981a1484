"""Where each bundled Meta-World task reads its object from, for a whole batch at once."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

import mujoco
import numpy as np

Kind = Literal["body", "site", "geom"]
_POSITIONS: dict[Kind, str] = {"body": "xpos", "site": "site_xpos", "geom": "geom_xpos"}
_GRIPPER_SPAN = 0.1  # m between the claws that counts as fully open


@dataclass(frozen=True)
class Watched:
    """The object is at `offset` from the part `name`. Its orientation is that of the part `turned`, or all zeros."""

    kind: Kind
    name: str
    offset: tuple[float, float, float] = (0.0, 0.0, 0.0)
    turned: tuple[Kind, str] | None = None


WATCHED = {
    "button-press": Watched("body", "button", (0.0, -0.193, 0.0), ("body", "button")),
    "door-close": Watched("geom", "handle", turned=("geom", "handle")),
    "door-unlock": Watched("site", "lockStartUnlock", turned=("body", "door_link")),
    "drawer-close": Watched("body", "drawer_link", (0.0, -0.16, 0.05)),
    "drawer-open": Watched("body", "drawer_link", (0.0, -0.16, 0.0), ("body", "drawer_link")),
    "handle-press": Watched("site", "handleStart"),
    "handle-press-side": Watched("site", "handleStart"),
    "sweep-into": Watched("body", "obj", turned=("geom", "objGeom")),
    "window-close": Watched("site", "handleCloseStart"),
    "window-open": Watched("site", "handleOpenStart"),
}


def frame_writer(watched: Watched, model: mujoco.MjModel, batch: Any) -> Callable[[np.ndarray], None]:
    """A function that writes the hand, gripper, object position and orientation into the first 11 columns."""
    hand, left, right = (batch.bind("xpos")[:, model.body(name).id] for name in ("hand", "leftclaw", "rightclaw"))
    anchor = batch.bind(_POSITIONS[watched.kind])[:, getattr(model, watched.kind)(watched.name).id]
    offset = np.array(watched.offset)
    orientation = _orientation(watched, model, batch)

    def write(frames: np.ndarray) -> None:
        frames[:, :3] = hand
        frames[:, 3] = np.minimum(np.linalg.norm(right - left, axis=1) / _GRIPPER_SPAN, 1.0)
        frames[:, 4:7] = anchor + offset
        frames[:, 7:11] = orientation()

    return write


def _orientation(watched: Watched, model: mujoco.MjModel, batch: Any) -> Callable[[], np.ndarray | float]:
    """The benchmark gives a body's quaternion as wxyz, but a geom's as SciPy does: xyzw, with SciPy's sign."""
    if watched.turned is None:
        return lambda: 0.0
    kind, name = watched.turned
    if kind == "body":
        quats = batch.bind("xquat")[:, model.body(name).id]
        return lambda: quats
    from scipy.spatial.transform import Rotation  # type: ignore[import-untyped,unused-ignore]

    matrices = batch.bind("geom_xmat")[:, model.geom(name).id]
    return lambda: Rotation.from_matrix(matrices.reshape(-1, 3, 3).copy()).as_quat()
