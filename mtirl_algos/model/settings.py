"""How a tabular model is fitted."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from mtirl_algos._runtime.keywords import keyword
from mtirl_algos.tabular.inference.fit import check_settings
from mtirl_algos.tabular.inference.switching import MAX_MODES
from mtirl_envs.errors import InputError, check_choice, check_count


@dataclass(frozen=True)
class Settings:
    """The method ``adapt`` marks tasks that were fitted under another model's prior."""

    method: str = "multitask"
    strength: float | str = "auto"
    estimate: str = "mode"
    objective: str = "likelihood"
    clusters: int | str | None = None
    seed: int = 0
    cluster_by: str = "episode"
    errors: str = "robust"
    modes: int | str | None = None

    def __post_init__(self) -> None:
        check_settings("single" if self.method == "adapt" else self.method, self.strength, self.estimate)
        check_count("seed", self.seed, 0)
        check_choice("cluster_by", self.cluster_by, ("episode", "task"))
        check_choice("errors", self.errors, ("robust", "classical"))
        if self.cluster_by != "episode" and self.clusters is None:
            raise InputError(
                f"{keyword('cluster_by', 'task')} says what clusters group. Give {keyword('clusters', 'auto')} too."
            )
        if self.modes not in (None, "auto"):
            check_count("modes, unless it is 'auto',", self.modes, 1, MAX_MODES)
        if self.clusters is not None and self.modes is not None:
            raise InputError("Clusters are modes that never switch. Give one or the other.")
        if self.is_mixture and (self.method == "joint" or self.objective != "likelihood"):
            kind = "Clusters" if self.modes is None else "Modes"
            raise InputError(f"{kind} need a reward each and a likelihood. Use the method multitask or single.")
        # NumPy's numbers would not survive JSON.
        vars(self).update({name: np.asarray(value).item() for name, value in vars(self).items()})

    @property
    def is_mixture(self) -> bool:
        return self.clusters is not None or self.modes is not None

    def instead(self, modes: int | None = None, **changes: Any) -> Settings:
        """With these changes, and otherwise no clusters or modes."""
        return replace(self, clusters=None, cluster_by="episode", modes=modes, **changes)
