"""Simulated populations as the files that `mtirl fit` reads."""

import numpy as np
from scipy import sparse

from mtirl_algos.data.demonstrations import Demonstrations
from mtirl_algos.data.domain import Domain
from mtirl_algos.data.names import Names
from mtirl_algos.tabular import Panel, sample_episodes, soft_policy
from mtirl_envs import TabularMDP


def random_mdp(states, actions, successors, rng, **timing):
    pairs = states * actions
    entries = rng.dirichlet(np.ones(successors), pairs).ravel(), rng.integers(states, size=pairs * successors)
    return TabularMDP(sparse.csr_array((*entries, np.arange(pairs + 1) * successors), shape=(pairs, states)), **timing)


def write_population(folder, mdp, rewards, n_episodes, length, rng):
    episodes = Panel.join([sample_episodes(mdp, soft_policy(mdp, r), n_episodes, rng, length) for r in rewards])
    domain = Domain.numbered(mdp)
    table = Demonstrations(Names(len(rewards)), episodes, np.arange(len(episodes))).table(domain)
    table.to_csv(folder / "demos.csv", index=False)
    domain.table().to_csv(folder / "transitions.csv", index=False)
    return folder / "demos.csv", folder / "transitions.csv"


def write_maze(folder, n_tasks, n_rows):
    """A binary tree of 127 nodes like the mouse maze: two actions go deeper, one goes back and one stays."""
    node, rng = np.arange(127), np.random.default_rng(n_tasks)
    deeper = [np.where(node < 63, 2 * node + turn, node) for turn in (1, 2)]
    following = np.stack([*deeper, np.maximum(node - 1, 0) // 2, node], axis=1).ravel()
    mdp = TabularMDP(sparse.csr_array((np.ones(508), following, np.arange(509))))
    shared = rng.normal(0, 0.5, (127, 4)) + np.array([0, 0, 1, -1])
    rewards = shared + rng.normal(0, 0.15, (n_tasks, 127, 1))
    return write_population(folder, mdp, rewards, n_rows // n_tasks // 100, 100, rng)
