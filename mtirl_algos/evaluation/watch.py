"""Watching an episode of an expert or of a saved model, in a window or as a picture."""

from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
from PIL import Image

from mtirl_algos.data.atomic import PathLike, staged_file
from mtirl_algos.data.model import Model
from mtirl_algos.data.names import Names
from mtirl_algos.experts.demonstrate import Actor, table_actor
from mtirl_algos.tabular import optimal_policy
from mtirl_envs.errors import InputError
from mtirl_envs.gridworld import ObjectGridworld
from mtirl_envs.mdp import TabularMDP


def model_actor(grid: ObjectGridworld, model: Model, task: Any, rng: np.random.Generator) -> Actor:
    """Overlay a task's learned reward and its optimal policy on `grid`, and act on that policy."""
    domain, shape = model.domain, grid.mdp.available.shape
    states, actions = Names(shape[0]).numbers(domain.states), Names(shape[1]).numbers(domain.actions)
    fitted = domain.mdp.transitions.tocoo()
    real = ~domain.mdp.terminal[fitted.col]
    state, action = np.divmod(fitted.row[real], domain.mdp.n_actions)
    state, action, following = states[state], actions[action], states[fitted.col[real]]
    known = not len(state) or min(state.min(), action.min(), following.min()) >= 0
    if not known or not grid.mdp.transitions[state * shape[1] + action, following].all():
        raise InputError("The model was fitted on other dynamics than this gridworld's. Give its layout with --layout.")
    state, action = np.nonzero(domain.mdp.available)
    learned = np.broadcast_to(model.reward(task).reshape(len(states), -1), domain.mdp.available.shape)[state, action]
    # What estimated dynamics never saw is taken to be as bad as the worst that they did.
    reward = np.full(shape, learned.min())
    reward[states[state], actions[action]] = learned
    policy = optimal_policy(TabularMDP(grid.mdp.transitions, None, domain.mdp.horizon, domain.mdp.discount), reward)
    grid.set_overlay(reward, policy)
    return table_actor(policy.reshape(-1, *shape), rng)


def episode_frames(env: gym.Env, act: Actor, seed: int | None = None) -> Iterator[np.ndarray]:
    """Run one episode in an environment that renders as ``rgb_array``."""
    observation, step, ended = env.reset(seed=seed)[0], 0, False
    yield np.asarray(env.render())
    while not ended:
        observation, _, terminated, truncated, _ = env.step(act(np.array([observation]), step)[0])
        step, ended = step + 1, terminated or truncated
        yield np.asarray(env.render())


def save_frames(frames: Iterable[np.ndarray], path: PathLike, fps: float) -> None:
    """Write a ``.gif`` of all the frames, or a ``.png`` of the last."""
    if Path(path).suffix.lower() not in (".gif", ".png"):
        raise InputError(f"{path} must end in .gif, for the episode, or .png, for its last frame.")
    with staged_file(path) as scratch:
        if scratch.suffix.lower() == ".png":
            Image.fromarray(deque(frames, maxlen=1)[0]).save(scratch, optimize=True)
            return
        images = map(Image.fromarray, frames)
        # One palette for all frames keeps colours from flickering, and the file small.
        first = next(images).quantize(255, Image.Quantize.MAXCOVERAGE, dither=Image.Dither.NONE)
        rest = (image.quantize(palette=first, dither=Image.Dither.NONE) for image in images)
        first.save(scratch, save_all=True, append_images=rest, duration=round(1000 / fps, -1), loop=0, optimize=False)


def show_frames(frames: Iterable[np.ndarray], fps: float) -> None:
    """Show frames in a window, until they end or it is closed."""
    from mtirl_envs.rendering.canvas import Window

    with closing(Window(fps)) as window:
        for frame in frames:
            window.show(frame)
            if window.take_keys() is None:
                return
