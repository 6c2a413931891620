"""Adam on all of a network's weights as one vector. Torch's spends longer on its lists of tensors than on the sums."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch as th


class FlatAdam:
    """Adam (Kingma and Ba 2015) on a copy of `parts`, with the settings in a torch optimiser's `group`.

    Attributes:
        vector: the copy, as one torch parameter.
        arrays: views of it, in the shapes of `parts`.
    """

    def __init__(self, parts: Sequence[th.Tensor], group: dict[str, Any]) -> None:
        self.parts, self.param_groups = parts, [group]
        self._values = _join(parts)
        self.vector, self.arrays = th.nn.Parameter(th.from_numpy(self._values)), self._split(self._values)
        self._mean, self._square, self._steps = np.zeros_like(self._values), np.zeros_like(self._values), 0

    def _split(self, vector: np.ndarray) -> list[np.ndarray]:
        pieces = np.split(vector, np.cumsum([part.numel() for part in self.parts[:-1]]))
        return [piece.reshape(part.shape) for piece, part in zip(pieces, self.parts, strict=True)]

    def zero_grad(self) -> None:
        self.vector.grad = None

    def step(self) -> None:
        self.descend(self.vector.grad.numpy())  # type: ignore[union-attr]

    def descend(self, gradient: np.ndarray) -> None:
        group, self._steps = self.param_groups[0], self._steps + 1
        first, second = map(float, group["betas"])
        self._mean += (1 - first) * (gradient - self._mean)
        self._square += (1 - second) * (gradient * gradient - self._square)
        spread = np.sqrt(self._square / (1 - second**self._steps)) + group["eps"]
        self._values -= float(group["lr"]) / (1 - first**self._steps) * self._mean / spread

    def write_weights(self) -> None:
        for part, array in zip(self.parts, self.arrays, strict=True):
            part.detach().copy_(th.from_numpy(array))

    def read_moments(self, optimizer: th.optim.Adam) -> None:
        states: list[Any] = [optimizer.state.get(part) for part in self.parts]
        if all(states):
            self._steps = int(states[0]["step"])
            self._mean, self._square = (_join([state[name] for state in states]) for name in ("exp_avg", "exp_avg_sq"))

    def write_moments(self, optimizer: th.optim.Adam) -> None:
        for part, mean, square in zip(self.parts, self._split(self._mean), self._split(self._square), strict=True):
            state = {"step": np.array(self._steps, np.float32), "exp_avg": mean, "exp_avg_sq": square}
            optimizer.state[part] = {name: th.from_numpy(value) for name, value in state.items()}


def _join(tensors: Sequence[th.Tensor]) -> np.ndarray:
    return np.concatenate([tensor.detach().numpy() for tensor in tensors], axis=None)
