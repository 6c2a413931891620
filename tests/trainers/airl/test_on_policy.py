from functools import partial

import gymnasium as gym
import numpy as np
import pytest
import torch as th
from stable_baselines3 import A2C, PPO
from stable_baselines3.common.callbacks import StopTrainingOnMaxEpisodes
from stable_baselines3.common.vec_env import DummyVecEnv

from mtirl_algos.trainers.airl.on_policy import BatchedLearner
from mtirl_algos.trainers.airl.rollouts import Recorder
from mtirl_envs.errors import InputError


class PaysItsFirstObservation(gym.Wrapper):
    def step(self, action):
        obs, _, terminated, truncated, info = self.env.step(action)
        return obs, obs[0], terminated, truncated, info


@pytest.mark.parametrize(
    ("env_id", "generator"),
    [
        ("CartPole-v1", PPO),
        ("Pendulum-v1", A2C),
        ("Pendulum-v1", partial(PPO, use_sde=True, sde_sample_freq=5)),
        ("Pendulum-v1", partial(PPO, use_sde=True, policy_kwargs={"squash_output": True, "log_std_init": -3})),
    ],
)
def test_two_rollouts_train_the_policy_as_stable_baselines_own_collection_does(env_id, generator):
    def label():
        steps, last = recorder.pop_steps()
        return steps, last, steps.next_obs[:, 0].copy()

    algos = []
    for batched in (False, True):
        recorder = Recorder(DummyVecEnv([lambda: PaysItsFirstObservation(gym.make(env_id, max_episode_steps=20))] * 2))
        algos.append(algo := generator("MlpPolicy", recorder, n_steps=32, seed=0))
        with recorder.recording(100, np.random.default_rng(0)):
            algo._last_obs, algo._last_episode_starts = recorder.obs, np.zeros(2, bool)
            (BatchedLearner(algo, recorder, label) if batched else algo).learn(128, reset_num_timesteps=False)
    for name in ("observations", "actions", "values", "log_probs", "advantages", "returns"):
        np.testing.assert_allclose(*(getattr(algo.rollout_buffer, name) for algo in algos), atol=2e-3, err_msg=name)
    th.testing.assert_close(*(algo.policy.state_dict() for algo in algos), atol=1e-4, rtol=0)
    theirs, ours = ([episode["l"] for episode in algo.ep_info_buffer] for algo in algos)
    assert ours == theirs != []


def test_a_callback_sees_the_steps_and_can_stop_a_rollout(cars):
    trainer = cars.airl(venv=cars.env("left", max_episode_steps=10))
    trainer.train_gen(learn_kwargs={"callback": StopTrainingOnMaxEpisodes(1)})
    assert (
        trainer.gen_algo.num_timesteps == len(trainer.samples.generated.steps.age) == 40
        and trainer.gen_algo._n_updates == 0
    )


def test_an_algorithm_with_its_own_collection_is_refused(cars):
    class Recurrent(PPO):
        def collect_rollouts(self, *arguments):
            return super().collect_rollouts(*arguments)

    with pytest.raises(InputError, match="Recurrent collects rollouts in a way of its own"):
        cars.airl(gen_algo=Recurrent("MlpPolicy", cars.env("left")()))
