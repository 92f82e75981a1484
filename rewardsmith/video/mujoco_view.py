"""A view of a MuJoCo env that is quick to draw in software, and follows the robot."""

from typing import Any

import mujoco
import numpy as np

WIDTH, HEIGHT = 384, 288
_SLATE = (40, 55, 75)


class MujocoView:
    """Takes over one of Gymnasium's `MujocoRenderer`s before its first frame. Only looks are changed."""

    def __init__(self, renderer: Any) -> None:
        self._renderer, model = renderer, renderer.model
        renderer.width, renderer.height = WIDTH, HEIGHT
        model.vis.global_.offwidth, model.vis.global_.offheight = WIDTH, HEIGHT
        _simplify(model)
        self._height: float | None = None
        self._robot = _roaming_body(model)
        if self._robot is not None:
            _extend_floors(model)

    def aim(self) -> None:
        """Keep a free camera on the robot. It rises only when it must, so that a jump looks like one."""
        viewer = self._renderer._get_viewer("rgb_array")
        viewer.make_context_current()
        if self._robot is not None and self._renderer.camera_id == -1:
            camera, (x, y, z) = viewer.cam, self._renderer.data.subtree_com[self._robot]
            if self._height is None:
                self._height = float(camera.lookat[2])
            camera.lookat[:] = x, y, np.clip(self._height, z - 0.1 * camera.distance, z + 0.25 * camera.distance)

    def close(self) -> None:
        """Left to the garbage collector, these buffers are freed in the next env's context, which then draws black."""
        if viewer := self._renderer.viewer:
            viewer.make_context_current()
            viewer.con.free()


def renderer_of(env: Any) -> Any:
    """The env's `MujocoRenderer`, or that of an env which it holds; None if there is neither."""
    holders = [env, *vars(env).values()]
    found = (vars(holder).get("mujoco_renderer") for holder in holders if hasattr(holder, "__dict__"))
    return next((renderer for renderer in found if hasattr(renderer, "_get_viewer")), None)


def new_renderer(env: Any) -> Any:
    """A renderer for an env that has a MuJoCo `model` and `data` but cannot draw them; None for any other."""
    model, data = getattr(env, "model", None), getattr(env, "data", None)
    if not (isinstance(model, mujoco.MjModel) and isinstance(data, mujoco.MjData)):
        return None
    from gymnasium.envs.mujoco.mujoco_rendering import MujocoRenderer

    return MujocoRenderer(model, data, {"distance": 2.5 * model.stat.extent, "elevation": -20.0}, WIDTH, HEIGHT)


def _simplify(model: Any) -> None:
    """Shadows, reflections and multisampling take nine tenths of a software renderer's time."""
    quality = model.vis.quality
    quality.offsamples = quality.shadowsize = 0
    quality.numslices, quality.numstacks = min(quality.numslices, 16), min(quality.numstacks, 8)
    model.light_castshadow[:] = 0
    model.mat_reflectance[:] = 0
    # A light from straight above leaves an upright robot dark.
    model.vis.headlight.ambient[:] = np.maximum(model.vis.headlight.ambient, 0.3)


def _roaming_body(model: Any) -> int | None:
    """The root of the first driven tree that is free to leave the picture."""
    driven = model.actuator_trnid[model.actuator_trntype == mujoco.mjtTrn.mjTRN_JOINT, 0]
    slides = (model.jnt_type == mujoco.mjtJoint.mjJNT_SLIDE) & ~model.jnt_limited.astype(bool)
    roaming = model.body_rootid[model.jnt_bodyid[slides | (model.jnt_type == mujoco.mjtJoint.mjJNT_FREE)]]
    # Tendons and rotors drive no joint, so nothing says which tree is the robot.
    robots = roaming[np.isin(roaming, model.body_rootid[model.jnt_bodyid[driven]])] if len(driven) else roaming
    return int(robots[0]) if len(robots) else None


def _extend_floors(model: Any) -> None:
    """A plane collides everywhere but is drawn only to its size, which a good runner passes within seconds."""
    for geom in np.flatnonzero((model.geom_type == mujoco.mjtGeom.mjGEOM_PLANE) & model.geom_size[:, :2].all(axis=1)):
        if (material := model.geom_matid[geom]) >= 0 and not model.mat_texuniform[material]:
            model.mat_texrepeat[material] /= model.geom_size[geom, :2]
            model.mat_texuniform[material] = 1
            _fade(model, material)
        model.geom_size[geom] = 0, 0, model.stat.extent * 4


def _fade(model: Any, material: int) -> None:
    """A black and white floor hides a thin robot, flickers in the distance and takes most of a video's bytes."""
    for texture in {int(texture) for texture in np.ravel(model.mat_texid[material]) if texture >= 0}:
        start, count = model.tex_adr[texture], model.tex_width[texture] * model.tex_height[texture]
        if hasattr(model, "tex_data") and model.tex_nchannel[texture] == 3:
            pixels = model.tex_data[start : start + 3 * count].reshape(-1, 3)
            pixels[:] = 0.15 * pixels + _SLATE
            model.vis.rgba.haze[:3] = pixels.mean(axis=0) / 255
