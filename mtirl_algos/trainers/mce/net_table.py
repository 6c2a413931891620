"""Any imitation `RewardNet`, seen as a function from its parameters to a reward table."""

import copy
from functools import cached_property
from typing import Any

import numpy as np
import torch
from imitation.rewards.reward_nets import RewardNet
from scipy import sparse
from torch.nn.functional import one_hot
from torch.nn.utils import parameters_to_vector

from mtirl_algos.tabular import Features
from mtirl_envs.arrays import FloatArray
from mtirl_envs.errors import InputError
from mtirl_envs.mdp import TabularMDP

_BATCH_ENTRIES = 4_000_000


def trainable(net: torch.nn.Module) -> list[torch.nn.Parameter]:
    return [parameter for parameter in net.parameters() if parameter.requires_grad]


def get_parameters(net: torch.nn.Module) -> FloatArray:
    return parameters_to_vector(trainable(net)).detach().cpu().double().numpy()


def set_parameters(parameters: list[torch.nn.Parameter], values: FloatArray, gradient: bool = False) -> None:
    for parameter, part in zip(parameters, torch.tensor(values).split([p.numel() for p in parameters]), strict=True):
        if gradient:
            parameter.grad = part.view_as(parameter).to(parameter)
        else:
            parameter.data.copy_(part.view_as(parameter))


def _rewards(net: RewardNet, inputs: list[torch.Tensor]) -> torch.Tensor:
    return net(*inputs, *[None] * (4 - len(inputs))).reshape(-1)


class NetTable:
    """A private copy of `net`, in double precision because a line search needs it.

    The net is asked about states if they are all that it reads, else about state-action pairs, and else about every
    transition, whose rewards are then averaged. `features` names the entries of the table.

    Args:
        observations: shape (S, ...), or None for one-hot states.
    """

    def __init__(self, net: RewardNet, mdp: TabularMDP, observations: np.ndarray | None) -> None:
        if not trainable(net):
            raise InputError("The reward net has no trainable parameters.")
        self._mdp, self._observations = mdp, observations
        moves = mdp.transitions.tocoo()
        pairs, which = np.unique(moves.row, return_inverse=True)
        candidates = [
            ((np.arange(mdp.n_states),), sparse.eye_array(mdp.n_states, format="csr")),
            (np.divmod(pairs, mdp.n_actions), sparse.eye_array(len(pairs), format="csr")),
            (
                (*np.divmod(moves.row, mdp.n_actions), moves.col),
                sparse.csr_array((moves.data, (which, range(moves.nnz)))),
            ),
        ]
        self._net = copy.deepcopy(net).double().eval()
        self._parameters = trainable(self._net)
        for self._questions, self._average in candidates:
            try:
                self._ask(self._net, slice(2))
                break
            except (AssertionError, AttributeError, TypeError, RuntimeError) as error:
                failure = error
        else:
            raise InputError(f"The reward net cannot read this environment's observations: {failure}") from failure
        self._spread = self._average.T
        self.features = Features(mdp, "state" if len(self._questions) == 1 else "state-action")
        size = max(_BATCH_ENTRIES // (mdp.n_states if observations is None else observations[0].size), 2)
        self._batches = [slice(start, start + size) for start in range(0, len(self._questions[0]), size)]
        if list(net.buffers()):
            # A normalisation layer learns its statistics here, and then stays fixed so that the objective does.
            was_training = net.training
            for batch in self._batches:
                self._ask(net.train(), batch)
            self._net.load_state_dict(net.train(was_training).state_dict())

    def _ask(self, net: RewardNet, batch: slice) -> torch.Tensor:
        return _rewards(net, self._inputs(batch, trainable(net)[0]))

    @cached_property
    def _kept_inputs(self) -> list[torch.Tensor] | None:
        """Those of the only batch, unless the net changes them in place."""
        if len(self._batches) > 1:
            return None
        used, unused = (self._inputs(self._batches[0], self._parameters[0]) for _ in range(2))
        with torch.no_grad():
            _rewards(self._net, used)
        return unused if all(map(torch.equal, used, unused, strict=True)) else None

    def _inputs(self, batch: slice, like: torch.Tensor) -> list[torch.Tensor]:
        def observe(states: Any) -> torch.Tensor:
            if self._observations is None:
                return one_hot(torch.as_tensor(states).long(), self._mdp.n_states)
            return torch.as_tensor(self._observations[states])

        state, *rest = (column[batch] for column in self._questions)
        inputs = [observe(state)]
        if rest:
            inputs.append(one_hot(torch.as_tensor(rest[0]).long(), self._mdp.n_actions))
        if rest[1:]:
            inputs += [observe(rest[1]), torch.as_tensor(self._mdp.terminal[rest[1]])]
        return [tensor.to(like) for tensor in inputs]

    def table(self, parameters: FloatArray) -> FloatArray:
        set_parameters(self._parameters, parameters)
        # The graph of a single batch is kept for `pull`. Those of many would be as large as dense observations.
        with torch.set_grad_enabled(len(self._batches) == 1):
            if self._kept_inputs:
                self._rewards = _rewards(self._net, self._kept_inputs)
            else:
                self._rewards = torch.cat([self._ask(self._net, batch) for batch in self._batches])
        self.last_table: FloatArray = self._average @ self._rewards.detach().cpu().numpy()
        return self.last_table

    def pull(self, gradient: FloatArray) -> FloatArray:
        """Carry a gradient in the last `table` back to the parameters."""
        weights, parameters = torch.as_tensor(self._spread @ gradient), self._parameters
        total = np.zeros(sum(parameter.numel() for parameter in parameters))
        for batch in self._batches:
            rewards = self._rewards if self._rewards.requires_grad else self._ask(self._net, batch)
            # Of a scalar, since a gradient with given weights makes torch import SymPy.
            parts = torch.autograd.grad(rewards @ weights[batch].to(rewards), parameters, materialize_grads=True)
            total += torch.cat([part.reshape(-1) for part in parts]).cpu().numpy()
        return total

    def linear_features(self) -> Features | None:
        """If the net is one linear layer on fixed inputs, those inputs. Fitting it then needs no torch."""
        layers = [layer for layer in self._net.modules() if isinstance(layer, torch.nn.Linear)]
        if len(layers) != 1 or list(map(id, layers[0].parameters())) != list(map(id, trainable(self._net))):
            return None
        inputs: list[Any] = []

        def record(layer: Any, given: tuple[torch.Tensor]) -> None:
            inputs.append(sparse.csr_array(given[0].detach().reshape(-1, layer.in_features).cpu().numpy()))

        probe = 100 * np.random.default_rng(0).standard_normal(len(get_parameters(self._net)))
        with layers[0].register_forward_pre_hook(record):
            expected = self.table(probe)
        matrix = sparse.vstack(inputs, "csr")
        if layers[0].bias is not None:
            matrix = sparse.hstack([matrix, np.ones((matrix.shape[0], 1))], "csr")
        if matrix.shape != (self._average.shape[1], len(probe)):
            return None
        matrix = self._average @ matrix
        if not (np.allclose(matrix @ probe, expected) and np.allclose(matrix @ -probe, self.table(-probe))):
            return None
        matrix = self.features.matrix @ matrix
        return Features(self._mdp, matrix.toarray() if np.prod(matrix.shape) < max(4 * matrix.nnz, 20_000) else matrix)
