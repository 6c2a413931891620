"""Making the environment that a command names."""

import json
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

import click

from mtirl_algos.cli.options import LAYOUT, together

environment_options = together(
    click.argument("env_id"),
    click.option("--layout", type=LAYOUT, help="The gridworld's layout. [default: paper]"),
    click.option("--set", "settings", multiple=True, metavar="KEY=VALUE...", help="As in: --set slip=0 horizon=30"),
    click.option("--seed", type=click.IntRange(0), default=0),
)


def parsed(text: str) -> Any:
    with suppress(ValueError):
        return json.loads(text)
    return text


def make(env_id: str, layout: Any, settings: tuple[str, ...], any_id: bool = False, **kwargs: Any) -> Any:
    """One of our environments or, with `any_id`, whichever Gymnasium finds."""
    import inspect

    import gymnasium as gym

    import mtirl_envs
    from mtirl_envs.errors import InputError, check_choice, check_count

    env_id = env_id.removeprefix("mtirl_envs:")
    pairs = {key: parsed(value) for key, _, value in (setting.partition("=") for setting in settings)}
    pairs |= {"layout": layout} if layout else {}
    if any_id and not env_id.startswith("mtirl/"):
        # In "module:id", the module may be a file in this folder.
        if ":" in env_id and str(Path.cwd()) not in sys.path:
            sys.path.append(str(Path.cwd()))
        try:
            return gym.make(env_id, **pairs | kwargs)
        except (gym.error.Error, ImportError, TypeError) as error:
            raise InputError(f"Cannot make {env_id}: {error}") from error
    check_choice("environment", env_id, [name for name in gym.registry if name.startswith("mtirl/")])
    parameters = inspect.signature(getattr(mtirl_envs, gym.spec(env_id).name)).parameters
    allowed = [name for name in parameters if name not in ("task", "render_mode")]
    allowed += ["max_episode_steps"] if gym.spec(env_id).max_episode_steps else []
    for key in pairs:
        check_choice(f"setting of {env_id}", key, allowed)
    check_count("max_episode_steps", pairs.get("max_episode_steps", 1), 1, 1_000_000)
    return gym.make(env_id, **pairs, **kwargs)


def is_ours(env: Any) -> bool:
    from mtirl_envs.base import TaskEnv

    return isinstance(env.unwrapped, TaskEnv)


def on_task(env: Any, name: str) -> Any:
    """Set one of our environments to the task that `demos` or `play` called `name`. Any other name changes nothing."""
    core = env.unwrapped
    if not is_ours(env):
        return env
    if name in core.named_tasks:
        core.set_task(name)
    elif all("=" in pair for pair in name.split(" ")):
        core.set_task({key: parsed(value) for key, _, value in (pair.partition("=") for pair in name.split(" "))})
    return env
