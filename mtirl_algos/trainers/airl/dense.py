"""Multilayer perceptrons in NumPy, over the memory of their torch weights.

On networks this small, most of torch's time goes to dispatching calls and recording them. Arrays here are float32, with
a column for each sample, so that even two-number observations are processed in long rows.
"""

import copy
from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.preprocessing import preprocess_obs
from torch import nn

_BLOCK = 1024  # columns whose activations stay in the cache
_relu_backward = th.ops.aten.threshold_backward.grad_input


class Unsupported(Exception):
    """The network is one that only torch can run."""


@cache
def _methods(kind: type) -> frozenset[str]:
    return frozenset(name for name in dir(kind) if callable(getattr(kind, name, None)))


def check_plain(root: nn.Module) -> None:
    """Arrays would bypass hooks and replaced methods, and would train frozen weights."""
    for module in root.modules():
        kind: type = type(module)
        hooked = module._forward_hooks or module._forward_pre_hooks or module._backward_hooks
        if hooked or module._backward_pre_hooks or not _methods(kind).isdisjoint(vars(module)):
            raise Unsupported
        for weight in module._parameters.values():
            if weight is None or not (weight.is_cpu and weight.dtype == th.float32 and weight.requires_grad):
                raise Unsupported


def layers_of(stack: nn.Module) -> list[nn.Module]:
    if type(stack) is not nn.Sequential:
        raise Unsupported
    return list(stack)


def columns(values: np.ndarray, space: spaces.Space, normalize_images: bool = True) -> np.ndarray:
    """Observations or actions as a network reads them, with shape (features, samples)."""
    if not isinstance(space, spaces.Box) or values.ndim > 2:
        values = preprocess_obs(th.tensor(values), space, normalize_images).numpy()  # type: ignore[union-attr]
    return values.reshape(len(values), -1).T.astype(np.float32, order="C")


def _layers(arrays: Sequence[np.ndarray]) -> list[tuple[np.ndarray, np.ndarray]]:
    return [(matrix, bias[:, None]) for matrix, bias in zip(arrays[::2], arrays[1::2], strict=True)]


class Dense:
    """y = W_L σ(… σ(W_1 x + b_1) …) + b_L, where σ is ReLU or tanh.

    Attributes:
        weights: the torch parameters W_1, b_1, W_2, …, in the order of `gradients`.
    """

    def __init__(self, modules: Sequence[Any]) -> None:
        linear, kinds = modules[::2], {type(module) for module in modules[1::2]}
        if len(modules) % 2 == 0 or {type(module) for module in linear} != {nn.Linear}:
            raise Unsupported
        if kinds not in (set(), {nn.ReLU}, {nn.Tanh}):
            raise Unsupported
        self.tanh = nn.Tanh in kinds
        self.weights = [weight for module in linear for weight in (module.weight, module.bias)]
        self.layers = _layers([weight.detach().numpy() for weight in self.weights])

    def over(self, arrays: Sequence[np.ndarray]) -> "Dense":
        """The same network, with these arrays in place of `weights`."""
        other = copy.copy(self)
        other.layers = _layers(arrays)
        return other

    def __call__(self, x: np.ndarray) -> np.ndarray:
        if x.shape[1] <= _BLOCK:
            return self.activations(x)[-1]
        return np.hstack([self(x[:, start : start + _BLOCK]) for start in range(0, x.shape[1], _BLOCK)])

    def activations(self, x: np.ndarray) -> list[np.ndarray]:
        """x, each hidden layer's output, and y."""
        outputs = [x]
        for matrix, bias in self.layers:
            h = matrix.dot(outputs[-1])
            if len(outputs) == len(self.layers):
                h += bias
            elif self.tanh:
                np.tanh(np.add(h, bias, out=h), out=h)
            else:
                # Torch broadcasts faster than NumPy, though its tanh is ten times slower.
                th.from_numpy(h).add_(th.from_numpy(bias)).relu_()
            outputs.append(h)
        return outputs

    def gate(self, values: np.ndarray, h: np.ndarray) -> np.ndarray:
        """Multiply `values`, in place, by the slope of σ where it put out `h`."""
        if self.tanh:
            values *= 1 - h * h
        else:
            tensor = th.from_numpy(values)
            _relu_backward(tensor, th.from_numpy(h), 0, grad_input=tensor)
        return values

    def gradients(self, activations: Sequence[np.ndarray], delta: np.ndarray) -> list[np.ndarray]:
        """Backpropagate `delta` = ∂L/∂y to each layer's W and b."""
        ones, gradients = np.ones(delta.shape[1], np.float32), []
        for (matrix, _), x in zip(self.layers[::-1], activations[-2::-1], strict=True):
            gradients += [delta.dot(ones), delta.dot(x.T)]
            if x is not activations[0]:
                delta = self.gate(matrix.T.dot(delta), x)
        return gradients[::-1]
