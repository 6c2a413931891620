import copy
import itertools

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
import torch
from imitation.algorithms.base import make_data_loader
from imitation.algorithms.mce_irl import MCEIRL, mce_occupancy_measures, mce_partition_fh
from imitation.data import rollout
from imitation.data.types import Trajectory, Transitions
from imitation.rewards.reward_nets import BasicRewardNet, BasicShapedRewardNet
from imitation.util import logger
from imitation.util.networks import RunningNorm
from reference import IDS, decisions, dense, differences, log_likelihood, log_policy
from seals.base_envs import TabularModelPOMDP
from seals.diagnostics.cliff_world import CliffWorldEnv
from seals.diagnostics.random_trans import RandomTransitionEnv

from mtirl_algos import GaussianPrior, RegularizedMCEIRL, as_seals, demonstrate, fit, quiet_logger
from mtirl_algos.tabular import occupancy, sample_episodes, soft_policy
from mtirl_algos.trainers.mce.net_table import get_parameters
from mtirl_envs import TabularMDP, as_mdp
from mtirl_envs.errors import InputError

pytestmark = pytest.mark.filterwarnings("ignore:Converting a tensor")


@pytest.fixture(scope="module")
def env():
    settings = {"n_states": 5, "n_actions": 3, "branch_factor": 2, "horizon": 10, "random_obs": False}
    return RandomTransitionEnv(**settings, generator_seed=42)


@pytest.fixture(scope="module")
def episodes(env):
    mdp = as_mdp(env)
    return sample_episodes(mdp, soft_policy(mdp, env.reward_matrix), 200, np.random.default_rng(0))


@pytest.fixture(scope="module")
def demos(episodes):
    observations = np.column_stack([episodes.state.reshape(200, -1), episodes.final])
    return [Trajectory(*pair, None, True) for pair in zip(observations, episodes.action.reshape(200, -1), strict=True)]


def make(demos, env, kind=RegularizedMCEIRL, net=None, **settings):
    torch.manual_seed(0)
    net = net or BasicRewardNet(env.observation_space, env.action_space, use_action=False, hid_sizes=[])
    return kind(demos, env, net, np.random.default_rng(0), custom_logger=quiet_logger(), **settings)


def shuffled(transitions):
    order = np.random.default_rng(1).permutation(len(transitions))
    return Transitions(**{name: column[order] for name, column in vars(transitions).items()})


def rewards(trainer):
    return trainer.reward_net(torch.eye(len(trainer.env.transition_matrix)), None, None, None).detach().double().numpy()


@pytest.mark.parametrize("discount", [1, 0.9])
def test_policy_and_occupancy_match_imitations(discount):
    grid = gym.make(IDS[0])
    seals, mdp = as_seals(grid), as_mdp(grid, discount=discount)
    policy = mce_partition_fh(seals, discount=discount)[2]
    visits = mce_occupancy_measures(seals, pi=policy)[0]
    assert np.allclose(soft_policy(mdp, seals.reward_matrix), policy, atol=1e-9)
    assert np.allclose(occupancy(mdp, policy).sum(axis=1), discount ** np.arange(100) @ visits[:-1], atol=1e-9)


@pytest.mark.parametrize("discount", [1, 0.9])
def test_train_returns_the_parents_occupancy_for_the_final_reward(env, demos, discount):
    trainer = make(demos, env, discount=discount)
    visits = trainer.train()
    policy = mce_partition_fh(env, reward=rewards(trainer), discount=discount)[2]
    assert isinstance(trainer, MCEIRL) and trainer.converged
    assert np.allclose(trainer.policy.pi, policy, atol=1e-6)
    assert np.allclose(visits, mce_occupancy_measures(env, pi=policy, discount=discount)[1], atol=1e-6)
    assert np.allclose(trainer.demo_state_om, make(demos, env, MCEIRL, discount=discount).demo_state_om)


def test_the_fit_is_at_least_as_likely_as_the_parents(env, demos, episodes):
    ours, theirs = make(demos, env), make(demos, env, MCEIRL)
    ours.train(), theirs.train()
    assert log_likelihood(ours.mdp, rewards(ours), episodes) >= log_likelihood(ours.mdp, rewards(theirs), episodes)


@pytest.mark.parametrize("optimizer", [{}, {"optimizer_cls": torch.optim.Adam, "optimizer_kwargs": {"lr": 0.03}}])
def test_with_a_prior_the_result_is_stationary_for_the_penalised_likelihood(env, demos, episodes, optimizer):
    mean = make(demos, env).reward_net
    trainer = make(demos, env, prior=GaussianPrior(mean, strength=30), **optimizer)
    trainer.train()

    def objective(values):
        penalty = 15 * np.square(values - get_parameters(mean)).sum()
        return log_likelihood(trainer.mdp, values[:5] + values[5], episodes) - penalty

    assert trainer.converged
    assert np.abs(differences(objective, get_parameters(trainer.reward_net))).max() < 200 * 2e-4


@pytest.mark.parametrize("discount", [1, 0.5])
@pytest.mark.parametrize("hidden", [[], [16]])
def test_an_occupancy_vector_is_matched(env, discount, hidden):
    target = mce_occupancy_measures(env, pi=mce_partition_fh(env, discount=discount)[2], discount=discount)[1]
    net = BasicRewardNet(env.observation_space, env.action_space, use_action=False, hid_sizes=hidden)
    assert np.allclose(make(target, env, net=net, discount=discount).train(), target, atol=1.1e-3)


def test_shuffled_transitions_and_their_batches_give_the_parents_occupancy_and_a_finite_fit(env, demos):
    transitions = shuffled(rollout.flatten_trajectories(demos[:3]))
    batches = [{"obs": torch.tensor(transitions.obs), "next_obs": transitions.next_obs, "dones": transitions.dones}]
    for given in (transitions, batches, iter(batches)):
        trainer = make(given, env)
        assert np.allclose(trainer.demo_state_om, make(transitions, env, MCEIRL).demo_state_om)
        assert np.abs(trainer.train() - trainer.demo_state_om).max() < 1
        assert np.abs(rewards(trainer)).max() < 1000


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        (BasicRewardNet, {"use_action": False}),
        (BasicRewardNet, {"use_action": False, "normalize_input_layer": RunningNorm}),
        (BasicRewardNet, {}),
        (BasicRewardNet, {"hid_sizes": [], "use_next_state": True}),
        (BasicShapedRewardNet, {}),
    ],
)
def test_any_reward_net_reaches_the_true_rewards_likelihood(env, demos, episodes, kind, settings):
    torch.manual_seed(0)
    trainer = make(iter(demos), env, net=kind(env.observation_space, env.action_space, **settings))
    trainer.train()
    score = np.log(trainer.policy.pi[episodes.step, episodes.state, episodes.action]).sum()
    assert score > log_likelihood(trainer.mdp, env.reward_matrix, episodes) - 0.5


def test_our_gridworld_needs_no_adapter_and_gives_the_same_fit():
    grid = gym.make(IDS[0], layout="small", horizon=20)
    demos, net = (
        demonstrate(grid, 10, 0),
        BasicRewardNet(grid.observation_space, grid.action_space, use_action=False, hid_sizes=[]),
    )
    results = [
        make(demos, env, net=copy.deepcopy(net), prior=GaussianPrior()).train() for env in (grid, as_seals(grid))
    ]
    assert np.allclose(*results)


def test_bad_input_is_refused_before_training(env, demos):
    cases = {
        "step 0: unknown state '-1'": [Trajectory(np.array([-1, 0]), np.array([0]), None, True)],
        "no episodes": [],
        "sums to 5": np.ones(5),
    }
    for message, given in cases.items():
        with pytest.raises(InputError, match=message):
            make(given, env)
    with pytest.raises(InputError, match="6 parameters"):
        make(demos, env, prior=GaussianPrior(np.zeros(3)))


@pytest.mark.parametrize("hidden", [[256], [32, 32]])
@pytest.mark.parametrize("kind", ["occupancy", "transitions"])
def test_a_network_on_the_cliff_world_ends_at_least_as_well_as_under_the_parent(hidden, kind):
    cliff = CliffWorldEnv(height=4, horizon=8, width=7, use_xy_obs=True)
    mdp, given = as_mdp(cliff), mce_occupancy_measures(cliff)[1]
    if kind == "transitions":
        drawn = sample_episodes(mdp, soft_policy(mdp, cliff.reward_matrix), 100, np.random.default_rng(0))
        pairs = zip(np.c_[drawn.state.reshape(100, -1), drawn.final], drawn.action.reshape(100, -1), strict=True)
        given = shuffled(rollout.flatten_trajectories([Trajectory(*pair, None, True) for pair in pairs]))
    misfits = []
    for trainer_class in (RegularizedMCEIRL, MCEIRL):
        torch.manual_seed(0)
        net = BasicRewardNet(cliff.observation_space, cliff.action_space, use_action=False, hid_sizes=hidden)
        trainer = make(given, cliff, trainer_class, net)
        misfits.append(np.abs(trainer.train() - trainer.demo_state_om).sum())
    assert misfits[0] < misfits[1] + 0.01


def test_a_network_with_a_prior_matches_an_occupancy_too():
    cliff = CliffWorldEnv(height=4, horizon=8, width=7, use_xy_obs=True)
    target = mce_occupancy_measures(cliff)[1]
    torch.manual_seed(0)
    net = BasicRewardNet(cliff.observation_space, cliff.action_space, use_action=False)
    assert np.abs(make(target, cliff, net=net, prior=GaussianPrior(0, 1e-3)).train() - target).sum() < 0.2


@pytest.mark.parametrize(("name", "horizon"), [("RiskyPath", 5), ("Branching", 11), ("CliffWorld7x4", 9)])
def test_a_seals_time_limit_is_the_horizon(name, horizon):
    made = gym.make(f"seals/{name}-v0")
    assert as_mdp(made).horizon == as_mdp(made.unwrapped).horizon == horizon
    assert as_mdp(gym.make(f"seals/{name}-v0", max_episode_steps=3)).horizon == 3


def test_seals_terminal_states_end_episodes_and_a_reward_for_lasting_keeps_its_sign():
    early = gym.make("seals/EarlyTermNeg-v0")
    moves = early.unwrapped.transition_matrix * np.array([1, 1, 0])[:, None, None]
    table = decisions(TabularMDP(moves, [1, 0, 0], 10), [[-1, -1, 0]], 2000, 10)
    assert as_mdp(early).terminal.tolist() == [False, False, True]
    assert fit(table, early, np.array([[1], [1], [0]])).fit.weights.item() == pytest.approx(-1, abs=0.1)


def test_an_occupancy_that_includes_a_terminal_state_is_matched():
    early, reward = gym.make("seals/EarlyTermPos-v0"), np.array([-0.3, 0, 0.5])
    policy, mass = np.exp(log_policy(as_mdp(early), reward)), np.array([1.0, 0, 0])
    target = mass.copy()
    for table in policy:
        target += (mass := np.einsum("s,sa,sat->t", mass, table, dense(as_mdp(early))))
    net = BasicRewardNet(early.observation_space, early.action_space, use_action=False, hid_sizes=[])
    assert np.allclose(make(target, early, net=net).train(), target, atol=5e-3)


def test_transitions_in_their_order_and_a_loader_of_them_are_fitted_as_trajectories(env, demos):
    flat = rollout.flatten_trajectories(demos)
    first, *others = (make(given, env, discount=0.9).train() for given in (demos, flat, make_data_loader(flat, 64)))
    assert all((other == first).all() for other in others)


def test_transitions_without_dones_are_cut_at_the_horizon(env, demos):
    assert any(one.obs[-1] == other.obs[0] for one, other in itertools.pairwise(demos))
    flat = rollout.flatten_trajectories([Trajectory(one.obs, one.acts, None, False) for one in demos])
    assert (make(flat, env).train() == make(demos, env).train()).all()


def test_optimizer_kwargs_are_adams_and_an_assigned_optimizer_is_used(env):
    target = mce_occupancy_measures(env)[1]
    ours, theirs = (make(target, env, kind, optimizer_kwargs={"lr": 0.05}) for kind in (RegularizedMCEIRL, MCEIRL))
    ours.train(5), theirs.train(5)
    assert np.allclose(np.diff(rewards(ours)), np.diff(rewards(theirs)), atol=1e-4)
    trainer = make(target, env)
    with pytest.raises(AttributeError, match="L-BFGS"):
        trainer.optimizer  # noqa: B018
    trainer.optimizer, before = torch.optim.SGD(trainer.reward_net.parameters(), lr=0), rewards(trainer)
    trainer.train(3)
    assert (rewards(trainer) == before).all()


def test_an_assigned_occupancy_is_fitted_and_an_assigned_discount_is_refused(env, demos):
    trainer = make(demos, env)
    trainer.demo_state_om = target = mce_occupancy_measures(env, reward=-env.reward_matrix)[1]
    assert np.allclose(trainer.train(), target, atol=1.1e-3)
    trainer.discount = 0.5
    with pytest.raises(InputError, match="old discount"):
        trainer.train()


def test_the_first_log_is_the_parents(env, tmp_path):
    rows = []
    for kind in (RegularizedMCEIRL, MCEIRL):
        trainer = make(mce_occupancy_measures(env)[1], env, kind)
        trainer.logger = logger.configure(tmp_path / kind.__name__, ["csv"])
        trainer.train(1)
        rows.append(pd.read_csv(tmp_path / kind.__name__ / "progress.csv").iloc[0].to_dict())
    # The parent takes its step before it measures the weights.
    assert rows[0] == pytest.approx(rows[1] | {"weight_norm": rows[0]["weight_norm"]}, rel=1e-4)


@pytest.mark.parametrize("seed", range(3))
def test_an_occupancy_is_matched_where_episodes_go_round_in_a_cycle(seed):
    moves = np.zeros((4, 2, 4))
    moves[0], moves[1], moves[2, :, 3], moves[3, :, 0] = (
        [[0, 0.9, 0.1, 0], [0, 0, 1, 0]],
        [[0, 0, 0.1, 0.9], [0, 0, 1, 0]],
        1,
        1,
    )
    cycle = TabularModelPOMDP(
        transition_matrix=moves,
        observation_matrix=np.random.default_rng(seed).normal(0, 3, (4, 6)).astype(np.float32),
        reward_matrix=np.array([1.0, 2, -20, 3]),
        horizon=20,
        initial_state_dist=np.array([0.5, 0, 0, 0.5]),
    )
    target = mce_occupancy_measures(cycle)[1]
    assert np.allclose(make(target, cycle).train(), target, atol=1.1e-3)
