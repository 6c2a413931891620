"""Multi-task inverse reinforcement learning. Names load on first use, so the parts without torch import without it."""

import lazy_loader

# The names are listed in __init__.pyi.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
