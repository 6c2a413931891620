"""A logger for imitation's trainers that prints nothing. imitation's default prints, and leaves a folder behind."""

from imitation.util.logger import HierarchicalLogger
from stable_baselines3.common.logger import Logger, configure

from mtirl_algos._runtime.atomic import PathLike


def quiet_logger(log_dir: PathLike | None = None) -> HierarchicalLogger:
    """Make a logger for any of imitation's adversarial or MCE IRL trainers, which prints nothing.

    Args:
        log_dir: a folder for TensorBoard logs of each round's means. By default nothing is written.

    Returns:
        The value for a trainer's `custom_logger`.
    """
    logger = HierarchicalLogger(Logger(None, []) if log_dir is None else configure(str(log_dir), ["tensorboard"]), [])
    # `accumulate_means` would make a folder for each of these.
    logger._cached_loggers.update(gen=Logger(None, []), disc=Logger(None, []))
    return logger
