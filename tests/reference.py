"""Slow, dense and obvious versions of the engine's equations, and small problems to try them on."""

import os
import subprocess
import sys
from importlib.util import find_spec
from itertools import product
from pathlib import Path

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from gymnasium import spaces
from hypothesis import strategies as st
from scipy.special import logsumexp

from mtirl_algos import Episode, demonstrate
from mtirl_algos.cli import main
from mtirl_algos.evaluation.folds import deal
from mtirl_algos.tabular import Features, Objective, Panel, gather_evidence, sample_episodes, soft_policy
from mtirl_envs import TabularMDP

ROOT = Path(__file__).parents[1]
SAMPLE = ROOT / "examples" / "data"
IDS = ["mtirl/ObjectGridworld-v0", "mtirl/TwoFlagCarFixed-v0", "mtirl/TwoFlagCarVariable-v0"]
MAZE, REACHER, CHEETAH = "mtirl/PointMaze-v0", "mtirl/ReacherGoal-v0", "mtirl/CheetahVelocity-v0"
ARRAY_IDS = [*IDS, MAZE]
ALL_IDS = [*ARRAY_IDS, REACHER, CHEETAH] if find_spec("mujoco") else ARRAY_IDS
needs_mujoco = pytest.mark.skipif(not find_spec("mujoco"), reason="needs the mujoco extra")
SIDE = 36  # of a `picture`
# The length of each of a few episodes, and whether it terminates.
SHAPES = st.lists(st.tuples(st.integers(3, 12), st.booleans()), min_size=1, max_size=6)


def episodes_of(shapes):
    rng = np.random.default_rng(0)
    return [Episode(rng.random((n + 1, 2), np.float32), rng.random((n, 2), np.float32), end) for n, end in shapes]


def listed(episodes):
    return [(episode.obs.tolist(), episode.acts.tolist(), episode.terminal) for episode in episodes]


def public_data(name):
    folder = Path(os.environ.get("MTIRL_DATA", ""), name)
    if "MTIRL_DATA" not in os.environ or not folder.exists():
        pytest.skip(f"the {name} data set is not distributed with mtirl; set MTIRL_DATA to a folder that holds it")
    return folder


def mtirl(*arguments, code=0):
    """Run the command in this process, and return what it printed."""
    result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == code, result.output
    return result.output


def python(*arguments, **options):
    result = subprocess.run([sys.executable, *map(str, arguments)], capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stderr
    return result.stdout


def random_mdp(seed, horizon=None, discount=None, n_states=6, n_actions=3, gaps=True):
    """With `gaps`, some actions are unavailable and the last state is terminal."""
    rng = np.random.default_rng(seed)
    transitions = rng.dirichlet(np.full(n_states, 0.4), (n_states, n_actions))
    if gaps:
        transitions[:, 1:][rng.random((n_states, n_actions - 1)) < 0.25] = 0
        transitions[-1] = 0
    return TabularMDP(transitions, None, horizon, discount)


def dense(mdp):
    return mdp.transitions.toarray().reshape(mdp.n_states, mdp.n_actions, mdp.n_states)


def log_policy(mdp, reward, sweeps=600):
    """Shape (H, S, A), or (1, S, A) by plain value iteration."""
    arrival = reward.reshape(mdp.n_states, -1).mean(axis=1) * mdp.terminal
    transitions, value, tables = dense(mdp), arrival, []
    for _ in range(mdp.horizon or sweeps):
        q = np.where(mdp.available, reward.reshape(mdp.n_states, -1) + mdp.discount * transitions @ value, -1e300)
        value = np.where(mdp.terminal, arrival, logsumexp(q, axis=1))
        tables.append(q - value[:, None])
    return np.array(tables[::-1] if mdp.horizon else tables[-1:])


def log_likelihood(mdp, reward, episodes):
    tables = log_policy(mdp, reward)
    return tables[episodes.step % len(tables), episodes.state, episodes.action].sum()


def simulate(features, weights, n_episodes, length=None, seed=0):
    """Episodes of each row of `weights`, as tasks."""
    mdp, rng = features.mdp, np.random.default_rng(seed)
    policies = [soft_policy(mdp, features.reward(row)) for row in weights]
    return Panel.join([sample_episodes(mdp, policy, n_episodes, rng, length) for policy in policies])


def decisions(mdp, rewards, n_episodes, length, seed=0):
    """A demonstrations table with a task for each of `rewards`, by the dense solver. `after` is the next state."""
    rng, transitions, rows = np.random.default_rng(seed), dense(mdp).cumsum(axis=2), []
    for task, reward in enumerate(rewards):
        policy = np.exp(log_policy(mdp, np.asarray(reward, dtype=float))).cumsum(axis=2)
        for episode, state in enumerate(rng.choice(mdp.n_states, n_episodes, p=mdp.start)):
            for step, (first, second) in enumerate(rng.random((length, 2)) * 0.999999):
                if mdp.terminal[state]:
                    break
                action = policy[step % len(policy), state].searchsorted(first)
                rows.append(
                    (task, episode, step, state, action, state := transitions[state, action].searchsorted(second))
                )
    return pd.DataFrame(rows, columns=["task", "episode", "step", "state", "action", "after"])


def in_two_folds(table):
    """The rows of each fold, for a sorted table in which every task has an even number of equal episodes."""
    task, episode = (table.groupby(keys).ngroup().to_numpy() for keys in (["task"], ["task", "episode"]))
    owner = task[np.unique(episode, return_index=True)[1]]
    fold = deal(Panel(episode, table["step"].to_numpy(), 0 * task, 0 * task, owner, 0 * owner), 2).fold
    return [table[fold[episode] == half] for half in (0, 1)]


def transitions_table(mdp):
    places = np.nonzero(dense(mdp))
    return pd.DataFrame(
        {"state": places[0], "action": places[1], "next_state": places[2], "probability": dense(mdp)[places]}
    )


def features_table(values):
    """From shape (S, D) or (S, A, D), with the names f0, f1 and so on."""
    index = pd.MultiIndex.from_product(map(range, values.shape[:-1]), names=["state", "action"][: values.ndim - 1])
    return pd.DataFrame(values.reshape(len(index), -1), index).add_prefix("f").reset_index()


def grid_moves(side, slip=0.0):
    """Shape (S, 4, S): left, down, right and up in an open square."""
    moves, steps = np.zeros((side**2, 4, side**2)), np.array([(0, -1), (1, 0), (0, 1), (-1, 0)])
    for (state, action), (turn, chance) in product(
        np.ndindex(side**2, 4), [(0, 1 - slip), (1, slip / 2), (3, slip / 2)]
    ):
        row, column = np.clip(divmod(state, side) + steps[(action + turn) % 4], 0, side - 1)
        moves[state, action, row * side + column] += chance
    return moves


def objective_of(features, episodes, kind="likelihood"):
    return Objective([gather_evidence(features, episodes, kind)])


def differences(function, x, step=1e-5):
    """Central differences along each entry of the vector `x`."""
    return np.array([(function(x + shift) - function(x - shift)) / (2 * step) for shift in np.eye(len(x)) * step])


class Point(gym.Env):
    """Thirty steps in which to reach (0.5, 0.5). `unit` and `bound` change only how the spaces are written."""

    def __init__(self, unit=1.0, bound=1.0):
        self.unit, self.action_space = unit, gym.spaces.Box(-unit, unit, (2,))
        self.observation_space = gym.spaces.Box(-bound, bound, (2,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place, self.left = self.np_random.uniform(-1, 1, 2).astype("f"), 30
        return self.place, {}

    def step(self, action):
        self.place, self.left = (self.place + action / self.unit / 10).clip(-1, 1).astype("f"), self.left - 1
        return self.place, -float(np.hypot(*self.place - 0.5)), False, not self.left, {}


def steer(place):
    return (2.5 - 5 * place).clip(-1, 1)


def balance(obs):
    """CartPole's controller, for one observation or many."""
    return (obs @ [0.1, 0.3, 3, 1] > 0).astype(int)


def picture(place):
    """A red bar at the point's x, and a blue one at its y."""
    image, (x, y) = np.zeros((SIDE, SIDE, 3), np.uint8), np.rint((place + 1) / 2 * (SIDE - 1)).astype(int)
    image[:, x, 0] = image[y, :, 2] = 255
    return image


class Seen(gym.ObservationWrapper):
    def __init__(self, form):
        super().__init__(Point())
        image, half = spaces.Box(0, 255, (SIDE, SIDE, 3), np.uint8), spaces.Box(-1, 1, (1,))
        self.observation_space, self._show = {
            "image": (image, picture),
            "dict": (
                spaces.Dict([("y", half), ("x", half), ("right", spaces.Discrete(2))]),
                lambda place: {"y": place[1:], "x": place[:1], "right": int(place[0] > 0)},
            ),
            "both": (spaces.Dict(view=image, x=half), lambda place: {"view": picture(place), "x": place[:1]}),
        }[form]

    def observation(self, place):
        return self._show(place)


def shown(env, n_episodes=10):
    return demonstrate(env, n_episodes, 0, policy=lambda _: steer(env.unwrapped.place))


def subjects(n_tasks, n_episodes, length, seed=0, discount=0.9, spread=0.5, effect=(0.0, 0.0), n_states=8):
    """A world with two features, and subjects in the groups a and b, where b's mean is higher by `effect`.

    Returns:
        The arguments of `fit`, the covariates, and the true weights.
    """
    rng = np.random.default_rng(seed)
    mdp, values = random_mdp(seed, None, discount, n_states, gaps=False), rng.normal(0, 0.8, (n_states, 3, 2))
    group = np.arange(n_tasks) % 2
    weights = np.array([1, -0.5]) + np.outer(group, effect) + rng.normal(0, spread, (n_tasks, 2))
    episodes = simulate(Features(mdp, values), weights, n_episodes, length, seed)
    table = pd.DataFrame({"task": episodes.task[episodes.episode], "episode": episodes.episode % n_episodes})
    table = table.assign(step=episodes.step, state=episodes.state, action=episodes.action)
    people = pd.DataFrame(
        {"task": range(n_tasks), "group": np.array(["a", "b"])[group], "age": rng.normal(40, 9, n_tasks)}
    )
    return (table, mdp, values), people, weights


def normal_nodes(n):
    """Gauss-Hermite points (n², 2) and weights for a standard normal in two dimensions."""
    points, weights = np.polynomial.hermite_e.hermegauss(n)
    return np.array(list(product(points, points))), np.outer(weights, weights).ravel() / weights.sum() ** 2


def log_marginal(rows, mdp, values, mean, root, n=15):
    """One subject's likelihood, averaged over weights mean + root · N(0, I) by quadrature."""
    points, weights = normal_nodes(n)
    tables = [log_policy(mdp, values @ (mean + root @ point), 150)[0] for point in points]
    return logsumexp([table[rows["state"], rows["action"]].sum() for table in tables], b=weights)
