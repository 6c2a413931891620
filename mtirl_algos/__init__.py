"""Multi-task inverse reinforcement learning. Names load on first use, so the parts without torch import without it."""

from mtirl_envs._lazy import lazy_exports

__getattr__ = lazy_exports(__name__, {})
