"""imitation's default logger prints, and leaves a temporary folder behind."""

from imitation.util.logger import HierarchicalLogger
from stable_baselines3.common.logger import Logger


def quiet_logger() -> HierarchicalLogger:
    return HierarchicalLogger(Logger(None, []), [])
