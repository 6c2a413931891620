"""How a tabular model is fitted."""

from dataclasses import dataclass

import numpy as np

from mtirl_algos.tabular.inference.fit import check_settings
from mtirl_envs.errors import InputError, check_count


@dataclass(frozen=True)
class Settings:
    """The method ``adapt`` marks tasks that were fitted under another model's prior."""

    method: str = "multitask"
    strength: float | str = "auto"
    estimate: str = "mode"
    objective: str = "likelihood"
    clusters: int | str | None = None
    seed: int = 0

    def __post_init__(self) -> None:
        check_settings("single" if self.method == "adapt" else self.method, self.strength, self.estimate)
        check_count("seed", self.seed, 0)
        if self.clusters is not None and (self.method == "joint" or self.objective != "likelihood"):
            raise InputError("Clusters need a reward each and a likelihood. Use the method multitask or single.")
        # NumPy's numbers would not survive JSON.
        vars(self).update({name: np.asarray(value).item() for name, value in vars(self).items()})
