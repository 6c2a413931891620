"""Gymnasium environments with families of tasks. Importing this package registers them.

Gymnasium 0.29 runs `register` while it is itself half imported, so nothing here touches it at the top level.
"""

import lazy_loader

# The names are listed in __init__.pyi.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)


def register() -> None:
    """Add our ids to Gymnasium's registry. Calling it again does nothing."""
    from gymnasium.envs import registration

    for module, name, time_limit in [
        ("gridworld", "ObjectGridworld", None),
        ("car", "TwoFlagCarFixed", 999),
        ("car", "TwoFlagCarVariable", 999),
        ("maze", "PointMaze", 100),
        ("robots", "ReacherGoal", 50),
        ("robots", "CheetahVelocity", 200),
    ]:
        if f"mtirl/{name}-v0" not in registration.registry:
            registration.register(
                f"mtirl/{name}-v0",
                entry_point=f"mtirl_envs.{module}:{name}",
                vector_entry_point=None if module == "robots" else f"mtirl_envs.vector:Vector{name}",
                max_episode_steps=time_limit,
            )


register()
