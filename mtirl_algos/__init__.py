"""Multi-task inverse reinforcement learning. Names load on first use, so the parts without torch import without it."""

from importlib import import_module
from typing import Any

_MODULES = {
    "data.continuous": ["Episode", "read_episodes", "write_episodes"],
    "data.model": ["Model", "fit"],
    "data.storage": ["load_model", "save_model"],
    "evaluation.distances": ["epic_distance", "regret"],
    "evaluation.heldout": ["held_out"],
    "evaluation.results": ["write_results"],
    "experiments.car": ["reproduce_car"],
    "experiments.few_shot": ["reproduce_few_shot"],
    "experiments.gridworld": ["reproduce_gridworld", "reproduce_transfer"],
    "experts.car": ["car_expert"],
    "experts.demonstrate": ["demonstrate"],
    "experts.gridworld": ["grid_expert"],
    "trainers.airl": ["FastAIRL"],
    "trainers.mce": ["GaussianPrior", "RegularizedMCEIRL"],
    "trainers.multitask": ["MultiTaskMCEIRL"],
    "trainers.reptile": ["ReptileAIRL"],
    "trainers.saving": ["load_policy", "load_reward"],
    "trainers.seals": ["as_seals"],
    "trainers.settings": ["AIRLSettings", "PriorSettings", "ReptileSettings"],
    "trainers.shared": ["SharedAIRL"],
    "trainers.vec_env": ["ArrayVecEnv"],
}


def __getattr__(name: str) -> Any:
    for module, names in _MODULES.items():
        if name in names:
            return getattr(import_module(f"mtirl_algos.{module}"), name)
    raise AttributeError(f"module 'mtirl_algos' has no attribute {name!r}")
