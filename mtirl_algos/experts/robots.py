"""The MuJoCo robots' experts: a controller for the arm, and a trained policy for the cheetah."""

import math
from collections.abc import Mapping
from functools import cache
from pathlib import Path

import numpy as np

from mtirl_algos.experts.runner import Policy
from mtirl_envs.errors import check_number
from mtirl_envs.robots import FOREARM, UPPER_ARM
from mtirl_envs.tasks import GoalTask, VelocityTask

# Written by scripts/train_cheetah_expert.py, for this range of targets.
CHEETAH_WEIGHTS, CHEETAH_VELOCITIES = Path(__file__).with_name("cheetah.npz"), (0, 4)
_STIFFNESS, _DAMPING, _ELBOW_LIMIT = 1.2, 0.14, 3.0


def reacher_expert(task: GoalTask) -> Policy:
    """Steer both joints, with damping, to the angles that put the fingertip on the goal. The elbow bends left."""
    cosine = (task.x**2 + task.y**2 - UPPER_ARM**2 - FOREARM**2) / (2 * UPPER_ARM * FOREARM)
    elbow = math.acos(np.clip(cosine, math.cos(_ELBOW_LIMIT), 1))
    shoulder = math.atan2(task.y, task.x) - math.atan2(FOREARM * math.sin(elbow), UPPER_ARM + FOREARM * math.cos(elbow))

    def act(obs: np.ndarray) -> np.ndarray:
        errors = (shoulder, elbow) - np.arctan2(obs[:, 2:4], obs[:, :2])
        # Only the shoulder can go all the way round.
        errors[:, 0] = (errors[:, 0] + math.pi) % math.tau - math.pi
        return np.clip(_STIFFNESS * errors - _DAMPING * obs[:, 4:6], -1, 1).astype(np.float32)

    return act


def cheetah_expert(task: VelocityTask) -> Policy:
    check_number("The velocity for the cheetah's expert", task.velocity, *CHEETAH_VELOCITIES)
    return lambda obs: tanh_policy(_cheetah_weights(), np.insert(obs, obs.shape[1], task.velocity, axis=1))


def tanh_policy(weights: Mapping[str, np.ndarray], obs: np.ndarray) -> np.ndarray:
    """The actions of a network with two hidden layers, on observations less `mean` over `scale`."""
    hidden = (obs - weights["mean"]) / weights["scale"]
    for layer in "01":
        hidden = np.tanh(hidden @ weights[f"w{layer}"] + weights[f"b{layer}"])
    return np.clip(hidden @ weights["w2"] + weights["b2"], -1, 1).astype(np.float32)


@cache
def _cheetah_weights() -> dict[str, np.ndarray]:
    with np.load(CHEETAH_WEIGHTS) as file:
        return dict(file)
