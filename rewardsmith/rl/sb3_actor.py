"""The actor of a trained Stable-Baselines3 model as a `NumpyPolicy`, where it has that form."""

import copy
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from sb3_contrib.common.torch_layers import BatchRenorm
from torch import nn

from ..data.policy import NumpyPolicy
from ..envs.task_env import TaskEnv

_ACTIVATIONS = {nn.Tanh: "tanh", nn.ReLU: "relu"}
# Once training is over, any run of these is one linear layer.
_AFFINE = (nn.Linear, BatchRenorm)


def to_numpy_policy(model: Any, task_env: TaskEnv, own_actions: bool) -> NumpyPolicy | None:
    """`own_actions` says that the model gives the env's own, and not those of `actions.policy_space`."""
    policy, actions = model.policy, task_env.actions
    sampled = task_env.task.train.sample_actions
    if task_env.images or hasattr(policy, "lstm_actor") or (sampled and model.use_sde):
        return None
    modules = list(_leaves(copy.deepcopy(nn.Sequential(*_actor(policy))).cpu().double().eval()))
    modules = modules[:-1] if type(modules[-1]) is nn.Tanh else modules
    kinds = {type(module) for module in modules if not isinstance(module, _AFFINE)}
    if len(kinds) > 1 or kinds - _ACTIVATIONS.keys():
        return None
    mean, std, clip = _normalization(model, task_env)
    weights, biases = _linear_layers(modules, len(mean))
    if quantiles := getattr(policy, "n_quantiles", 0):
        weights[-1] = weights[-1].reshape(len(weights[-1]), quantiles, -1).mean(1)
        biases[-1] = biases[-1].reshape(quantiles, -1).mean(0)
    if len(biases[-1]) != actions.outputs:
        return None
    head = "categorical" if actions.discrete else "squashed" if policy.squash_output else "gaussian"
    log_std = policy.log_std.numpy(force=True) if hasattr(policy, "log_std") and not model.use_sde else np.zeros(0)
    if head == "gaussian":
        middle, half = ((actions.high + actions.low) / 2, (actions.high - actions.low) / 2) if own_actions else (0, 1)
        weights[-1], biases[-1] = weights[-1] / half, (biases[-1] - middle) / half
        log_std = (log_std if len(log_std) else np.zeros(actions.outputs)) - np.log(half)
    return NumpyPolicy(
        weights,
        biases,
        activation=_ACTIVATIONS[kinds.pop()] if kinds else "relu",
        head=head,
        obs_mean=mean,
        obs_std=std,
        obs_clip=clip,
        log_std=log_std.astype(float),
        action_high=np.array(getattr(actions.policy_space, "high", []), float),
        choices=np.array(actions.choices, int),
    )


def _actor(policy: Any) -> list[nn.Module]:
    """From the features to the logits, the values of the actions or the mean action."""
    if hasattr(policy, "mlp_extractor"):
        return [policy.mlp_extractor.policy_net, policy.action_net]
    if hasattr(policy, "actor"):
        return [getattr(policy.actor, "latent_pi", nn.Sequential()), policy.actor.mu]
    if hasattr(policy, "quantile_net"):
        return [policy.quantile_net.quantile_net]
    return [policy.q_net.q_net if hasattr(policy, "q_net") else policy.action_net]


def _leaves(module: nn.Module) -> Iterator[nn.Module]:
    if isinstance(module, nn.Sequential):
        for part in module:
            yield from _leaves(part)
    else:
        yield module


def _linear_layers(modules: list[nn.Module], inputs: int) -> tuple[list[np.ndarray], list[np.ndarray]]:
    """The weight and bias of what lies between the activations."""
    runs: list[list[nn.Module]] = [[]]
    for module in modules:
        runs = [*runs[:-1], [*runs[-1], module]] if isinstance(module, _AFFINE) else [*runs, []]
    weights, biases = [], []
    for run in runs:
        basis = torch.cat([torch.zeros(1, inputs), torch.eye(inputs)]).double()
        outputs = nn.Sequential(*run)(basis).numpy(force=True)
        weights.append(outputs[1:] - outputs[0])
        biases.append(outputs[0])
        inputs = outputs.shape[1]
    return weights, biases


def _normalization(model: Any, task_env: TaskEnv) -> tuple[np.ndarray, np.ndarray, float]:
    """The mean, deviation and clip that make the network's input from `task_env.obs`."""
    normalizer, space = model.get_vec_normalize_env(), model.observation_space
    statistics = normalizer.obs_rms if normalizer and normalizer.norm_obs else None
    parts = [(space, statistics)]
    if isinstance(space, spaces.Dict):
        parts = [(part, (statistics or {}).get(key)) for key, part in space.items()]
    mean = np.concatenate([np.ravel(rms.mean) if rms else np.zeros(spaces.flatdim(part)) for part, rms in parts])
    std = np.concatenate(
        [np.sqrt(rms.var + normalizer.epsilon).ravel() if rms else np.ones(spaces.flatdim(part)) for part, rms in parts]
    )
    # With `observe`, the model's observations were scaled already.
    for index, offset, scale in () if task_env.task.train.observe else task_env.task.probed.obs_scaling:
        mean[int(index)], std[int(index)] = (mean[int(index)] - offset) / scale, std[int(index)] / scale
    return mean, std, normalizer.clip_obs if statistics else float(np.finfo(np.float32).max)
