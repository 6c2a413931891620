"""Our reward networks and imitation's basic ones on the CPU, run as arrays. It computes what `Scorer` does."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch as th
from imitation.rewards.reward_nets import BasicPotentialMLP, BasicRewardNet, BasicShapedRewardNet, ShapedRewardNet
from imitation.util.networks import EMANorm, RunningNorm, SqueezeLayer

from mtirl_algos.trainers.airl.dense import Dense, Unsupported, check_plain, columns, layers_of
from mtirl_algos.trainers.airl.experience import Steps
from mtirl_algos.trainers.airl.reward_nets import AbsorbingRewardNet, Mlp, MlpRewardNet
from mtirl_algos.trainers.airl.scorers import Scorer, Scores, StepLogits

_STATE, _ACTION, _NEXT_STATE, _DONE = range(4)


def scorer_for(net: AbsorbingRewardNet) -> Scorer:
    try:
        return ArrayScorer(net)
    except Unsupported:
        return Scorer(net)


class _Network:
    """A ReLU network with one output, on standardised inputs."""

    def __init__(self, module: Any) -> None:
        self.norm: Any = None
        if type(module) is Mlp:
            layers = [*layers_of(module.trunk), module.head]
            scales = [scale.arrays() for scale in (module.state_scale, module.action_scale) if scale is not None]
            self.shift: Any = [np.concatenate(parts) for parts in zip(*scales, strict=True)]
        else:
            layers = [layer for layer in layers_of(module) if type(layer) not in (th.nn.Flatten, SqueezeLayer)]
            if type(layers[0]) in (RunningNorm, EMANorm):
                self.norm = layers.pop(0)
            self.shift = 0, 1
        self.dense = Dense(layers)
        if self.dense.tanh or len(self.dense.layers) == 1:
            raise Unsupported

    def standardize(self, fields: Sequence[np.ndarray], learning: bool = False) -> tuple[np.ndarray, Any]:
        """The network's input, and what each of its rows was divided by."""
        raw, (center, radius), norm = np.concatenate(fields), self.shift, self.norm
        if norm is not None:
            if learning and norm.training:
                norm.update_stats(th.from_numpy(raw).T)
            center, radius = norm.running_mean.numpy()[:, None], np.sqrt(norm.running_var.numpy()[:, None] + norm.eps)
        return (raw - center) / radius, radius

    def __call__(self, fields: Sequence[np.ndarray]) -> np.ndarray:
        return self.dense(self.standardize(fields)[0])[0]


class _Term:
    """One network's part in a batch of logits, factor · y(x), and in their slopes.

    Around each x the network is linear, so δ_l = ∂y/∂(W_l x_l + b_l) is constant there. For a loss with the derivatives
    c by y and t by ∇_x y, the gradient of W_l is then δ_l u_lᵀ, where u_1 = c x + t goes forward through that linear
    map, with its biases times c. The last hidden layer's δ is its gates times the head's weights, and keeping those
    apart gives the head's gradient too. That is half the work of differentiating twice.
    """

    def __init__(self, network: _Network, fields: Sequence[np.ndarray], reads: Sequence[int], factor: Any) -> None:
        self.x, self.radius = network.standardize([fields[index] for index in reads], learning=True)
        self.dense, self.factor = network.dense, factor
        _, *self.hidden, y = self.dense.activations(self.x)
        self.values = factor * y[0]
        self.head = self.dense.layers[-1][0].T
        self.matrices = [matrix for matrix, _ in self.dense.layers[:-1]]
        self.matrices[-1] = self.matrices[-1] * self.head
        self.deltas = [(self.hidden.pop() > 0).astype(np.float32)]
        for matrix, h in zip(self.matrices[:0:-1], self.hidden[::-1], strict=True):
            self.deltas.insert(0, self.dense.gate(matrix.T.dot(self.deltas[0]), h))
        self.states, start = [], 0
        for index in reads:
            rows = slice(start, start := start + len(fields[index]))
            if index in (_STATE, _NEXT_STATE):
                self.states.append(rows)

    def slopes(self) -> np.ndarray:
        slopes = self.matrices[0].T.dot(self.deltas[0]) / self.radius
        return self.factor * sum(slopes[rows] for rows in self.states)

    def backward(self, by_value: np.ndarray, by_slope: np.ndarray | None = None) -> None:
        t = np.zeros_like(self.x)
        if by_slope is not None:
            for rows in self.states:
                t[rows] = by_slope
        c = self.factor * by_value
        u, gradients = c * self.x + self.factor * t / self.radius, []
        for (matrix, bias), delta, h in zip(self.dense.layers, self.deltas, self.hidden, strict=False):
            gradients += [delta.dot(u.T), delta.dot(c)]
            u = self.dense.gate(np.concatenate([matrix, bias], 1).dot(np.concatenate([u, c[None]])), h)
        (matrix, bias), gates = self.dense.layers[-2], self.deltas[-1]
        by_matrix, by_bias = gates.dot(u.T), gates.dot(c)
        by_head = ((matrix * by_matrix).sum(1) + bias[:, 0] * by_bias).reshape(1, -1)
        gradients += [self.head * by_matrix, self.head[:, 0] * by_bias, by_head, c.sum(keepdims=True)]
        for weight, gradient in zip(self.dense.weights, map(th.from_numpy, gradients), strict=True):
            weight.grad = gradient if weight.grad is None else weight.grad.add_(gradient)


class ArrayScorer(Scorer):
    """For f = g, or f = g + γ (1 − done) Φ(s') − Φ(s), where g and Φ are ReLU networks."""

    def __init__(self, net: AbsorbingRewardNet) -> None:
        check_plain(net)
        super().__init__(net)
        base: Any = net.step
        self.potential = None
        if type(base) in (ShapedRewardNet, BasicShapedRewardNet):
            if type(base.potential) not in (Mlp, BasicPotentialMLP):
                raise Unsupported
            self.potential = _Network(getattr(base.potential, "_potential_net", base.potential))
            self.discount, base = float(base.discount_factor), base.base
        if type(base) is MlpRewardNet:
            used = [True, base.mlp.action_scale is not None]
        elif type(base) is BasicRewardNet:
            used = [base.use_state, base.use_action, base.use_next_state, base.use_done]
        else:
            raise Unsupported
        self.reads = [index for index, flag in enumerate(used) if flag]
        self.base, self.ending = _Network(base.mlp), _Network(net.ending.mlp)

    def _states(self, obs: np.ndarray) -> np.ndarray:
        return columns(obs, self.net.observation_space, self.net.normalize_images)

    def _terms(self, steps: Steps) -> list[tuple[_Network, list[np.ndarray], list[int], Any]]:
        action = columns(steps.acts, self.net.action_space, self.net.normalize_images)
        done = steps.terminated.astype(np.float32)
        fields = [self._states(steps.obs), action, self._states(steps.next_obs), done[None]]
        terms: list[Any] = [(self.base, fields, self.reads, 1)]
        if self.potential is not None:
            terms.append((self.potential, fields, [_NEXT_STATE], self.discount * (1 - done)))
            terms.append((self.potential, fields, [_STATE], -1))
        return terms

    def rewards(self, steps: Steps) -> np.ndarray:
        terms = self._terms(steps)
        moving = sum(factor * network([fields[index] for index in reads]) for network, fields, reads, factor in terms)
        rows = np.flatnonzero(steps.terminated)
        resting = self.resting(steps.next_obs[rows]) if len(rows) else np.zeros(0, np.float32)
        return self.net.ending.fold(*map(th.from_numpy, (moving, rows, resting))).numpy()

    def resting(self, endings: np.ndarray) -> np.ndarray:
        return self.ending([self._states(endings)])

    def score(
        self, step_logits: StepLogits, steps: Steps, endings: np.ndarray, log_policy: np.ndarray, with_slopes: bool
    ) -> Scores:
        """`step_logits` must be AIRL's own, f − log π, which is computed here without it."""
        moving = [_Term(*term) for term in self._terms(steps)]
        resting = [_Term(self.ending, [self._states(endings)], [_STATE], 1)] if len(endings) else []
        logits = np.concatenate([sum(term.values for term in moving) - log_policy, *(term.values for term in resting)])
        parts = [(term, slice(len(log_policy))) for term in moving]
        parts += [(term, slice(len(log_policy), None)) for term in resting]
        slopes = None
        if with_slopes:
            slopes = np.zeros((len(self.radius), len(logits)), np.float32)
            for term, rows in parts:
                slopes[:, rows] += term.slopes()

        def backward(*derivatives: np.ndarray) -> None:
            for term, rows in parts:
                term.backward(*(by[..., rows] for by in derivatives))

        return Scores(logits, slopes, backward)
