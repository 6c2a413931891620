"""A policy's action distributions with their derivatives, on arrays that have a column for each sample."""

import math

import numpy as np
from scipy.special import log_ndtr

_LOG_ROOT_TAU = math.log(math.tau) / 2


class Gaussian:
    """Independent normal actions.

    Args:
        mean: shape (A, N).
        log_std: shape (A, 1) or (A, N).
    """

    def __init__(self, mean: np.ndarray, log_std: np.ndarray) -> None:
        self.mean, self.log_std, self.std = mean, log_std, np.exp(log_std)

    def sample(self, rng: np.random.Generator) -> np.ndarray:
        """Shape (N, A), as every `acts` here has."""
        return (self.mean + self.std * rng.standard_normal(self.mean.shape, np.float32)).T

    def _standardized(self, acts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        z = (acts.T - self.mean) / self.std
        return z, -0.5 * z * z - (self.log_std + _LOG_ROOT_TAU)

    def log_prob(self, acts: np.ndarray) -> np.ndarray:
        return self._standardized(acts)[1].sum(0)

    def entropy(self) -> np.ndarray:
        return np.zeros_like(self.mean[0]) + (self.log_std + (0.5 + _LOG_ROOT_TAU)).sum(0)

    def backward(self, acts: np.ndarray, by_log_prob: np.ndarray, by_entropy: np.ndarray) -> list[np.ndarray]:
        """From a loss's derivatives by `log_prob` and `entropy`, those by the mean and by a shared log_std."""
        z = (acts.T - self.mean) / self.std
        return [by_log_prob * z / self.std, (z * z - 1).dot(by_log_prob) + by_entropy.sum()]

    def clipped(self, acts: np.ndarray, low: np.ndarray, high: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """log π of actions that were clipped to bounds of shape (A, 1), and its derivative by the mean.

        An action at a bound has the whole mass of the tail beyond it.
        """
        slope, log_prob = self._standardized(acts)
        side = (low >= acts.T).astype(np.float32) - (high <= acts.T)
        at = side.nonzero()
        z = slope[at]
        log_prob[at] = tail = log_ndtr(side[at] * z)
        slope[at] = -side[at] * np.exp(-0.5 * z**2 - _LOG_ROOT_TAU - tail)
        return log_prob.sum(0), slope / self.std


class Categorical:
    """One of A actions, by logits of shape (A, N). Its methods are those of `Gaussian`."""

    def __init__(self, logits: np.ndarray) -> None:
        shifted = logits - logits.max(0)
        self.logs = shifted - np.log(np.exp(shifted).sum(0))

    def sample(self, rng: np.random.Generator) -> np.ndarray:
        return (self.logs + rng.gumbel(size=self.logs.shape)).argmax(0)

    def _chosen(self, acts: np.ndarray) -> np.ndarray:
        return np.arange(len(self.logs))[:, None] == acts.ravel()

    def log_prob(self, acts: np.ndarray) -> np.ndarray:
        return self.logs.sum(0, where=self._chosen(acts))

    def entropy(self) -> np.ndarray:
        return -(np.exp(self.logs) * self.logs).sum(0)

    def backward(self, acts: np.ndarray, by_log_prob: np.ndarray, by_entropy: np.ndarray) -> list[np.ndarray]:
        probs = np.exp(self.logs)
        return [by_log_prob * (self._chosen(acts) - probs) - by_entropy * probs * (self.logs + self.entropy())]

    def clipped(self, acts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return self.log_prob(acts), self._chosen(acts) - np.exp(self.logs)
