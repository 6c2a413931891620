"""Gymnasium environments with families of tasks. Importing this package registers them."""

import gymnasium
import lazy_loader

# The names are listed in __init__.pyi.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)

for _module, _name, _time_limit in [
    ("gridworld", "ObjectGridworld", None),
    ("car", "TwoFlagCarFixed", 999),
    ("car", "TwoFlagCarVariable", 999),
    ("maze", "PointMaze", 100),
    ("robots", "ReacherGoal", 50),
    ("robots", "CheetahVelocity", 200),
]:
    gymnasium.register(
        f"mtirl/{_name}-v0",
        entry_point=f"mtirl_envs.{_module}:{_name}",
        vector_entry_point=None if _module == "robots" else f"mtirl_envs.vector:Vector{_name}",
        max_episode_steps=_time_limit,
    )
