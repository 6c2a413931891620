"""Gymnasium environments with families of tasks. Importing this package registers them.

Gymnasium 0.29 runs `register` while it is itself half imported, so nothing here touches it at the top level.
"""

from importlib import import_module
from typing import Any

_MODULES = {
    "car": ["TwoFlagCarFixed", "TwoFlagCarVariable"],
    "convert": ["as_mdp"],
    "gridworld": ["ObjectGridworld"],
    "layouts": ["generate_layout"],
    "mdp": ["TabularMDP"],
    "sampling": ["ResampleTask", "sample_tasks"],
    "tasks": ["CarTask", "GridTask"],
    "vector": ["make_vec"],
}


def __getattr__(name: str) -> Any:
    for module, names in _MODULES.items():
        if name in names:
            return getattr(import_module(f"mtirl_envs.{module}"), name)
    raise AttributeError(f"module 'mtirl_envs' has no attribute {name!r}")


def register() -> None:
    """Add our ids to Gymnasium's registry. Calling it again does nothing."""
    from gymnasium.envs import registration

    for module, name, time_limit in [
        ("gridworld", "ObjectGridworld", None),
        ("car", "TwoFlagCarFixed", 999),
        ("car", "TwoFlagCarVariable", 999),
    ]:
        if f"mtirl/{name}-v0" not in registration.registry:
            registration.register(
                f"mtirl/{name}-v0",
                entry_point=f"mtirl_envs.{module}:{name}",
                vector_entry_point=f"mtirl_envs.vector:Vector{name}",
                max_episode_steps=time_limit,
            )


register()
