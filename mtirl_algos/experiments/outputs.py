"""The table and the figures that an experiment leaves in its folder."""

from collections.abc import Mapping
from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure

from mtirl_algos._runtime.atomic import PathLike, refuse_to_replace, staged_files
from mtirl_algos.data.tables import write_table

TABLE = "results.csv"
CAR_FIGURES = ("figure.png", "replanned.png", "rewards.png")
META_FIGURES = ("figure.png", "maze.png")
# How each experiment's table opens, and the figures that go with it.
_OPENINGS = {
    b"method,target,demos,seed,": CAR_FIGURES[:1],
    b"method,case,target,demos,seed,": CAR_FIGURES,
    b"method,family,target,demos,seed,": CAR_FIGURES[:1],
    b"method,family,split,target,demos,seed,": META_FIGURES,
}


def claim_outputs(out: PathLike | None, overwrite: bool, figures: tuple[str, ...] = CAR_FIGURES[:1]) -> list[Path]:
    """Check that the table and `figures` may be written into `out`, and return an earlier experiment's there."""
    if out is None:
        return []
    table, earlier = Path(out, TABLE), []
    if table.is_file() and Path(out, "runs").is_dir():
        text = table.read_bytes()
        for opening in filter(text.startswith, _OPENINGS):
            earlier = [table, *(Path(out, name) for name in _OPENINGS[opening])]
    if not overwrite:
        refuse_to_replace(path for name in (TABLE, *figures) if (path := Path(out, name)) not in earlier)
    return earlier


def save_outputs(out: PathLike, overwrite: bool, results: pd.DataFrame, figures: Mapping[str, Figure]) -> None:
    with staged_files(lambda staged: claim_outputs(out, overwrite, tuple(figures))) as stage:
        write_table(results, stage(Path(out, TABLE)))
        for name, figure in figures.items():
            figure.savefig(stage(Path(out, name)), dpi=120)
