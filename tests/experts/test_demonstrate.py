import gymnasium as gym
import numpy as np
import pytest
from reference import balance, listed

from mtirl_algos import demonstrate
from mtirl_envs.errors import InputError


class Model:
    def predict(self, obs, deterministic=False):
        return balance(obs) if deterministic else 0, None


def test_a_function_or_a_model_is_recorded_in_any_environment():
    env = gym.make("CartPole-v1", max_episode_steps=50)
    episodes = demonstrate(env, 3, 0, policy=balance)
    assert listed(demonstrate(env, 3, 0, policy=Model())) == listed(episodes)
    assert len({one.obs[0, 0] for one in episodes}) == 3
    for one in episodes:
        assert (len(one), one.terminal, one.rews.sum()) == (50, False, 50) and (one.acts == balance(one.obs[:-1])).all()
        np.testing.assert_allclose(np.diff(one.obs[:, 0]), 0.02 * one.obs[:-1, 1], atol=1e-6)
    assert demonstrate(env, 1, 0, policy=lambda _: 0)[0].terminal


@pytest.mark.parametrize(
    ("policy", "message"),
    [(None, "Give policy="), ("left", "a function or a model"), (lambda obs: obs, "no action of")],
)
def test_a_missing_or_wrong_policy_is_refused(policy, message):
    with pytest.raises(InputError, match=message):
        demonstrate(gym.make("CartPole-v1"), 1, policy=policy)
