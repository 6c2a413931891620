"""Save small files of every kind with the installed release, and what it answers about them.

    python tests/released/make.py FOLDER

Run it once for each released format version, with that release installed. `version_1` is from commit 6ef849f.
"""

import sys
from contextlib import suppress
from functools import partial
from pathlib import Path

import gymnasium as gym
import numpy as np
import pandas as pd

import mtirl_algos as mtirl

SAMPLE = Path(__file__).parents[2] / "examples" / "data"
EXITS = pd.DataFrame(
    [
        ("hall", "on", "fork", 0.8),
        ("hall", "on", "hall", 0.2),
        ("hall", "wait", "hall", 1),
        ("fork", "on", "cheese", 1),
        ("fork", "wait", "water", 0.5),
        ("fork", "wait", "hall", 0.5),
    ],
    columns=["state", "action", "next_state", "probability"],
)
EXIT_FEATURES = pd.DataFrame({"state": ["hall", "fork", "cheese", "water"], "light": [1, 0, 3, 0], "cost": 1})
ROUTES = ["hall wait hall on fork on", "hall on fork wait", "hall on fork wait hall on hall on fork on"]
EXIT_DEMOS = pd.DataFrame(
    [
        (task, episode, *pair)
        for task, routes in {"a": [0, 0, 1, 2], "b": [1, 1, 1, 2], "c": [0, 2]}.items()
        for episode, route in enumerate(routes)
        for pair in np.reshape(ROUTES[route].split(), (-1, 2))
    ],
    columns=["task", "episode", "state", "action"],
)
ANIMALS = (SAMPLE / "demos.csv", SAMPLE / "transitions.csv", SAMPLE / "features.csv")
TABULAR = {
    "stationary": (ANIMALS, {}),
    "horizon": (ANIMALS[:2], {"horizon": 30}),
    "clusters": (ANIMALS, {"clusters": 2}),
    "estimated": (ANIMALS[:1], {"features": "state-action"}),
    "terminal_states": ((EXIT_DEMOS, EXITS), {"estimate": "mean"}),
    "terminal_features": ((EXIT_DEMOS, EXITS, EXIT_FEATURES), {}),
    "terminal_horizon": ((EXIT_DEMOS, EXITS, EXIT_FEATURES), {"horizon": 6}),
}
TRAINERS = ["airl", "own_ppo", "own_sac", "reptile", "shared"]
ROUNDS, STOPPED_AFTER = 6, 3


def tabular_answers(model, demonstrations):
    return {
        "weights": model.weights.to_numpy(),
        "policies": np.array([model.policy(task) for task in model.tasks]),
        "scores": model.score(demonstrations)["log_likelihood"].to_numpy(),
        "adapted": model.adapt(demonstrations, estimate="mode").weights.to_numpy(),
    }


def trainer(name, folder):
    episodes = mtirl.read_episodes(folder / "cars.npz")
    envs = {task: partial(gym.make, "mtirl_envs:mtirl/TwoFlagCarFixed-v0", task=task) for task in episodes}
    settings = mtirl.AIRLSettings(
        n_envs=2, n_steps=16, batch_size=32, hidden=(8,), cloning_updates=3, gen_replay_buffer_capacity=128
    )
    common = {"settings": settings, "rng": np.random.default_rng(0)}
    if name.startswith("own"):
        from stable_baselines3 import PPO, SAC

        venv = mtirl.ArrayVecEnv(envs["left"](), 2)
        generator = partial(PPO, n_steps=32) if name == "own_ppo" else partial(SAC, buffer_size=300, train_freq=16)
        algo = generator("MlpPolicy", venv, policy_kwargs={"net_arch": [8]}, seed=0)
        return mtirl.FastAIRL(demonstrations=episodes["left"], venv=venv, gen_algo=algo, **common)
    if name == "airl":
        return mtirl.FastAIRL(demonstrations=episodes["left"], venv=envs["left"], **common)
    kind = {"reptile": mtirl.ReptileAIRL, "shared": mtirl.SharedAIRL}[name]
    return kind(demonstrations=episodes, envs=envs, **common)


def adversarial_answers(policy, reward, folder):
    episode = mtirl.read_episodes(folder / "cars.npz")["right"][0]
    done = np.arange(len(episode)) == len(episode) - 1
    return {
        "actions": policy.predict(episode.obs, deterministic=True)[0],
        "rewards": reward.predict(episode.obs[:-1], episode.acts, episode.obs[1:], done),
    }


def trainer_answers(learner, folder):
    if not isinstance(learner, mtirl.FastAIRL):
        make_env = partial(gym.make, "mtirl_envs:mtirl/TwoFlagCarFixed-v0", task="right")
        learner = learner.adapt(mtirl.read_episodes(folder / "cars.npz")["right"], make_env, 0)
    return adversarial_answers(learner.policy, learner.reward_test, folder)


def main(folder):
    def stop(number):
        if number == STOPPED_AFTER:
            raise KeyboardInterrupt

    answers = {}
    for name, (inputs, settings) in TABULAR.items():
        model = mtirl.fit(*inputs, **settings)
        if name == "stationary":
            mtirl.write_results(model, folder / name, mtirl.held_out(model))
        mtirl.save_model(model, folder / name)
        answers[name] = tabular_answers(model, inputs[0])
    cars = {task: gym.make("mtirl_envs:mtirl/TwoFlagCarFixed-v0", task=task) for task in ("left", "right")}
    mtirl.write_episodes(folder / "cars.npz", {task: mtirl.demonstrate(car, 1, 0) for task, car in cars.items()})
    for name in TRAINERS:
        learner = trainer(name, folder)
        steps = ROUNDS * learner.round_timesteps
        learner.train(steps)
        learner.save(folder / name)
        answers[name] = trainer_answers(learner, folder)
        with suppress(KeyboardInterrupt):
            checkpoint = {"checkpoint": folder / f"{name}_checkpoint", "checkpoint_every": STOPPED_AFTER}
            trainer(name, folder).train(steps, stop, **checkpoint)
    flat = {f"{name} {key}": value for name, found in answers.items() for key, value in found.items()}
    np.savez_compressed(folder / "answers.npz", **flat)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
