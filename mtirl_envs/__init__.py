"""Gymnasium environments with families of tasks. Importing this package registers them.

Gymnasium 0.29 runs `register` while it is itself half imported, so nothing here touches it at the top level.
"""

from typing import TYPE_CHECKING

from mtirl_envs._lazy import lazy_exports

if TYPE_CHECKING:
    from mtirl_envs.car import TwoFlagCarFixed as TwoFlagCarFixed
    from mtirl_envs.car import TwoFlagCarVariable as TwoFlagCarVariable
    from mtirl_envs.gridworld import ObjectGridworld as ObjectGridworld
    from mtirl_envs.convert import as_mdp as as_mdp
    from mtirl_envs.layouts import generate_layout as generate_layout
    from mtirl_envs.sampling import ResampleTask as ResampleTask
    from mtirl_envs.sampling import sample_tasks as sample_tasks
    from mtirl_envs.mdp import TabularMDP as TabularMDP
    from mtirl_envs.tasks import CarTask as CarTask
    from mtirl_envs.tasks import GridTask as GridTask
    from mtirl_envs.vector import make_vec as make_vec

__getattr__ = lazy_exports(
    __name__,
    {
        "car": ["TwoFlagCarFixed", "TwoFlagCarVariable"],
        "convert": ["as_mdp"],
        "gridworld": ["ObjectGridworld"],
        "layouts": ["generate_layout"],
        "mdp": ["TabularMDP"],
        "sampling": ["ResampleTask", "sample_tasks"],
        "tasks": ["CarTask", "GridTask"],
        "vector": ["make_vec"],
    },
)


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
