"""Cells that say that nothing is there."""

import numpy as np
import pandas as pd

from mtirl_algos.data.names import MARKERS, MAYBE_MARKERS, Names, canonical, is_number
from mtirl_algos.data.tables import Column
from mtirl_envs.arrays import BoolArray

# Python writes None for no action, and a table of doses may too. This much of it is likelier an action.
_MAX_NONE_SHARE = 0.25


def blanks(column: Column, known: Names | None, expected: BoolArray | None = None) -> BoolArray:
    """For each row, whether its cell is empty or holds a mark such as NA.

    Args:
        known: names that are never marks. Without them, a word that could be either, such as ``none``, is a mark only
            among numbers, or if it stands nowhere but in the `expected` rows.
    """
    if isinstance(column.values, np.ndarray) and column.values.dtype.kind in "iub":
        return np.zeros(len(column.values), dtype=bool)
    codes, values = pd.factorize(column.values)
    names = [canonical(value) for value in values.tolist()]
    sure = np.array([not name or name.casefold() in MARKERS or name == "None" for name in names], dtype=bool)
    maybe = np.array([name.casefold() in MAYBE_MARKERS for name in names], dtype=bool)
    if known is not None:
        return np.append((sure | maybe) & (known.numbers(names) < 0), True)[codes]
    others = [name for name, mark in zip(names, sure | maybe, strict=True) if not mark]
    if others and all(map(is_number, others)):
        return np.append(sure | maybe, True)[codes]
    elsewhere = codes if expected is None else codes[~expected]
    uses = np.bincount(elsewhere + 1, minlength=len(names) + 1)[1:]
    if "None" in names and uses[code := names.index("None")] > _MAX_NONE_SHARE * len(elsewhere):
        raise column.error(
            np.argmax(codes == code),
            f"{column.name} is 'None' in {uses[code]:,} rows, which could be a name or mean that it is missing. "
            "If it is a name, change it or give a transitions file that has it. If not, leave those cells empty.",
        )
    return np.append(sure | (maybe & (uses == 0)), True)[codes]


def check_lost_names(column: Column, known: Names) -> None:
    """pandas reads the names NA, None and null as NaN, and those rows must not then pass for rows without one."""
    marks = [name for name in ([] if known.numbered else known) if name in ("NA", "N/A", "None", "null", "NULL")]
    if marks and (empty := np.asarray(pd.isna(column.values))).any():
        present = {canonical(value) for value in pd.unique(column.values).tolist() if not pd.isna(value)}
        if lost := [name for name in marks if name not in present]:
            raise column.error(
                empty.argmax(),
                f"{column.name} is empty, which could be the {column.name} {lost[0]!r} as pandas reads it. "
                "Read the file with keep_default_na=False, or give its path.",
            )
