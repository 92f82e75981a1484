"""The policy as an ONNX graph from the env's observation to the env's action, and its check with onnxruntime."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime  # type: ignore[import-untyped]
from onnx import TensorProto, checker, helper, numpy_helper

from ..data.policy import ConvEncoder, NumpyPolicy
from ..errors import InputError
from ..files import write_bytes
from ..task.settings import Task
from .blueprint import Blueprint, Part

# Old enough for most runtimes.
_OPSET, _IR_VERSION = 17, 8
# The graph computes in float32 and our policy in float64: this share of an entry's range is put down to that. So is
# this share of the choices among options, which a near tie can flip.
_ROUNDING, _FLIPPED = 1e-3, 0.02


@dataclass(frozen=True)
class Port:
    """An input or an output. An input has its `key` in a recorded sample, and the code of an `example` value."""

    name: str
    dtype: str
    shape: tuple[int, ...]
    about: str
    key: str = ""
    example: str = ""

    def info(self) -> Any:
        return helper.make_tensor_value_info(self.name, _onnx_type(self.dtype), ["N", *self.shape])


class _Graph:
    def __init__(self) -> None:
        self.nodes: list[Any] = []
        self.constants: list[Any] = []

    def __call__(self, operator: str, *inputs: str | np.ndarray, out: str = "", **attributes: Any) -> str:
        names = [each if isinstance(each, str) else self._constant(each) for each in inputs]
        self.nodes.append(helper.make_node(operator, names, [out := out or f"t{len(self.nodes)}"], **attributes))
        return out

    def cast(self, x: str, dtype: str) -> str:
        return self("Cast", x, to=_onnx_type(dtype))

    def reshape(self, x: str, *shape: int, out: str = "") -> str:
        """The batch's axis stays."""
        return self("Reshape", x, _ints([0, *shape]), out=out)

    def columns(self, x: str, start: int, end: int) -> str:
        return self("Slice", x, _ints([start]), _ints([end]), _ints([1]))

    def _constant(self, value: np.ndarray) -> str:
        self.constants.append(numpy_helper.from_array(value, f"c{len(self.constants)}"))
        return self.constants[-1].name


def write_onnx(path: Path, task: Task, plan: Blueprint, policy: NumpyPolicy, sample: Mapping[str, Any]) -> list[Port]:
    """`sample` has a batch of each input, and the `actions` that our policy takes on it."""
    graph, (inputs, outputs) = _Graph(), _ports(task, plan, policy)
    x = _network(graph, policy, _encoded(graph, task, plan, inputs))
    row, at = _decoded(graph, plan, policy, x, {port.name for port in inputs}), 0
    for port, part in zip(outputs, plan.actions.parts, strict=True):
        graph.reshape(graph.cast(graph.columns(row, at, at := at + part.size), port.dtype), *port.shape, out=port.name)
    ends = [[port.info() for port in ports] for ports in (inputs, outputs)]
    model = helper.make_model(
        helper.make_graph(graph.nodes, "policy", ends[0], ends[1], graph.constants),
        opset_imports=[helper.make_opsetid("", _OPSET)],
        ir_version=_IR_VERSION,
        producer_name="rewardsmith",
    )
    checker.check_model(model)
    _require_same_actions(model.SerializeToString(), inputs, plan, sample)
    write_bytes(path, model.SerializeToString())
    return [*inputs, *outputs]


def _ports(task: Task, plan: Blueprint, policy: NumpyPolicy) -> tuple[list[Port], list[Port]]:
    def named(stem: str, part: Part) -> str:
        return f"{stem}.{part.name.removeprefix('obs_' * part.pick[1].isdigit())}" if part.pick else stem

    about, outputs = "input: the observation, as `make_env()` gives it", len(policy.biases[-1])
    inputs = [
        Port(named("obs", part), part.dtype, part.shape, about, f"obs.{part.name}", f"obs{part.pick}")
        for part in plan.observations
    ]
    if task.train.observe:
        inputs = [Port("obs", "float32", (plan.policy_inputs,), about, "input", "obs")]
    if task.probed.masked:
        inputs.append(Port("masks", "bool", (outputs,), "input: true where legal", "masks", "env.action_masks()"))
    if task.train.sample_actions and policy.head != "squashed":
        draw = "gumbel" if policy.head == "categorical" else "normal"
        about = f"input: standard {draw} noise to sample as in the run, or zeros for the likeliest action"
        inputs.append(Port("noise", "float32", (outputs,), about, "noise", f"np.random.{draw}(size={outputs})"))
    about = "output: the action for the env"
    return inputs, [Port(named("action", part), part.dtype, part.shape, about) for part in plan.actions.parts]


def _encoded(graph: _Graph, task: Task, plan: Blueprint, inputs: list[Port]) -> str:
    """The policy's input, as `Observations.encode` and `ObsScaling` make it."""
    if task.train.observe:
        return "obs"
    dtype = "float64" if task.probed.obs_scaling else "float32"
    pairs = sorted(zip(plan.observations, inputs, strict=False), key=lambda pair: pair[0].image_axis is None)
    x = graph("Concat", *(graph.cast(_flat(graph, part, port.name), dtype) for part, port in pairs), axis=1)
    if not task.probed.obs_scaling:
        return x
    offsets, scales = np.zeros(plan.policy_inputs), np.ones(plan.policy_inputs)
    for index, offset, scale in task.probed.obs_scaling:
        offsets[int(index)], scales[int(index)] = offset, scale
    return graph.cast(graph("Div", graph("Sub", x, offsets), scales), "float32")


def _flat(graph: _Graph, part: Part, x: str) -> str:
    if part.image_axis is not None:
        sides = [part.image_axis + 1, part.image_axis + 2]
        order = [axis for axis in range(len(part.shape) + 1) if axis not in sides] + sides
        x = graph("Mul", graph("Transpose", graph.cast(x, "float32"), perm=order), _floats(part.image_scale))
    x = graph.reshape(x, part.size)
    if not part.sizes:
        return x
    entries = np.repeat(np.arange(part.size), part.sizes)
    options = np.concatenate([start + np.arange(size) for start, size in zip(part.starts, part.sizes, strict=True)])
    return graph("Equal", graph("Gather", graph.cast(x, "int64"), _ints(entries), axis=1), _ints(options))


def _network(graph: _Graph, policy: NumpyPolicy, x: str) -> str:
    # The mean goes in two steps: rounding it to float32 would show in an entry that hardly varies.
    x = graph("Sub", graph("Sub", x, mean := _floats(policy.obs_mean)), _floats(policy.obs_mean - mean))
    x = graph("Clip", graph("Div", x, _floats(policy.obs_std)), _floats(-policy.obs_clip), _floats(policy.obs_clip))
    if policy.encoders:
        ends = np.cumsum([0, *(encoder.shape.prod() for encoder in policy.encoders)]).tolist()
        seen = [_convolved(graph, eye, graph.columns(x, *ends[at : at + 2])) for at, eye in enumerate(policy.encoders)]
        rest = [graph.columns(x, ends[-1], len(policy.obs_mean))] if ends[-1] < len(policy.obs_mean) else []
        x = graph("Concat", *seen, *rest, axis=1)
    for layer, (weight, bias) in enumerate(zip(policy.weights, policy.biases, strict=True)):
        x = graph("Tanh" if policy.activation == "tanh" else "Relu", x) if layer else x
        x = graph("Gemm", x, _floats(weight), _floats(bias))
    return x


def _convolved(graph: _Graph, encoder: ConvEncoder, x: str) -> str:
    x = graph.reshape(x, *encoder.shape.tolist())
    for weight, bias in zip(encoder.weights, encoder.biases, strict=True):
        x = graph("Relu", graph("Conv", x, _floats(weight), _floats(bias), strides=[weight.shape[-1] // 2] * 2))
    return graph("Flatten", x)


def _decoded(graph: _Graph, plan: Blueprint, policy: NumpyPolicy, x: str, inputs: set[str]) -> str:
    """The flat row to apply, as `NumpyPolicy.act` and `Actions.decode` make it from the network's outputs."""
    actions = plan.actions
    if policy.head == "categorical":
        x = graph("Add", x, "noise") if "noise" in inputs else x
        x = graph("Where", "masks", x, _floats(-np.inf)) if "masks" in inputs else x
        ends = np.cumsum([0, *actions.choices]).tolist()
        chosen = [graph("ArgMax", graph.columns(x, *ends[at : at + 2]), axis=1) for at in range(len(actions.choices))]
        return graph("Add", graph("Concat", *chosen, axis=1), _ints(actions.low))
    if policy.head == "squashed":
        x = graph("Mul", graph("Tanh", x), _floats(policy.action_high))
    else:
        x = graph("Add", x, graph("Mul", "noise", _floats(np.exp(policy.log_std)))) if "noise" in inputs else x
        x = graph("Min", graph("Max", x, _floats(-policy.action_high)), _floats(policy.action_high))
    x = graph("Add", graph("Mul", x, _floats(actions.half)), _floats(actions.middle))
    x = graph("Where", np.array(actions.is_integer), graph("Round", x), x) if any(actions.is_integer) else x
    return graph("Min", graph("Max", x, _floats(actions.low)), _floats(actions.high))


def _require_same_actions(model: bytes, inputs: list[Port], plan: Blueprint, sample: Mapping[str, Any]) -> None:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    outputs = session.run(None, {port.name: sample[port.key].astype(port.dtype) for port in inputs})
    ours, actions = sample["actions"].astype(float), plan.actions
    gaps = np.abs(np.concatenate([each.reshape(len(ours), -1) for each in outputs], axis=1) - ours)
    is_integer = np.array(actions.is_integer)
    wrong = ~(gaps <= np.where(is_integer, 0, _ROUNDING * np.array(actions.half) + 1e-6 * np.abs(ours)))
    if wrong[:, ~is_integer].any() or wrong[:, is_integer].sum() > _FLIPPED * is_integer.sum() * len(ours):
        problem = f"its actions differ from the policy's, by up to {gaps.max():.3g}"
        raise InputError("onnx-differs", f"There is no policy.onnx: in float32 {problem}.")


def _onnx_type(dtype: str) -> TensorProto.DataType:
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


def _ints(values: Any) -> np.ndarray:
    return np.array(values, np.int64)


def _floats(values: Any) -> np.ndarray:
    with np.errstate(over="ignore"):
        return np.array(values, np.float32)
