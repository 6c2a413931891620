"""The forms of space, environment and demonstration that researchers have."""

import dataclasses
from functools import partial

import gymnasium as gym
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from imitation.data import rollout, types
from imitation.rewards.reward_nets import CnnRewardNet
from imitation.rewards.reward_wrapper import RewardVecEnvWrapper
from reference import Point, Seen, listed, shown, steer
from stable_baselines3 import PPO, SAC
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.vec_env import DummyVecEnv, VecMonitor

from mtirl_algos import (
    AIRLSettings,
    FastAIRL,
    LearnedReward,
    ReptileAIRL,
    SharedAIRL,
    demonstrate,
    load_policy,
    load_reward,
    read_episodes,
    retrain,
    write_episodes,
)
from mtirl_algos.data.observations import as_given
from mtirl_algos.trainers.airl.environments import vectorize
from mtirl_algos.trainers.airl.rollouts import Recorder
from mtirl_envs import make_vec
from mtirl_envs.errors import InputError


def mean_return(env, policy):
    return np.mean([episode.rews.sum() for episode in demonstrate(env, 10, 1, policy=policy)])


def point_score(env, policy):
    still, best = (mean_return(Point(), act) for act in (np.zeros_like, steer))
    return (mean_return(env, policy) - still) / (best - still)


@pytest.mark.parametrize("form", ["dict", "image", "both"])
def test_dictionaries_and_channels_last_images_are_learned_saved_and_paid(tmp_path, monkeypatch, form):
    # Only Stable-Baselines3's convolutional network needs a larger picture, and the time goes with the pixels.
    monkeypatch.setattr("reference.SIDE", 14)
    make_env = partial(Seen, form)
    write_episodes(tmp_path / "demos.npz", {"point": shown(make_env())})
    demonstrations, quick = read_episodes(tmp_path / "demos.npz")["point"], AIRLSettings(cloning_updates=300)
    trainer = FastAIRL(demonstrations=demonstrations, venv=make_env, settings=quick, rng=np.random.default_rng(0))
    trainer.train(20_480)
    trainer.save(tmp_path)
    reward = load_reward(tmp_path)
    assert trainer.explorer.timesteps and point_score(make_env(), load_policy(tmp_path)) > 0.75
    env = LearnedReward(make_env(), reward)
    steered, fled = (mean_return(env, lambda _, k=k: k * steer(env.unwrapped.place)) for k in (1, -1))
    assert steered > fled + 10
    paying = RewardVecEnvWrapper(DummyVecEnv([make_env]), trainer.reward_test.predict_processed)
    paying.seed(0), paying.reset(), env.reset(seed=0)
    assert paying.step(np.ones((1, 2), "f"))[1][0] == pytest.approx(env.step(np.ones(2, "f"))[1], abs=1e-5)
    assert retrain(reward, make_env, 256, seed=0).predict(env.reset()[0])[0].shape == (2,)


@pytest.mark.parametrize("form", ["dict", "image", "both"])
@pytest.mark.parametrize("kind", [partial(PPO, n_steps=32), partial(SAC, buffer_size=600, train_freq=8, batch_size=8)])
def test_a_users_generator_takes_them_too_and_resumes(cars, snapshot, tmp_path, form, kind):
    def make():
        venv, options = vectorize(partial(Seen, form), 4), {"net_arch": [8]}
        policy = "MlpPolicy" if form == "image" else "MultiInputPolicy"
        return cars.airl(
            demonstrations=shown(Seen(form), 2), venv=venv, gen_algo=kind(policy, venv, policy_kwargs=options)
        )

    trainer, loaded = make(), make()
    trainer.train(256)
    trainer.save(tmp_path)
    loaded.load(tmp_path)
    assert trainer.gen_algo._n_updates and snapshot(loaded) == snapshot(trainer)
    if buffer := getattr(trainer.gen_algo, "replay_buffer", None):
        trainer.train_gen()
        steps = trainer.samples.generated.steps.take(slice(256))
        np.testing.assert_allclose(buffer.rewards[:64].ravel(), trainer.reward_train.predict(*steps[:4]), atol=1e-4)


def test_imitations_convolutional_reward_reads_channels_last_images(cars):
    env = Seen("image")
    net = CnnRewardNet(env.observation_space, env.action_space, use_action=False, hid_channels=[2])
    before = [weight.clone() for weight in net.parameters()]
    cars.airl(demonstrations=shown(env, 2), venv=partial(Seen, "image"), reward_net=net).train(128)
    assert all((old != new).any() for old, new in zip(before, net.parameters(), strict=True))


def test_every_form_of_dictionary_demonstration_gives_the_same_episodes(cars):
    episodes = shown(Seen("dict"), 2)
    trajectories = [types.Trajectory(types.DictObs(as_given(one.obs)), one.acts, one.infos, True) for one in episodes]
    forms = [
        trajectories,
        rollout.flatten_trajectories(trajectories),
        [(as_given(one.obs), one.acts) for one in episodes],
        [([as_given(row) for row in one.obs], one.acts) for one in episodes],
    ]
    for form in forms:
        found = cars.airl(demonstrations=form, venv=partial(Seen, "dict")).episodes
        assert all(np.array_equal(one.obs, other.obs) for one, other in zip(found, episodes, strict=True))
    with pytest.raises(
        InputError, match=r"are arrays, but the environment's are dictionaries of \['right', 'x', 'y'\]"
    ):
        cars.airl(demonstrations=shown(Point()), venv=partial(Seen, "dict"))


@settings(max_examples=5)
@given(unit=st.sampled_from([2.0**-9, 1, 64]), bound=st.sampled_from([0.9, 3, 1000, np.inf]))
def test_how_the_spaces_are_written_does_not_change_what_is_learned(cars, unit, bound):
    answers = []
    for env in (Point(), Point(unit, bound)):
        episodes = demonstrate(env, 3, 0, policy=lambda place, k=env.unit: k * steer(place))
        trainer = cars.airl(
            demonstrations=episodes, venv=env, settings=dataclasses.replace(cars.tiny, cloning_updates=20)
        )
        trainer.train(384)
        steps = trainer.samples.expert.steps
        answers.append(
            [
                trainer.policy.predict(steps.obs, deterministic=True)[0] / env.unit,
                trainer.reward_test.predict(*steps[:4]),
            ]
        )
    for plain, rewritten in zip(*answers, strict=True):
        np.testing.assert_allclose(rewritten, plain, atol=2e-3)


def test_a_coordinate_that_the_demonstrator_holds_still_gets_the_scale_of_the_learners_steps(cars):
    obs = np.stack([np.linspace(-1, 0.5, 31), np.random.default_rng(0).normal(0, 1e-5, 31)], axis=1)
    trainer = cars.airl(demonstrations=(obs, np.zeros((30, 2))), venv=Point)
    trainer.train(128)
    assert 0.1 < trainer.reward_test.step.mlp.state_scale.radius[1] < 1


def vectors():
    make = partial(gym.make, "CartPole-v1", max_episode_steps=15)
    yield lambda: gym.vector.SyncVectorEnv([make] * 3)
    yield lambda: gym.vector.AsyncVectorEnv([make] * 3)
    yield lambda: gym.make_vec("CartPole-v1", 3, max_episode_steps=15)
    for mode in gym.vector.AutoresetMode:
        yield lambda mode=mode: gym.wrappers.vector.ClipReward(
            gym.vector.SyncVectorEnv([make] * 3, autoreset_mode=mode), 0, 1
        )


@pytest.mark.parametrize("make_vector", list(vectors()))
def test_a_gymnasium_vector_environment_gives_only_real_steps(make_vector):
    recorder, rng = Recorder(vectorize(make_vector(), 64)), np.random.default_rng(0)
    with recorder.recording(15, rng):
        for _ in range(100):
            recorder.step(rng.integers(2, size=3))
    steps, last = recorder.pop_steps()
    recorder.close()
    # The cart moves by its velocity for 0.02 s, and an episode terminates past 12 degrees.
    np.testing.assert_allclose(steps.next_obs[:, 0], steps.obs[:, 0] + 0.02 * steps.obs[:, 1], atol=1e-6)
    assert (steps.terminated == (np.abs(steps.next_obs[:, 2]) > np.radians(12))).all()
    assert recorder.time_limit == 15 and steps.terminated.any() and (last & ~steps.terminated).any()


def test_our_vector_environment_keeps_its_tasks(cars):
    vector = make_vec("mtirl/TwoFlagCarFixed-v0", 2, task=["left", "right"])
    assert [task.red_reward > 0 for task in cars.airl(venv=vector).venv.get_attr("task")] in (
        [True, False],
        [False, True],
    )


def test_an_environment_is_copied_unless_copying_would_lose_a_change(cars, snapshot):
    env = cars.env("left")()
    assert snapshot(cars.airl(venv=env)) == snapshot(cars.airl())

    class Rebuilt(Point, gym.utils.EzPickle):
        def __init__(self):
            Point.__init__(self), gym.utils.EzPickle.__init__(self)

    env = Rebuilt()
    assert vectorize(env, 3).num_envs == 3
    env.unit = 2
    with pytest.raises(InputError, match="steps differently"):
        vectorize(env, 3)


@pytest.mark.parametrize("kind", [ReptileAIRL, SharedAIRL])
def test_the_meta_learners_take_vector_environments_and_instances(cars, kind):
    envs = {"left": DummyVecEnv([cars.env("left")] * 4), "right": cars.env("right")()}
    meta = cars.meta(kind, envs=envs)
    meta.train(1024)
    assert meta.adapt(cars.demos("left"), gym.vector.SyncVectorEnv([cars.env("left")] * 2), 128).num_timesteps == 128


def test_a_cut_demonstration_is_no_termination_however_it_is_marked(cars):
    (episode,) = shown(Point(), 1)
    infos = np.array([{}] * 29 + [{"TimeLimit.truncated": True}])
    marked = types.Trajectory(episode.obs, episode.acts, infos, terminal=True)
    for form in (marked, rollout.flatten_trajectories([marked])):
        trainer = cars.airl(demonstrations=form, venv=Point)
        assert listed(trainer.episodes) == listed([dataclasses.replace(trainer.episodes[0], terminal=False)])
        assert trainer.horizon == 30 and not trainer.samples.expert.absorbed


@pytest.mark.parametrize("wrap", [False, True], ids=["copyable", "wrapped"])
def test_evaluating_on_the_trainers_venv_records_no_impossible_step(cars, recwarn, wrap):
    venv = DummyVecEnv([Point] * 4)
    venv, short = VecMonitor(venv) if wrap else venv, dataclasses.replace(cars.tiny, n_steps=8)
    trainer = cars.airl(demonstrations=shown(Point(), 2), venv=venv, settings=short)
    trainer.train(384, lambda _: evaluate_policy(trainer.policy, venv, 4, warn=False))
    steps = trainer.samples.generated.steps
    np.testing.assert_allclose(steps.next_obs, (steps.obs + 0.1 * steps.acts).clip(-1, 1), atol=1e-6)
    warned = any("venv was used" in str(warning.message) for warning in recwarn)
    assert (steps.age.max(), warned) == ((8, True) if wrap else (30, False))
