"""Episodes that each end at a goal of their own, under one reward.

Deterministic, undiscounted moves share a factorisation between goals. Otherwise each goal has its own MDP.
"""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from mtirl_algos.tabular._solvers.network import InfiniteValues, Network, Plan
from mtirl_algos.tabular._solvers.planners import Dynamics, Planner
from mtirl_algos.tabular.episodes import Panel, grouped, places_by_label
from mtirl_algos.tabular.features import Features
from mtirl_algos.tabular.likelihood import SufficientStatistics, gather_evidence
from mtirl_algos.tabular.routes import RouteStatistics, routes_of
from mtirl_envs.arrays import FloatArray, IntArray
from mtirl_envs.errors import InputError

MAX_GOAL_ENTRIES = 50_000_000


class Policies(NamedTuple):
    """Policies and values side by side, in the layout of a `Planner`'s."""

    dynamics: Dynamics
    policy: FloatArray
    values: FloatArray


def infinite_values() -> InputError:
    return InputError(
        "Under these weights, going round some cycle for ever is worth more than reaching the goal, so the values are "
        "infinite. Make moves cost more, or give a discount below 1."
    )


def gather_statistics(features: Features, episodes: Panel, objective: str) -> list[SufficientStatistics]:
    """As `gather_evidence`, with or without goals. Only tasks that have an episode get a row."""
    if episodes.goal is not None and not features.is_network:
        goals, number = _distinct_goals(features, episodes.goal)
        parts = [(features.toward(goal), own) for goal, (_, own) in zip(goals, episodes.groups(number), strict=True)]
    else:
        parts = [(features, episodes)]
    found = []
    for own, shown in parts:
        tasks, rows = np.unique(shown.task, return_inverse=True)
        gather = RouteStatistics.gather if own.is_network else gather_evidence
        found.append(replace(gather(own, replace(shown, task=rows), objective), task=tasks))
    return found


def _distinct_goals(features: Features, goal: IntArray) -> tuple[list[int], IntArray]:
    goals, number = np.unique(goal, return_inverse=True)
    if (size := len(goals) * features.mdp.transitions.nnz) > MAX_GOAL_ENTRIES:
        raise InputError(
            f"{len(goals):,} goals × {features.mdp.transitions.nnz:,} transitions is {size:,}, and the limit is "
            f"{MAX_GOAL_ENTRIES:,}. Goals share their planning only where moves are deterministic, and there is no "
            "discount, horizon or history."
        )
    return goals.tolist(), number


def plans_toward(
    features: Features, weights: FloatArray, owner: IntArray, goal: IntArray | None, state: IntArray
) -> Iterator[tuple[IntArray, IntArray, Planner | Policies]]:
    """`Features.plans_for`, toward each place's `goal` from its `state`. Those with infinite values are left out."""
    if goal is None:
        yield from features.plans_for(weights, owner, keep=True)
    elif features.is_network:
        for task, own in places_by_label(owner):
            own = own[np.argsort(goal[own], kind="stable")]
            with suppress(InfiniteValues):
                for plan in routes_of(features, weights[task]).map(lambda plan: plan, goal[own], state[own]):
                    yield own[plan.cells], plan.lane, _policies(features, plan)
    else:
        goals, number = _distinct_goals(features, goal)
        for one, own in zip(goals, grouped(number, len(goals)), strict=True):
            for rows, lane, planner in features.toward(one).plans_for(weights, owner[own], keep=True):
                if (finite := ~planner.infinite[lane]).any():
                    yield own[rows[finite]], lane[finite], planner


def _policies(features: Features, plan: Plan) -> Policies:
    mdp, network, dynamics = features.mdp, Network.of(features.mdp), Dynamics.of(features.mdp)
    policy, values = np.zeros((dynamics.pairs.size, len(plan.goals))), np.zeros(plan.z.shape)
    chances = plan.z[network.target]
    chances *= plan.gains[:, None]
    chances /= np.maximum(plan.z, 1e-300)[network.origin]
    policy[dynamics.rows(*np.divmod(network.pairs, mdp.n_actions))] = chances
    values[plan.state, plan.lane] = plan.values(plan.state, plan.lane)
    return Policies(dynamics, policy.reshape(1, dynamics.n_slots, -1), values[network.rank].reshape(1, -1))
