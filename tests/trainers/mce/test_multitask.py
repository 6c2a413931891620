import gymnasium as gym
import numpy as np
import pytest
from imitation.algorithms.base import BaseImitationAlgorithm
from imitation.data import rollout
from imitation.rewards.reward_wrapper import RewardVecEnvWrapper
from imitation.util.util import make_vec_env
from reference import IDS, dense, log_policy
from stable_baselines3.common.env_checker import check_env
from stable_baselines3.common.evaluation import evaluate_policy

from mtirl_algos import MultiTaskMCEIRL, demonstrate, held_out, load_model, regret, save_model
from mtirl_algos.tabular import policy_values
from mtirl_envs import as_mdp, generate_layout
from mtirl_envs.errors import InputError

pytestmark = pytest.mark.filterwarnings("ignore:tried to wrap")


@pytest.fixture(scope="module")
def trainer():
    sources = {task: demonstrate(gym.make(IDS[0], task=task), 1000, seed) for seed, task in enumerate(["gold", "both"])}
    trainer = MultiTaskMCEIRL(
        demonstrations=sources, env=gym.make(IDS[0]), features="state", rng=np.random.default_rng(0)
    )
    trainer.train()
    return trainer


def test_one_demonstration_of_a_new_task_is_enough_and_adapting_repeats(trainer):
    grid = gym.make(IDS[0], task="silver").unwrapped
    demo = demonstrate(grid, 1, seed=9)
    fit = trainer.adapt(demo)
    assert isinstance(trainer, BaseImitationAlgorithm) and fit.converged
    assert regret(grid.mdp, grid.state_rewards(), fit.reward) < 0.03 * 73.06
    assert np.array_equal(trainer.adapt(demo[0]).weights, fit.weights)


def test_learned_policies_and_rewards_work_with_imitation_and_stable_baselines(trainer):
    fit, rng, grid = trainer.fits["gold"], np.random.default_rng(0), gym.make(IDS[0], task="gold").unwrapped
    venv = make_vec_env(IDS[0], rng=rng, n_envs=20, env_make_kwargs={"task": "gold"})
    earned, spread = evaluate_policy(fit.policy, venv, 200, deterministic=False)
    assert earned == pytest.approx(
        grid.mdp.start @ policy_values(grid.mdp, fit.policy.pi, grid.state_rewards()), abs=spread / 4
    )
    relabelled = RewardVecEnvWrapper(venv, fit.reward.predict_processed)
    episodes = rollout.generate_trajectories(fit.policy, relabelled, rollout.make_min_episodes(1), rng)
    assert np.allclose(episodes[0].rews, fit.weights[episodes[0].obs[:-1]], atol=1e-5)
    assert trainer.adapt(episodes[:2]).converged


def test_tasks_may_have_different_dynamics_if_their_features_agree():
    envs = {
        n: gym.make(IDS[0], layout=generate_layout(5 + n, seed=n), task={"gold": n / 2}, horizon=30) for n in range(4)
    }
    new = envs.pop(3)
    trainer = MultiTaskMCEIRL({n: demonstrate(env, 200, n) for n, env in envs.items()}, envs, "objects")
    for fit in trainer.train().values():
        assert fit.weights[1] - fit.weights[0] == pytest.approx(1, abs=0.15)
    grass = trainer.model.contrast("grass", "dirt", task=0)
    assert grass.low < 1 < grass.high
    assert np.asarray(trainer.adapt(demonstrate(new, 1, 0), new).reward).shape == (64,)
    with pytest.raises(InputError, match="different numbers of features"):
        MultiTaskMCEIRL({n: demonstrate(env, 1, n) for n, env in envs.items()}, envs, "state")
    with pytest.raises(InputError, match="Task 'other' has no transitions"):
        MultiTaskMCEIRL({"other": demonstrate(new, 1, 0)}, envs, "objects")


def test_frozen_lake_is_learned_from_episodes_that_end_early():
    env = gym.make("FrozenLake-v1", is_slippery=False)
    routes = [([0, 4, 8, 9, 13, 14, 15], [1, 1, 2, 1, 2, 2]), ([0, 1, 2, 6, 10, 14, 15], [2, 2, 1, 1, 1, 2])]
    policy = MultiTaskMCEIRL({"walker": routes * 5}, env).train()["walker"].policy
    state, ended = env.reset(seed=0)[0], False
    while not ended:
        state, reward, *flags, _ = env.step(int(policy.predict(state, deterministic=True)[0]))
        ended = any(flags)
    assert reward == 1


@pytest.mark.filterwarnings("error", "ignore:::pygame", "ignore:::pkg_resources")
@pytest.mark.parametrize("env_id", IDS)
def test_stable_baselines_checker_has_no_complaint(monkeypatch, env_id):
    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")
    core = gym.make(env_id).unwrapped
    monkeypatch.setitem(core.metadata, "render_fps", 1000)
    for task in core.named_tasks:
        for mode in [None, *core.metadata["render_modes"]]:
            check_env(gym.make(env_id, task=task, render_mode=mode), skip_render_check=False)


def test_the_trainers_model_holds_and_saves_each_tasks_own_dynamics(tmp_path):
    envs = {slip: gym.make(IDS[0], layout="small", slip=slip, horizon=10 + n) for n, slip in enumerate([0, 0.6])}
    demos = {slip: demonstrate(env, 20, 0) for slip, env in envs.items()}
    (trainer := MultiTaskMCEIRL(demos, envs, "objects")).train()
    save_model(trainer.model, tmp_path)
    model = load_model(tmp_path)
    for slip, env in envs.items():
        assert np.allclose(model.policy(slip), np.exp(log_policy(env.unwrapped.mdp, model.reward(slip))))
    assert len(held_out(trainer.model, folds=2).by_task) == 2


class Corridor(gym.Env):
    """States 5 to 7. Action 1 goes down and action 2 goes up."""

    observation_space, action_space = gym.spaces.Discrete(3, start=5), gym.spaces.Discrete(2, start=1)
    P = {s: {1: [(1, max(s - 1, 5), 0, False)], 2: [(1, min(s + 1, 7), 0, False)]} for s in (5, 6, 7)}  # noqa: RUF012


def test_spaces_that_do_not_start_at_zero_keep_their_numbers():
    assert dense(as_mdp(Corridor()))[:3].argmax(axis=2).tolist() == [[0, 1], [0, 2], [1, 2]]
    demos = [([5, 6, 7, 7, 7, 6, 7], [2, 2, 2, 2, 1, 2])] * 10
    fit = MultiTaskMCEIRL({"up": demos}, Corridor()).train()["up"]
    states = np.array([5, 6, 7])
    assert fit.policy.predict(states, deterministic=True)[0].tolist() == [2, 2, 2]
    assert np.allclose(fit.reward.predict(states, np.full(3, 2), states, np.zeros(3, bool)), fit.weights[:3])
