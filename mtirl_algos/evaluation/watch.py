"""Watching an episode of an expert or of a saved model, in a window or as a picture."""

from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
from PIL import Image
from PIL.PngImagePlugin import PngInfo

from mtirl_algos._runtime.atomic import PathLike, refuse_to_replace, staged_file
from mtirl_algos.data.names import Names
from mtirl_algos.data.observations import as_given, as_rows
from mtirl_algos.experts.demonstrate import table_actor
from mtirl_algos.experts.runner import Policy
from mtirl_algos.model.model import Model
from mtirl_algos.tabular import optimal_policy
from mtirl_envs.convert import wrapped_limit
from mtirl_envs.errors import InputError
from mtirl_envs.gridworld import ObjectGridworld
from mtirl_envs.mdp import MAX_ENDLESS_DISCOUNT, TabularMDP

_MARK = "Drawn by mtirl render"
_LONGEST_FILM = 2000  # steps of an environment without a time limit


def model_actor(grid: ObjectGridworld, model: Model, task: Any, rng: np.random.Generator) -> Policy:
    """Overlay a task's learned reward and its optimal policy on `grid`, and act on that policy."""
    domain, shape = model.domain_of(task), grid.mdp.available.shape
    states, actions = Names(shape[0]).numbers(domain.states), Names(shape[1]).numbers(domain.actions)
    fitted = domain.known_moves.tocoo()
    real = ~domain.mdp.terminal[fitted.col]
    state, action = np.divmod(fitted.row[real], domain.mdp.n_actions)
    state, action, following = states[state], actions[action], states[fitted.col[real]]
    known = not len(state) or min(state.min(), action.min(), following.min()) >= 0
    if not known or not grid.mdp.transitions[state * shape[1] + action, following].all():
        raise InputError("The model was fitted on other dynamics than this gridworld's. Give it that layout.")
    state, action = np.nonzero(domain.mdp.available)
    learned = np.broadcast_to(model.reward(task).reshape(len(states), -1), domain.mdp.available.shape)[state, action]
    # What estimated dynamics never saw is taken to be as bad as the worst that they did.
    reward = np.full(shape, learned.min())
    reward[states[state], actions[action]] = learned
    horizon = domain.mdp.horizon
    discount = min(domain.mdp.discount, 1 if horizon else MAX_ENDLESS_DISCOUNT)
    policy = optimal_policy(TabularMDP(grid.mdp.transitions, None, horizon, discount), reward)
    grid.set_overlay(reward, policy)
    return table_actor(policy.reshape(-1, *shape), rng)


def episode_frames(
    env: gym.Env, act: Policy, seed: int | None = None, rewards: list[float] | None = None
) -> Iterator[np.ndarray]:
    """Run one episode in an environment that renders as ``rgb_array``, and add each step's reward to `rewards`."""
    observation = env.reset(seed=seed)[0]
    yield np.asarray(env.render())
    for _step in range(wrapped_limit(env) or getattr(env.unwrapped, "horizon", None) or _LONGEST_FILM):
        observation, reward, terminated, truncated, _ = env.step(act(as_given(as_rows([observation])))[0])
        if rewards is not None:
            rewards.append(float(reward))
        yield np.asarray(env.render())
        if terminated or truncated:
            return


def save_frames(frames: Iterable[np.ndarray], path: PathLike, fps: float, overwrite: bool = False) -> None:
    """Write a ``.gif`` of all the frames, or a ``.png`` of the last. Only `overwrite` replaces another's picture."""
    if Path(path).suffix.lower() not in (".gif", ".png"):
        raise InputError(f"{path} must end in .gif, for the episode, or .png, for its last frame.")
    if not (overwrite or _is_ours(path)):
        refuse_to_replace([Path(path)], "bears no mark of mtirl's")
    with staged_file(path) as scratch:
        if scratch.suffix.lower() == ".png":
            (text := PngInfo()).add_text("comment", _MARK)
            Image.fromarray(deque(frames, maxlen=1)[0]).save(scratch, optimize=True, pnginfo=text)
            return
        images = map(Image.fromarray, frames)
        # One palette for all frames keeps colours from flickering, and the file small.
        first = next(images).quantize(255, Image.Quantize.MAXCOVERAGE, dither=Image.Dither.NONE)
        rest = (image.quantize(palette=first, dither=Image.Dither.NONE) for image in images)
        timing = {"duration": round(1000 / fps, -1), "loop": 0}
        first.save(scratch, None, save_all=True, append_images=rest, optimize=False, comment=_MARK, **timing)


def _is_ours(path: PathLike) -> bool:
    with suppress(OSError), Image.open(path) as image:
        return image.info.get("comment") in (_MARK, _MARK.encode())
    return False


def show_frames(frames: Iterable[np.ndarray], fps: float) -> None:
    """Show frames in a window, until they end or it is closed."""
    from mtirl_envs.rendering.canvas import Window

    with closing(Window(fps)) as window:
        for frame in frames:
            window.show(frame)
            if window.take_keys() is None:
                return
