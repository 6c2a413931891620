"""Input past a limit is refused by name, before the memory that it would take is asked for."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from mtirl_algos import fit
from mtirl_envs import InputError, TabularMDP


def ring(n_states):
    """Two actions, which step to either side."""
    following = (np.arange(n_states)[:, None] + [1, -1]).ravel() % n_states
    return TabularMDP(sparse.csr_array((np.ones(2 * n_states), following, np.arange(2 * n_states + 1))))


def walks(n_states, n_tasks, length):
    """One episode for each task."""
    rng = np.random.default_rng(0)
    action = rng.integers(2, size=(n_tasks, length))
    moves = 1 - 2 * action
    state = (rng.integers(n_states, size=(n_tasks, 1)) + moves.cumsum(axis=1) - moves) % n_states
    task, step = np.indices(action.shape).reshape(2, -1)
    return pd.DataFrame({"task": task, "episode": 0, "step": step, "state": state.ravel(), "action": action.ravel()})


def with_goals(table, n_states):
    return table.assign(goal=(table["state"] + n_states // 2) % n_states)


BY_STEP = pd.DataFrame({"state": [*range(500)] * 2, "step": [None] * 500 + [0] * 500, "food": np.arange(1000) % 3})
MANY_COVARIATES = pd.DataFrame(np.random.default_rng(0).normal(size=(100, 51))).add_prefix("x").assign(task=range(100))


@pytest.mark.parametrize(
    ("table", "n_states", "options", "message"),
    [
        (walks(4, 2, 5), 4, {"horizon": 100_001}, "limit for a fit is 100,000"),
        (walks(6000, 2, 5), 6000, {"horizon": 100_000}, "600,000,000 values, and the limit"),
        (walks(4, 2, 5), 4, {"history": 21}, "history.*20"),
        (walks(500, 2, 5), 500, {"horizon": 100_000, "features": BY_STEP}, "every history and step.*limit"),
        (walks(1000, 6000, 20), 1000, {"history": 5}, "6,000 tasks × .* limit"),
        (walks(4, 2, 5), 4, {"modes": 11}, "modes.*10"),
        (walks(4, 2001, 3), 4, {"modes": 10}, "at most 9 modes, not 10"),
        (walks(4, 200, 3), 4, {"clusters": 101}, "clusters.*100"),
        (with_goals(walks(9000, 9000, 1), 9000), 9000, {"discount": 0.9}, "goals × 18,000 transitions.*limit"),
        (walks(4, 100, 3), 4, {"covariates": MANY_COVARIATES}, "51 slopes.*allow 50"),
    ],
    ids=lambda value: "-".join(value) if isinstance(value, dict) else "",
)
def test_input_past_a_limit_is_refused_in_little_memory(table, n_states, options, message):
    tracemalloc.start()
    try:
        with pytest.raises(InputError, match=message):
            fit(table, ring(n_states), **options)
        assert tracemalloc.get_traced_memory()[1] < 200e6
    finally:
        tracemalloc.stop()
