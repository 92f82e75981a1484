"""NumPy code gives the same on a device's tensors, or raises."""

import os

import numpy as np
import pytest
import torch

from rewardsmith.envs.device_array import to_device, to_host

DEVICE = torch.device(os.environ.get("REWARDSMITH_TEST_DEVICE", "cpu"))
RNG = np.random.default_rng(0)
ARRAYS = {
    "x": np.array([-2.5, -0.5, 0.0, 0.5, 1.5, np.inf, np.nan]),
    "v": RNG.normal(size=(7, 3)),
    "m": RNG.normal(size=(7, 4, 3)),
    "n": np.arange(-3, 4),
    "b": np.arange(7) % 3 == 0,
}
SAME = """
x + 1; 1 - x; -x; x * b; 0.1 * b; n / 2; n // 2; n % 3; x % 2; x // 2; n ** 2; 2.0 ** n; x ** 2; b + b; b * 2; n * 0.1
b & (x > 0); ~b | (n == 1); b ^ b[0]; abs(x); np.sign(x); np.round(x); np.floor(x); np.exp(n); np.sqrt(x); np.log1p(x)
np.tanh(x); np.arctan2(x, n); np.arccos(x); np.hypot(x, 2); np.degrees(x); np.square(n); np.isfinite(x)
np.maximum(x, 0); np.minimum(0.5, n); np.fmax(x, 0); np.clip(x, -1, 1); np.clip(n, 0, None); x.clip(min=0.2)
np.where(b, 1, 0); np.where(b, 1.0, n); np.where(n, x, -1); np.select([b, n > 0], [x, 2], -1); np.nan_to_num(x)
np.logical_and(b, x); np.logical_not(n); np.logical_or.reduce(v > 0, axis=1); np.add.reduce(v, axis=-1)
v.sum(axis=-1); (v > 0).sum(1); (v > 0).mean(axis=1); m.max(axis=(1, 2)); np.min(v, axis=1, keepdims=True); v.std(1)
np.var(v, axis=1); np.prod(v, axis=1); np.any(v > 1, axis=1); (v > -1).all(-1); v.argmax(axis=1); v.sum()
np.count_nonzero(v > 0, axis=1); np.linalg.norm(v, axis=-1); np.linalg.norm(m, 1, axis=2); np.linalg.norm(v, np.inf, 1)
v - np.array([1, 2, 3]); v * [1, 0, 1]; v @ np.ones(3); np.dot(v, [0, 0, 1]); np.cross(v, [0, 0, 1]); np.cross(v, v * v)
np.einsum("ni,nki->nk", v, m); np.diff(v, axis=1); np.sort(v, axis=1); np.roll(v, 1, axis=1); v.T; v.reshape(7, -1, 1)
v[:, 0]; v[:, :2]; v[:, [2, 0]]; m[..., -1]; x[:, None] * v; v[:, np.array([True, False, True])]; b.astype(float)
np.stack([x, n], axis=1); np.concatenate([v, b[:, None]], axis=1); np.column_stack([x, v]); np.expand_dims(x, 1)
np.zeros_like(b, dtype=float); np.ones_like(n); np.full_like(x, 0.3); np.zeros(7) + x; np.float32(2) * x; x.copy()
"""
REFUSED = "bool(b[0]); float(x[0]); x[b]; v[n, 0]; np.asarray(x); np.interp(x, [0, 1], [1, 2]); np.round(x, 1); b - b"


def on_device():
    return {name: to_device(array, DEVICE) for name, array in ARRAYS.items()}


@pytest.mark.parametrize("code", [part.strip() for part in SAME.strip().replace("\n", ";").split(";")])
def test_values_and_types_are_numpys(code):
    with np.errstate(all="ignore"):
        wanted = eval(code, {"np": np, **ARRAYS})
    found = to_host(eval(code, {"np": np, **on_device()}))
    assert (found.dtype, found.shape) == (wanted.dtype, wanted.shape)
    np.testing.assert_allclose(found.astype(float), wanted.astype(float), rtol=1e-12)


@pytest.mark.parametrize("code", REFUSED.split("; "))
def test_what_would_wait_for_the_device_or_has_no_counterpart_raises(code):
    with pytest.raises(TypeError):
        eval(code, {"np": np, **on_device()})


def test_writes_give_numpys_values_and_spare_the_tensor_that_was_there():
    def written(x, v, b, **_):
        total = np.zeros(7)
        total += x
        total[b] = 9.0
        moved = v.copy()
        moved[:, 1] *= 2
        moved[b] = [1, 2, 3]
        return total, moved, v

    for found, wanted in zip(written(**on_device()), written(**ARRAYS), strict=True):
        np.testing.assert_array_equal(to_host(found), wanted)
