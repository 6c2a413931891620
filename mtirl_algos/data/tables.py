"""Tables as people save them, read so that every complaint can name its line."""

import csv
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import takewhile
from os import PathLike as OsPathLike
from pathlib import Path
from typing import Any, TextIO

import numpy as np
import pandas as pd

from mtirl_algos._runtime.atomic import PathLike
from mtirl_algos._runtime.keywords import keyword
from mtirl_algos.data.csv_file import CsvFile
from mtirl_envs.arrays import FloatArray, IntArray
from mtirl_envs.errors import InputError, check_choice, listing

_NAMED = ("task", "episode", "state", "action", "next_state", "goal", "previous_state", "previous_action")
ROLES, _LABELS = (*_NAMED, "step", "probability", "x", "y"), {"feature", *_NAMED}
# pandas calls a column this when it reads one that has no name.
_UNNAMED = re.compile(r"(Unnamed: [0-9.]+)?")
_THOUSANDS = r"[+-]?[1-9]\d{0,2},\d{3}"


@dataclass(frozen=True, eq=False)
class Column:
    """A column's values, and the function that names the place of a row."""

    name: str
    values: Any
    where: Callable[[int], str]

    def error(self, row: Any, problem: str) -> InputError:
        return InputError(f"{self.where(int(row))}: {problem}")

    def take(self, rows: IntArray) -> Column:
        return Column(self.name, self.values.take(rows), lambda row: self.where(int(rows[row])))


@dataclass(frozen=True, eq=False)
class Table:
    """The columns that have a role, by role, and the others, by the name in the header.

    Args:
        index: the first columns, if they have no name, as pandas and R write an index. They are not among `others`.
        n_leading: how many of `others` stand before every column that has a role.
    """

    source: str
    roles: dict[str, Column]
    others: list[Column]
    index: list[Column]
    n_leading: int
    separator: str

    def take(self, rows: IntArray) -> Table:
        roles = {role: column.take(rows) for role, column in self.roles.items()}
        return replace(self, roles=roles, others=[column.take(rows) for column in self.others], index=[])

    def find(self, *names: str) -> Column | None:
        """The first of `others` that has one of these names, in any spelling."""
        return next((one for name in names for one in self.others if _key(one.name) == _key(name)), None)

    def named_others(self) -> list[Column]:
        """`others`, without the empty ones that have no name."""
        for column in self.others:
            if not column.name and column.values.notna().any():
                raise column.error(
                    column.values.notna().argmax(), "a value stands in a column without a name. Name it."
                )
        return [column for column in self.others if column.name]

    def check_distinct(self, columns: Sequence[Column], kind: str) -> None:
        if (repeated := pd.Index([column.name for column in columns]).str.casefold().duplicated()).any():
            raise InputError(f"{self.source} has two {kind} named {columns[repeated.argmax()].name!r}. Rename one.")

    def numbers(self, columns: Sequence[Column]) -> list[FloatArray]:
        """Read columns of finite numbers, which must agree on their decimal mark."""
        texts = {c: _text(c) for c in columns if not _is_numeric(c)}
        commas = {c: text.str.contains(",").to_numpy(bool) for c, text in texts.items()}
        if with_commas := [c for c in texts if commas[c].any()]:
            first = with_commas[0]
            row = commas[first].argmax()
            points = any((c.values % 1 > 0).any() for c in columns if c not in texts and c.values.dtype.kind == "f")
            points |= any(text.str.contains(".", regex=False).any() for text in texts.values())
            thousands = all(texts[c][commas[c]].str.fullmatch(_THOUSANDS).all() for c in with_commas)
            if points or (thousands and self.separator != ";"):
                problem = f"the comma in {first.name} {texts[first].iloc[row]!r} could mark decimals or thousands."
                raise first.error(row, f"{problem} Use one decimal mark throughout, and no thousands separator.")
        return [_finite(column, texts.get(column)) for column in columns]


def is_table(source: Any) -> bool:
    return isinstance(source, str | OsPathLike | pd.DataFrame)


def read_table(
    source: PathLike | pd.DataFrame,
    required: Sequence[str],
    optional: Sequence[str] = (),
    names: Mapping[str, str] | None = None,
    shared: Sequence[str] = ("state", "action"),
) -> Table:
    """Read a CSV file or a DataFrame.

    Args:
        names: the user's own column name for a role.
        shared: roles that stand in several files, of which only some may use the user's name.
    """
    names = names or {}
    for role in names:
        check_choice("column role", role, ROLES)
    wanted = {
        role: [_key(name := names.get(role, role)), _key(role if role in shared else name)]
        for role in (*required, *optional)
    }
    needed = [role for role in wanted if role in required or wanted[role][1] != _key(role)]
    where: Callable[[int], str]
    if isinstance(source, pd.DataFrame):
        title, separator, (header, cells) = "The DataFrame", ",", _frame_columns(source)
        places = _match(header, wanted, needed, title)
        where = lambda row: f"{title}, row {source.index[row]}"  # noqa: E731
    else:
        title, known = str(source), {key for keys in wanted.values() for key in keys}
        try:
            file = CsvFile(Path(source), lambda cells: len(known & set(map(_key, cells))))
            if not file.header:
                raise InputError(f"{title} is empty. Expected a header with {', '.join(required)}, and rows below it.")
            header, separator, places = file.header, file.separator, _match(file.header, wanted, needed, title)
            frame = file.rows(places.values(), [place for role, place in places.items() if role in _LABELS])
        except (UnicodeDecodeError, csv.Error) as error:
            raise InputError(f"{title} is not CSV text in UTF-8 ({error}). Save it as 'CSV UTF-8'.") from error
        cells, index = [frame[place] for place in frame], frame.index
        where = lambda row: f"{title}, line {file.line(index[row])}"  # noqa: E731
    if not len(cells[0]):
        raise InputError(f"{title} has no rows below its header.")
    header = ["" if _UNNAMED.fullmatch(name.strip()) else name.strip() for name in header]
    columns = [Column(name, values, where) for name, values in zip(header, cells, strict=True)]
    unnamed = list(takewhile(lambda column: not column.name, columns))
    others = [column for place, column in enumerate(columns) if place >= len(unnamed) and place not in places.values()]
    roles = {role: columns[place] for role, place in places.items()}
    return Table(title, roles, others, unnamed, min(places.values()) - len(unnamed), separator)


def _frame_columns(frame: pd.DataFrame) -> tuple[list[str], list[pd.Series]]:
    """The index, as after groupby, set_index or concat, holds columns too."""
    index, frame = frame.index, frame.set_axis(range(len(frame)))
    levels = [] if isinstance(index, pd.RangeIndex) and index.name is None else list(enumerate(index.names))
    found = [
        ("" if name is None else str(name), pd.Series(index.get_level_values(level)))
        for level, name in sorted(levels, key=lambda item: item[1] is not None)
        if name is None or name not in frame.columns
    ]
    found += [(str(name), values) for name, values in frame.items()]
    return [name for name, _ in found], [values for _, values in found]


def write_table(table: pd.DataFrame, path: PathLike | TextIO) -> None:
    """Write a CSV file. Text that a spreadsheet would run as a formula gets a leading apostrophe."""

    def as_text(value: Any) -> Any:
        risky = isinstance(value, str) and re.match(r"[=+\-@\t\r]", value) and not re.fullmatch(r"-\d+(\.\d+)?", value)
        return f"'{value}" if risky else value

    texts = {name: table[name].astype("category").map(as_text) for name in table if table[name].dtype.kind == "O"}
    table.assign(**texts).to_csv(path, header=list(map(as_text, table)), index=False, lineterminator="\n")


def _key(name: str) -> str:
    return re.sub(r"[\s_\-]+", "", name).casefold()


def _match(header: list[str], wanted: Mapping[str, list[str]], needed: Sequence[str], title: str) -> dict[str, int]:
    keys = [_key(name) for name in header]
    places: dict[str, int] = {}
    # The user's own names go first, since one of them may be another role's usual name.
    for choice in range(2):
        for role, options in sorted(wanted.items(), key=lambda item: item[1][0] == _key(item[0])):
            found = [place for place, key in enumerate(keys) if key == options[choice] and place not in places.values()]
            if len(found) > 1 and role not in places:
                raise InputError(f"{title} has {len(found)} columns named {header[found[0]]!r}. Keep one of them.")
            if found:
                places.setdefault(role, found[0])
    usual = ("task", "episode", "step") if "episode" in wanted else ()
    for role in needed:
        if role not in places:
            named = f" named {wanted[role][0]!r}" * (wanted[role][0] != _key(role))
            absent = {one: "NAME" for one in wanted if one not in places and (one in needed or one in usual)}
            raise InputError(
                f"{title} has no {role} column{named}. It needs {', '.join(needed)}, and has "
                f"{listing(map(repr, header), 20)}. "
                f"If yours have other names, give {keyword('columns', absent)}."
            )
    return places


def as_numbers(column: Column) -> FloatArray:
    """Each cell as a number, or NaN."""
    return column.values.to_numpy(float, na_value=np.nan) if _is_numeric(column) else _parsed(_text(column))


def holds_numbers(column: Column) -> bool:
    """False for a column of remarks, in which no cell is a number."""
    return not np.isnan(as_numbers(column)).all()


def _is_numeric(column: Column) -> bool:
    return column.values.dtype.kind in "fiub"


def _text(column: Column) -> pd.Series:
    return column.values.astype("string").fillna("").str.normalize("NFKC").str.strip().str.replace("−", "-")


def _parsed(text: pd.Series) -> FloatArray:
    plain = text.str.replace(",", ".").str.rstrip("% ").str.upper().replace({"TRUE": "1", "FALSE": "0"})
    numbers = pd.to_numeric(plain, errors="coerce").to_numpy(float, na_value=np.nan)
    return numbers / np.where(text.str.endswith("%"), 100, 1)


def _finite(column: Column, text: pd.Series | None) -> FloatArray:
    numbers = column.values.to_numpy(float, na_value=np.nan) if text is None else _parsed(text)
    if not np.isfinite(numbers).all():
        row = np.isfinite(numbers).argmin()
        found = _text(column).iloc[row]
        raise column.error(row, f"{column.name} is {repr(found) if found else 'empty'}. Expected a finite number.")
    return numbers
