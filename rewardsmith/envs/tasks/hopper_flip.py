"""Measures of a Hopper flip: turn in the air, land on the foot, then stay upright."""

from typing import Any

import numpy as np

# Hopper faces +x and pitches about +y, so leaning forward is positive.
BACKWARD, FORWARD = -1.0, 1.0

FULL_TURN = 2 * np.pi
AIR_TURN = np.pi  # rad that one unbroken flight must cover
LANDING_TURN = 1.5 * np.pi  # rad turned before touching down counts as a landing
MAX_TILT = 0.5  # rad from upright
MIN_HEIGHT = 0.7  # m, of the torso's centre; it stands at 1.2
HOLD_TIME = 0.3  # s

MEMORY = {"fell": 0.0, "turn": 0.0, "flight": 0.0, "best_flight": 0.0, "landed": 0.0, "hold": 0.0, "best_hold": 0.0}


def track(s: Any, prev: Any, mem: Any, direction: float) -> np.ndarray:
    """Bring `mem` up to date and say whether the flip is complete. A fall freezes all progress."""
    mem.fell = np.maximum(mem.fell, s.torso_geom_on_floor | s.thigh_geom_on_floor | s.leg_geom_on_floor)
    clean = mem.fell == 0
    turn = direction * s.rooty_qpos
    mem.turn = np.maximum(mem.turn, clean * turn)

    # Only one flight counts, or rocking back in many small hops would add up to a flip.
    flying = clean & ~s.foot_geom_on_floor & ~prev.foot_geom_on_floor
    mem.flight = flying * (mem.flight + turn - direction * prev.rooty_qpos)
    mem.best_flight = np.maximum(mem.best_flight, mem.flight)

    standing = clean & s.foot_geom_on_floor & (mem.best_flight >= AIR_TURN) & (turn >= LANDING_TURN)
    mem.landed = np.maximum(mem.landed, standing)

    # A bounce pauses the clock. Tilting or sinking restarts it.
    tilt = np.abs(turn - FULL_TURN * np.round(turn / FULL_TURN))
    upright = (tilt <= MAX_TILT) & (s.rootz_qpos >= MIN_HEIGHT)
    mem.hold = upright * (mem.hold + standing * s.dt)
    mem.best_hold = np.maximum(mem.best_hold, mem.hold)
    return mem.best_hold >= HOLD_TIME


def fell_first(s: Any, prev: Any, mem: Any, direction: float) -> np.ndarray:
    complete = track(s, prev, mem, direction)
    return (mem.fell > 0) & ~complete


def progress(s: Any, prev: Any, mem: Any, direction: float) -> np.ndarray:
    """From 0 to 1, never falling: 0.5 for the turn (a fifth of that without a flight), 0.2 to land, 0.3 to hold."""
    track(s, prev, mem, direction)
    turned = np.minimum(mem.turn / (FULL_TURN - MAX_TILT), 1.0)
    flown = np.minimum(mem.best_flight / AIR_TURN, 1.0)
    held = np.minimum(mem.best_hold / HOLD_TIME, 1.0)
    return 0.5 * turned * (0.2 + 0.8 * flown) + 0.2 * mem.landed + 0.3 * held


def backflip(s: Any, prev: Any, mem: Any) -> np.ndarray:
    return track(s, prev, mem, BACKWARD)


def backflip_failed(s: Any, prev: Any, mem: Any) -> np.ndarray:
    return fell_first(s, prev, mem, BACKWARD)


def backflip_score(s: Any, prev: Any, mem: Any) -> np.ndarray:
    return progress(s, prev, mem, BACKWARD)


def frontflip(s: Any, prev: Any, mem: Any) -> np.ndarray:
    return track(s, prev, mem, FORWARD)


def frontflip_failed(s: Any, prev: Any, mem: Any) -> np.ndarray:
    return fell_first(s, prev, mem, FORWARD)


def frontflip_score(s: Any, prev: Any, mem: Any) -> np.ndarray:
    return progress(s, prev, mem, FORWARD)
