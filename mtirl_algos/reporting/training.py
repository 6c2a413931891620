"""What ``mtirl train`` leaves in its folder: the model, its learning curve, and the check of its reward."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import pandas as pd
from matplotlib.figure import Figure

from mtirl_algos._runtime.archive import saved_kind
from mtirl_algos._runtime.atomic import check_writable, refuse_to_replace, staged_files
from mtirl_algos.data.tables import write_table
from mtirl_algos.model.storage import KIND

_MODEL, _CURVE, _FIGURE, _CHECK = _FILES = "model.npz", "curve.csv", "curve.png", "check.csv"
_COLUMNS = {
    "generator_return": "mean/gen/rollout/ep_rew_mean",
    "explorer_return": "mean/explorer/rollout/ep_rew_mean",
    "demonstrations_lead": "mean/check/newly_trained",
    "discriminator_loss": "mean/disc/disc_loss",
}
_PANELS = {
    "environment's return, with noisy actions": {"generator_return": "generator", "explorer_return": "explorer"},
    "the demonstrations' lead over the explorer, in learned reward a step": {"demonstrations_lead": "explorer"},
    "discriminator's loss": {"discriminator_loss": "loss"},
}


class LearningCurve:
    """A row for each round, from what a trainer has logged in it. Without `returns`, those columns stay empty."""

    def __init__(self, logger: Any, round_timesteps: int, returns: bool) -> None:
        self._logger, self._round_timesteps = logger, round_timesteps
        self._keys = {name: key if returns or not name.endswith("_return") else None for name, key in _COLUMNS.items()}
        self._rows: list[dict[str, Any]] = []

    def add(self, number: int) -> None:
        """The trainer's callback."""
        logged = {name: self._logger.name_to_value.get(key) for name, key in self._keys.items()}
        self._rows.append({"steps": (number + 1) * self._round_timesteps, **logged})

    def table(self) -> pd.DataFrame:
        return pd.DataFrame(self._rows, dtype=float).astype({"steps": int})

    def figure(self) -> Figure:
        table, figure = self.table(), Figure(figsize=(7, 8), layout="constrained")
        panels = {title: lines for title, lines in _PANELS.items() if all(map(self._keys.get, lines))}
        for axes, (title, lines) in zip(figure.subplots(len(panels), sharex=True), panels.items(), strict=True):
            for column, label in lines.items():
                color = {"generator": "C0", "explorer": "C1"}.get(label, "black")
                axes.plot(table["steps"], table[column], ".-", color=color, label=label)
            axes.set_title(title)
            axes.grid(alpha=0.25)
        figure.axes[0].legend()
        axes.set_xlabel("environment steps")
        return figure


def claim_training(out: Path, overwrite: bool) -> list[Path]:
    """Check that the files may be written into `out`, and return those that an earlier run left there."""
    check_writable(out, folder=True)
    paths, header = [out / name for name in _FILES], ",".join(["steps", *_COLUMNS]).encode()
    for path in paths:
        check_writable(path)
    model, curve = paths[:2]
    if (
        model.is_file()
        and curve.is_file()
        and saved_kind(model) not in (None, KIND)
        and curve.read_bytes().startswith(header)
    ):
        return paths
    if not overwrite:
        refuse_to_replace(paths)
    return []


def write_training(
    out: Path, overwrite: bool, save: Callable[[Path], None], curve: LearningCurve, checks: Mapping[str, pd.DataFrame]
) -> None:
    """Write all the files or none."""
    with staged_files(lambda _: claim_training(out, overwrite)) as stage:
        save(stage(out / _MODEL))
        write_table(curve.table(), stage(out / _CURVE))
        curve.figure().savefig(stage(out / _FIGURE), dpi=110)
        write_table(pd.concat(checks, names=["task", "policy"]).reset_index(), stage(out / _CHECK))
