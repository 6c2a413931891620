"""How far a new episode lies from those that a meta-learner has seen."""

import numpy as np
from scipy.spatial.distance import cdist

_MOST_PROBES, _USUAL, _MARGIN = 256, 0.95, 2.0
_LEAST_GAP = 0.05  # as a share of the episodes' spread, for when they are near copies of each other


class Neighbours:
    """Known episodes, each as a row of numbers.

    The unit of distance is twice the gap that 95 % of them have, at most, to their nearest other one.
    """

    def __init__(self, known: np.ndarray) -> None:
        self._known = known
        probes = known[:: -(-len(known) // _MOST_PROBES)]
        gaps = np.partition(cdist(probes, known), 1, axis=1)[:, 1]
        spread = np.sqrt(known.var(axis=0).sum())
        self._unit = _MARGIN * max(np.quantile(gaps, _USUAL), _LEAST_GAP * spread, 1e-6)

    def novelty(self, new: np.ndarray) -> np.ndarray:
        """Each row's distance from the nearest known one."""
        return cdist(new, self._known).min(axis=1) / self._unit
