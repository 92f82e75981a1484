"""A tensor that code written for NumPy can compute with, so that rewards and measures run on a simulator's device.

NumPy hands each operation on one to this module, which does it through the Array API in the types that NumPy would
use. Whatever would make the host wait for the device, or has no counterpart there, raises a TypeError.
"""

import functools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NoReturn

import array_api_compat
import numpy as np
import torch
from numpy.lib.mixins import NDArrayOperatorsMixin

xp: Any = array_api_compat.array_namespace(torch.empty(0))
# The ufuncs that the Array API names otherwise.
_RENAMED = {
    "absolute": "abs",
    "fabs": "abs",
    "power": "pow",
    "rint": "round",
    "invert": "bitwise_invert",
    "degrees": "rad2deg",
    "radians": "deg2rad",
}
_FOLDS = {
    "add": "sum",
    "multiply": "prod",
    "maximum": "max",
    "minimum": "min",
    "logical_and": "all",
    "logical_or": "any",
}
# A constant of up to this many bytes is copied to the device only once.
_CACHED_BYTES = 4096


def _needs_host(*_: object, **__: object) -> NoReturn:
    raise TypeError("This needs the values of an array that is on the device.")


def _method(function: Any) -> Callable[..., Any]:
    return lambda self, *args, **kwargs: function(self, *args, **kwargs)


class DeviceArray(NDArrayOperatorsMixin):
    """A write gives it a new tensor, and never changes one that something else may hold."""

    def __init__(self, tensor: torch.Tensor) -> None:
        self.tensor = tensor

    __array__ = __bool__ = __float__ = __int__ = __index__ = _needs_host
    sum, prod, mean, max, min = map(_method, (np.sum, np.prod, np.mean, np.max, np.min))
    any, all, std, var, argmax, argmin = map(_method, (np.any, np.all, np.std, np.var, np.argmax, np.argmin))
    squeeze, copy, dot = map(_method, (np.squeeze, np.copy, np.dot))

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.tensor.shape)

    @property
    def ndim(self) -> int:
        return self.tensor.ndim

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def dtype(self) -> np.dtype:
        return _numpy_type(self.tensor.dtype)

    @property
    def T(self) -> "DeviceArray":
        return DeviceArray(xp.permute_dims(self.tensor, tuple(reversed(range(self.ndim)))))

    def astype(self, dtype: Any, copy: bool = True) -> "DeviceArray":
        return DeviceArray(self.tensor.to(_torch_type(np.dtype(dtype))))

    def reshape(self, *shape: Any) -> "DeviceArray":
        return DeviceArray(self.tensor.reshape(*shape))

    def clip(self, min: Any = None, max: Any = None) -> Any:
        return _clip(self, min, max)

    def setflags(self, write: bool) -> None:
        """Code that writes to its inputs has already failed in NumPy."""

    def view(self, kind: type) -> "DeviceArray":
        """As a subclass of NumPy's array, which changes no value."""
        return self if issubclass(kind, np.ndarray) else _needs_host()

    def __len__(self) -> int:
        return len(self.tensor)

    def __iter__(self) -> Iterator["DeviceArray"]:
        return map(DeviceArray, self.tensor)

    def __getitem__(self, key: Any) -> "DeviceArray":
        return DeviceArray(self.tensor[self._index(key)])

    def __setitem__(self, key: Any, value: Any) -> None:
        given = _tensor(value, self.tensor.device, self.dtype)
        if isinstance(key, DeviceArray) and key.dtype == bool and given.ndim <= self.ndim - key.ndim:
            self.tensor = xp.where(key.tensor.reshape(*key.shape, *[1] * (self.ndim - key.ndim)), given, self.tensor)
        else:
            self.tensor = self.tensor.clone()
            self.tensor[self._index(key)] = given

    def _index(self, key: Any) -> tuple[Any, ...]:
        def entry(part: Any) -> Any:
            if isinstance(part, DeviceArray):
                # The size of what a mask picks is known only to the device, and a wrong index there is fatal.
                _needs_host()
            if isinstance(part, list | tuple | np.ndarray):
                whole = np.asarray(part)
                return _tensor(np.flatnonzero(whole) if whole.dtype == bool else whole, self.tensor.device)
            return part

        return tuple(map(entry, key if isinstance(key, tuple) else (key,)))

    def __array_ufunc__(self, ufunc: np.ufunc, method: Any, *inputs: Any, out: Any = None, **options: Any) -> Any:
        if method == "reduce" and ufunc.__name__ in _FOLDS and out is None:
            return getattr(np, _FOLDS[ufunc.__name__])(*inputs, **{"axis": 0, **options})
        function = getattr(xp, _RENAMED.get(ufunc.__name__, ufunc.__name__), None)
        if method != "__call__" or options or function is None or ufunc.nout != 1:
            return NotImplemented
        # A Python number takes the type of the array beside it.
        kinds = [type(each) if type(each) in (int, float) else np.result_type(_listed(each)) for each in inputs]
        *wanted, returned = ufunc.resolve_dtypes((*kinds, None))
        arguments = (_tensor(each, self.tensor.device, kind) for each, kind in zip(inputs, wanted, strict=True))
        result = DeviceArray(function(*arguments)).astype(returned)
        # `total += term` also rebinds a `total` that is still NumPy's.
        if out and isinstance(out[0], DeviceArray):
            out[0].tensor = result.tensor
            return out[0]
        return result

    def __array_function__(self, function: Any, _: object, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        if function is np.zeros:
            return to_device(np.zeros((), *args[1:], **kwargs), self.tensor.device).broadcast(args[0])
        return _FUNCTIONS[function](*args, **kwargs) if function in _FUNCTIONS else NotImplemented

    def broadcast(self, shape: Any) -> "DeviceArray":
        return DeviceArray(xp.broadcast_to(self.tensor, (shape,) if isinstance(shape, int) else tuple(shape)))


def to_device(array: Any, device: torch.device) -> Any:
    """A `DeviceArray` for an array of any kind. It stands in for NumPy's, so its type is left open."""
    return DeviceArray(_tensor(array, device))


def to_host(array: Any) -> np.ndarray:
    """A copy in NumPy. It waits for the device."""
    return array.tensor.to("cpu", copy=True).numpy() if isinstance(array, DeviceArray) else np.array(array)


@functools.cache
def _numpy_type(dtype: torch.dtype) -> np.dtype:
    return torch.empty(0, dtype=dtype).numpy().dtype


@functools.cache
def _torch_type(dtype: np.dtype) -> torch.dtype:
    return torch.from_numpy(np.empty(0, dtype)).dtype


def _listed(value: Any) -> Any:
    return np.asarray(value) if isinstance(value, list | tuple) else value


def _tensor(value: Any, device: torch.device, dtype: np.dtype | None = None) -> torch.Tensor:
    if isinstance(value, DeviceArray):
        return value.tensor if dtype is None else value.tensor.to(_torch_type(dtype))
    array = np.asarray(value, dtype)
    if array.nbytes <= _CACHED_BYTES:
        return _constant(array.tobytes(), array.dtype, array.shape, device)
    if (array == array.flat[0]).all():
        return _tensor(array.flat[0], device).expand(array.shape)
    return torch.tensor(array, device=device)


@functools.lru_cache(4096)
def _constant(data: bytes, dtype: np.dtype, shape: tuple[int, ...], device: torch.device) -> torch.Tensor:
    return torch.tensor(np.frombuffer(data, dtype).reshape(shape), device=device)


def _common(*values: Any, dtype: Any = None) -> list[torch.Tensor]:
    """On the device of those that are on one, in the type that NumPy would give them together."""
    device = next(value.tensor.device for value in values if isinstance(value, DeviceArray))
    return [_tensor(value, device, np.dtype(dtype or np.result_type(*map(_listed, values)))) for value in values]


def _reduction(function: Callable[..., Any], as_float: bool = False) -> Callable[..., Any]:
    def reduced(a: DeviceArray, axis: Any = None, *, keepdims: bool = False) -> DeviceArray:
        tensor = a.tensor.double() if as_float and a.dtype.kind != "f" else a.tensor
        return DeviceArray(function(tensor, axis=axis, keepdims=keepdims))

    return reduced


def _norm(x: DeviceArray, ord: Any = None, axis: Any = None, keepdims: bool = False) -> DeviceArray:
    if ord is not None and not isinstance(axis, int):
        _needs_host()  # That is the norm of a matrix.
    return _reduction(functools.partial(xp.linalg.vector_norm, ord=2 if ord is None else ord), True)(
        x, axis, keepdims=keepdims
    )


def _where(condition: Any, x: Any, y: Any) -> DeviceArray:
    device = next(each.tensor.device for each in (condition, x, y) if isinstance(each, DeviceArray))
    dtype = np.result_type(_listed(x), _listed(y))
    flags = _tensor(condition, device, np.dtype(bool))
    return DeviceArray(xp.where(flags, _tensor(x, device, dtype), _tensor(y, device, dtype)))


def _clip(a: Any, a_min: Any = None, a_max: Any = None) -> Any:
    raised = a if a_min is None else np.maximum(a, a_min)
    return raised if a_max is None else np.minimum(raised, a_max)


def _select(condlist: Sequence[Any], choicelist: Sequence[Any], default: Any = 0) -> Any:
    for condition, choice in reversed(list(zip(condlist, choicelist, strict=True))):
        default = np.where(condition, choice, default)
    return default


def _full_like(a: DeviceArray, fill_value: Any, dtype: Any = None) -> DeviceArray:
    return DeviceArray(_tensor(fill_value, a.tensor.device, np.dtype(dtype or a.dtype))).broadcast(a.shape)


def _dot(a: Any, b: Any) -> Any:
    return np.matmul(a, b) if np.ndim(a) >= 1 and np.ndim(b) in (1, 2) else _needs_host()


def _diff(a: DeviceArray, n: int = 1, axis: int = -1) -> DeviceArray:
    return DeviceArray(xp.diff(a.tensor, n=n, axis=axis))


def _nan_to_num(x: DeviceArray, copy: bool = True, nan: float = 0.0, posinf: Any = None, neginf: Any = None) -> Any:
    return DeviceArray(torch.nan_to_num(x.tensor, nan, posinf, neginf))


_FUNCTIONS: dict[Any, Callable[..., Any]] = {
    **{getattr(np, name): _reduction(getattr(xp, name)) for name in ("sum", "prod", "max", "min", "any", "all")},
    **{getattr(np, name): _reduction(getattr(xp, name)) for name in ("argmax", "argmin", "count_nonzero")},
    **{getattr(np, name): _reduction(getattr(xp, name), as_float=True) for name in ("mean", "std", "var")},
    np.amax: _reduction(xp.max),
    np.amin: _reduction(xp.min),
    np.linalg.norm: _norm,
    np.where: _where,
    np.clip: _clip,
    np.select: _select,
    np.dot: _dot,
    np.diff: _diff,
    np.nan_to_num: _nan_to_num,
    np.full_like: _full_like,
    np.zeros_like: lambda a, dtype=None: _full_like(a, 0, dtype),
    np.ones_like: lambda a, dtype=None: _full_like(a, 1, dtype),
    np.stack: lambda arrays, axis=0: DeviceArray(xp.stack(_common(*arrays), axis=axis)),
    np.concatenate: lambda arrays, axis=0, dtype=None: DeviceArray(xp.concat(_common(*arrays, dtype=dtype), axis=axis)),
    np.column_stack: lambda arrays: np.concatenate([each.reshape(len(each), -1) for each in arrays], axis=1),
    np.cross: lambda a, b: DeviceArray(xp.linalg.cross(*xp.broadcast_arrays(*_common(a, b)))),
    np.einsum: lambda spec, *operands: DeviceArray(torch.einsum(spec, *_common(*operands))),
    np.sort: lambda a, axis=-1: DeviceArray(xp.sort(a.tensor, axis=axis)),
    np.roll: lambda a, shift, axis=None: DeviceArray(xp.roll(a.tensor, shift, axis=axis)),
    np.squeeze: lambda a, axis: DeviceArray(xp.squeeze(a.tensor, axis)),
    np.expand_dims: lambda a, axis: DeviceArray(xp.expand_dims(a.tensor, axis=axis)),
    np.reshape: DeviceArray.reshape,
    np.broadcast_to: DeviceArray.broadcast,
    np.copy: lambda a: DeviceArray(a.tensor),
    np.round: lambda a: np.rint(a),
    np.shape: lambda a: a.shape,
    np.ndim: lambda a: a.ndim,
    np.result_type: lambda *values: np.result_type(*(v.dtype if isinstance(v, DeviceArray) else v for v in values)),
}
