"""Fitting a reward net's parameters to demonstrations, or to an occupancy vector."""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from scipy import optimize

from mtirl_algos.tabular import Features, LowRankNormal, Objective, occupancy, soft_policy
from mtirl_algos.tabular.inference.hierarchy import Hierarchy
from mtirl_algos.tabular.inference.mode import find_mode
from mtirl_algos.tabular.likelihood import occupancy_statistics
from mtirl_algos.trainers.mce.net_table import NetTable, get_parameters, set_parameters, trainable
from mtirl_envs.arrays import FloatArray
from mtirl_envs.errors import InputError
from mtirl_envs.mdp import TabularMDP

_PLATEAU_STEPS, _MAX_NEWTON_SIZE = 12, 32
# A reward that moves this far in those steps, for next to no gain, is running away.
_RUNAWAY = 3.0
# Feature matching: a round's iterations, the first penalty, and the rounds in a row that may gain nothing.
_ROUND_STEPS, _FIRST_PROXIMAL, _PATIENCE = 30, 0.1, 4


def visitations(mdp: TabularMDP, policy: FloatArray) -> FloatArray:
    """imitation's occupancy: discounted visits to the H + 1 states of an episode, of which only H pay."""
    return mdp.start + mdp.discount * (occupancy(mdp, policy).ravel() @ mdp.transitions)


def _episode_mass(mdp: TabularMDP) -> float:
    return (mdp.discount ** np.arange(mdp.horizon + 1)).sum() if mdp.horizon else 1 / max(1 - mdp.discount, 1e-300)


def checked_occupancy(visits: np.ndarray, mdp: TabularMDP) -> FloatArray:
    if visits.shape != (mdp.n_states,) or not (visits >= -1e-9).all():
        raise InputError(
            f"An occupancy is {mdp.n_states} numbers, none negative or NaN. This has shape {visits.shape}."
        )
    if not mdp.terminal.any() and abs(visits.sum() / (mass := _episode_mass(mdp)) - 1) > 1e-3:
        found = f"The occupancy sums to {visits.sum():.6g}"
        raise InputError(f"{found}, but this horizon and discount give {mass:.6g}. Count H + 1 states an episode.")
    return visits.astype(float)


def timeless_visits(columns: dict[str, np.ndarray], mdp: TabularMDP, first_state: int) -> tuple[FloatArray, float]:
    """Turn transitions in no order into an occupancy and a number of episodes."""
    if mdp.discount != 1 or mdp.terminal.any():
        raise InputError(
            "Shuffled transitions have no steps, so they allow no discount and no early end. Give episodes."
        )
    states = columns["obs"]
    if "dones" in columns and "next_obs" in columns:
        states = np.concatenate([states, columns["next_obs"][columns["dones"] != 0]])
    if states.ndim != 1 or not (known := np.isin(states - first_state, range(mdp.n_states))).all():
        found = f"state {states[~known][0]}" if states.ndim == 1 else f"shape {states.shape}"
        raise InputError(f"The transitions have {found}. Expected {mdp.n_states} states from {first_state} up.")
    n_episodes = len(states) / _episode_mass(mdp)
    return np.bincount(states.astype(int) - first_state, minlength=mdp.n_states) / n_episodes, n_episodes


def occupancy_objective(features: Features, reward: FloatArray, visits: FloatArray, n_episodes: float) -> Objective:
    """An objective whose gradient at `reward` is `visits` less the policy's own `visitations`.

    That difference is no objective's gradient, because the last of the H + 1 states is not paid. So this matches
    features with a horizon of H + 1, against a target that is shifted by the gap between the two at `reward`.
    """
    mdp = features.mdp
    longer = TabularMDP(mdp.transitions, mdp.start, mdp.horizon and mdp.horizon + 1, mdp.discount)
    moves = occupancy(longer, soft_policy(longer, reward))
    paid = moves.sum(axis=1) + mdp.discount * mdp.terminal * (moves.ravel() @ mdp.transitions)
    gap = paid - visitations(mdp, soft_policy(mdp, reward))
    return Objective([occupancy_statistics(Features(longer, features.matrix), visits + gap, n_episodes)])


class _Plateau:
    """Notices that the likelihood has stopped repaying the steps.

    Without a prior the optimum is often at infinity, and chasing it only inflates the rewards. So this applies the
    tolerance on the slope to the whole of the recent path.
    """

    def __init__(self, tolerance: float, n_episodes: float) -> None:
        # At the default tolerance, a runaway that gains less than one nat in all is never worth following.
        self._tolerance, self._least_distance = tolerance, 1000 / n_episodes
        self._path: deque[tuple[float, FloatArray]] = deque(maxlen=_PLATEAU_STEPS)

    def reached(self, loss: float, table: FloatArray) -> bool:
        if self._path and loss >= self._path[-1][0]:
            return False
        self._path.append((loss, table))
        earlier, start = self._path[0]
        moved = np.abs(table - start - np.median(table - start))
        distance = max(moved.sum(), self._least_distance) if moved.max() > _RUNAWAY else 1
        return len(self._path) == _PLATEAU_STEPS and earlier - loss <= self._tolerance * distance


@dataclass(frozen=True, eq=False)
class NetFit:
    """The loss per episode, −f(θ) + ½ strength ‖θ − centre‖², and ways to minimise it.

    Args:
        objective: gives f over some features, near a reward table.
        log: is given, for each iterate, a function that returns imitation's statistics of it.
    """

    net: NetTable
    objective: Callable[[Features, FloatArray], Objective]
    n_episodes: float
    centre: FloatArray
    strength: float
    linf_eps: float
    grad_l2_eps: float
    log: Callable[[Callable[[], dict[str, float]]], None]

    def _loss(
        self, parameters: FloatArray, objective: Callable[..., Any] | None = None
    ) -> tuple[float, FloatArray, bool]:
        """The loss, its gradient, and whether a tolerance is met."""
        table, offset = self.net.table(parameters), parameters - self.centre
        values, slopes = (objective or self.objective(self.net.features, table))(table[None])
        gradient = (self.strength * offset - self.net.pull(slopes[0])) / self.n_episodes
        matched = not self.strength and np.abs(slopes).max() <= self.linf_eps * self.n_episodes
        loss = (self.strength * offset @ offset / 2 - values[0]) / self.n_episodes
        return loss, gradient, bool(matched or np.linalg.norm(gradient) <= self.grad_l2_eps)

    def descend(self, net: torch.nn.Module, optimizer: torch.optim.Optimizer, max_iter: int) -> bool:
        """Step a torch optimiser on `net`. Returns whether a tolerance was met."""

        def closure() -> Any:
            loss, gradient, last[0] = self._loss(parameters := get_parameters(net))
            set_parameters(trainable(net), gradient * (not last[0]), gradient=True)
            self._log(parameters, gradient)
            return torch.tensor(loss)

        last = [False]
        for _ in range(max_iter):
            optimizer.step(closure)
            if last[0]:
                break
        return last[0]

    def solve(self, parameters: FloatArray, max_iter: int, matching: bool) -> tuple[FloatArray, bool]:
        """Run L-BFGS. Returns the parameters, and whether a tolerance was met."""
        if matching:
            parameters = self._match(parameters, max_iter)
        elif linear := self.net.linear_features():
            parameters = self._through_engine(linear, parameters, max_iter)
        else:
            parameters = self._through_torch(parameters, 0, max_iter)[0]
        return parameters, self._loss(parameters)[2]

    def _match(self, parameters: FloatArray, max_iter: int) -> FloatArray:
        """Feature matching often has no finite optimum, so it goes in short rounds, each with a proximal penalty.

        The penalty fades, except that a round which diverges is undone, and taken again with a greater one.
        """
        proximal, failures, least = _FIRST_PROXIMAL, 0, np.inf
        while max_iter > 0 and failures < _PATIENCE and not self._loss(parameters)[2]:
            found, taken = self._through_torch(parameters, proximal, min(_ROUND_STEPS, max_iter))
            max_iter -= max(taken, 1)
            if self.strength:
                # A prior may rightly worsen the match, so the step must gain under the objective that holds after it.
                after = self.objective(self.net.features, self.net.table(found))
                gain = self._loss(parameters, after)[0] - self._loss(found, after)[0]
                keep, progress = gain > 0, gain > self.grad_l2_eps**2
            else:
                gap = self._mismatch(found)
                keep, progress, least = gap < 1.2 * least, gap < 0.97 * least, min(gap, least)
            parameters, proximal = (found, proximal * 0.3) if keep else (parameters, proximal * 5)
            failures = 0 if progress else failures + 1
        if max_iter > 0 and len(parameters) <= _MAX_NEWTON_SIZE and not self._loss(parameters)[2]:
            # The mismatch is no objective's gradient, so rounds can stall short of a root that Gauss-Newton finds.
            root = optimize.least_squares(lambda x: self._loss(x)[1], parameters, max_nfev=_ROUND_STEPS).x
            return root if self._loss(root)[2] else parameters
        return parameters

    def _mismatch(self, parameters: FloatArray, order: float = 2) -> float:
        table = self.net.table(parameters)
        return float(np.linalg.norm(self.objective(self.net.features, table)(table[None])[1][0], order))

    def _log(self, parameters: FloatArray, gradient: FloatArray) -> None:
        self.log(
            lambda: {
                "linf_delta": self._mismatch(parameters, np.inf) / self.n_episodes,
                "weight_norm": float(np.linalg.norm(parameters)),
                "grad_norm": float(np.linalg.norm(gradient)),
            }
        )

    def _through_engine(self, features: Features, start: FloatArray, max_iter: int) -> FloatArray:
        strength, centre = self.strength, self.centre
        objective = self.objective(features, features.reward(start))
        prior = LowRankNormal.of_strength(strength, objective.scales, centre)
        hierarchy, plateau = Hierarchy(objective, prior), _Plateau(self.linf_eps, self.n_episodes)

        def good_enough(point: FloatArray, value: float, slope: FloatArray) -> bool:
            gradient, parameters = prior.color(slope[1], -1) / self.n_episodes, hierarchy.weights(point)[0]
            self._log(parameters, gradient)
            if not strength and plateau.reached(-value / self.n_episodes, features.reward(parameters)):
                return True
            nearly = not strength and np.abs(gradient / objective.scales).max() <= self.linf_eps
            return float(np.linalg.norm(gradient)) <= self.grad_l2_eps / 2 or (nearly and self._loss(parameters)[2])

        return find_mode(hierarchy, hierarchy.point(centre, start[None]), None, 0, max_iter, good_enough).weights[0]

    def _through_torch(self, start: FloatArray, proximal: float, max_iter: int) -> tuple[FloatArray, int]:
        """`proximal` weighs the squared change in the rewards. Penalising the parameters would stall a deep net."""
        anchor = self.net.table(start)
        objective, plateau = self.objective(self.net.features, anchor), _Plateau(self.linf_eps, self.n_episodes)

        def held(tables: FloatArray) -> tuple[FloatArray, FloatArray]:
            (values, slopes), pull = objective(tables), proximal * self.n_episodes * (tables - anchor)
            return values - np.vdot(pull, tables - anchor) / 2, slopes - pull

        def loss(parameters: FloatArray) -> tuple[float, FloatArray]:
            value, gradient, arrived = self._loss(parameters, held)
            self._log(parameters, gradient)
            arrived = arrived or (not (self.strength or proximal) and plateau.reached(value, self.net.last_table))
            # A zero gradient is how L-BFGS-B is told that it has arrived.
            return value, gradient * (not arrived)

        options = {"maxiter": max_iter, "gtol": 0, "ftol": 1e-15, "maxcor": 30}
        result = optimize.minimize(loss, start, jac=True, method="L-BFGS-B", options=options)
        return result.x, result.nit
