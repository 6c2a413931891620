"""Multi-task inverse reinforcement learning. Names load on first use, so the parts without torch import without it."""

from mtirl_envs._lazy import lazy_exports

__getattr__ = lazy_exports(
    __name__,
    {
        "data.continuous": ["Episode", "read_episodes", "write_episodes"],
        "data.model": ["Model", "fit"],
        "data.storage": ["load_model", "save_model"],
        "evaluation.distances": ["epic_distance", "regret"],
        "evaluation.heldout": ["held_out"],
        "evaluation.results": ["write_results"],
        "experiments.gridworld": ["reproduce_gridworld", "reproduce_transfer"],
        "experts.car": ["car_expert"],
        "experts.demonstrate": ["demonstrate"],
        "experts.gridworld": ["grid_expert"],
        "trainers.mce": ["GaussianPrior", "RegularizedMCEIRL"],
        "trainers.multitask": ["MultiTaskMCEIRL"],
        "trainers.seals": ["as_seals"],
        "trainers.vec_env": ["ArrayVecEnv"],
    },
)
