"""One member of a population, as a `Trainer`."""

from pathlib import Path

import numpy as np
import torch

from ...data.policy import NumpyPolicy
from ...task.settings import TrainSettings
from ..protocol import require_same_layout
from .moments import CLIP
from .ppo import Population


class Member:
    """Advancing one member advances them all, and the others then find their work done."""

    def __init__(self, population: Population, index: int) -> None:
        self._all, self._index = population, index

    def advance(self, iteration: int) -> None:
        self._all.advance(iteration)
        if fault := self._all.payroll.faults.get(self._index):
            raise fault

    def network(self) -> NumpyPolicy:
        policies, seen = self._all.policies, self._all.seen

        def own(tensor: torch.Tensor) -> np.ndarray:
            return tensor[self._index].detach().cpu().numpy().astype(float)

        return NumpyPolicy(
            weights=[own(weight) for weight, _ in policies.actor],
            biases=[own(bias)[0] for _, bias in policies.actor],
            activation="tanh",
            head="categorical" if policies.choices else "gaussian",
            obs_mean=own(seen.mean)[0],
            obs_std=own(seen.std)[0],
            obs_clip=CLIP,
            log_std=own(policies.log_std)[0],
            reach=getattr(self._all.space, "high", np.zeros(0)).astype(float),
            choices=np.array(policies.choices, int),
        )

    def imitate(self, network: NumpyPolicy) -> None:
        require_same_layout(network, self.network())
        policies, seen = self._all.policies, self._all.seen
        weights, biases = zip(*policies.actor, strict=True)
        # As for SB3: some of the noise comes back, and the inputs' scale counts as a usual training's worth.
        taken = [
            *zip(weights, network.weights, strict=True),
            *zip(biases, network.biases, strict=True),
            (policies.log_std, (network.log_std + self._all.plan.log_std) / 2),
            (seen.mean, network.obs_mean),
            (seen.var, network.obs_std**2),
            (seen.count, np.array(TrainSettings.steps)),
        ]
        for tensor, array in taken:
            tensor.detach()[self._index].copy_(torch.as_tensor(array))

    def save(self, path: Path) -> None:
        # Copied, or the file would hold the whole population that each view is of.
        tensors = {name: tensor.to("cpu", copy=True) for name, tensor in self._tensors().items()}
        torch.save({"done": self._all.done, "updates": self._all.policies.updates, "tensors": tensors}, path)

    def load(self, path: Path) -> None:
        state = torch.load(path, map_location="cpu", weights_only=True)
        self._all.done, self._all.policies.updates = state["done"], state["updates"]
        for name, tensor in self._tensors().items():
            tensor.copy_(state["tensors"][name])

    def _tensors(self) -> dict[str, torch.Tensor]:
        policies, normalisers = self._all.policies, {"obs": self._all.seen, "returns": self._all.earned}
        return {
            "weights": policies.flat[self._index],
            "adam": policies.moments[:, self._index],
            **{
                f"{name}.{part}": getattr(moments, part)[self._index]
                for name, moments in normalisers.items()
                for part in ("mean", "var", "count")
            },
        }
