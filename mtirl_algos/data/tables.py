"""Tables as people save them, read so that every complaint can name its line."""

import csv
import re
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from mtirl_algos.data.atomic import PathLike
from mtirl_envs.arrays import FloatArray
from mtirl_envs.errors import InputError, check_choice

ROLES = ("task", "episode", "step", "state", "action", "next_state", "probability")
MAX_BYTES = 4_000_000_000
_LABELS = {"task", "episode", "state", "action", "next_state"}
_SEPARATORS, _MAX_TITLE_LINES = ",;\t|", 100
_THOUSANDS = r"[+-]?[1-9]\d{0,2},\d{3}"


@dataclass(frozen=True, eq=False)
class Column:
    """A column's values, and the function that names the place of a row."""

    name: str
    values: Any
    where: Callable[[int], str]

    def error(self, row: Any, problem: str) -> InputError:
        return InputError(f"{self.where(int(row))}: {problem}")


@dataclass(frozen=True, eq=False)
class Table:
    """The columns that have a role, by role, and the others, by the name in the header."""

    source: str
    roles: dict[str, Column]
    others: list[Column]
    separator: str = ","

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


def read_table(
    source: PathLike | pd.DataFrame,
    required: Sequence[str],
    optional: Sequence[str] = (),
    names: Mapping[str, str] | None = None,
) -> Table:
    """Read a CSV file or a DataFrame. `names` gives the user's own column name for a role."""
    names = names or {}
    for role in names:
        check_choice("column role", role, ROLES)
    # State and action stand in all three files, of which only some may use the user's names.
    wanted = {
        role: [_key(name := names.get(role, role)), _key(role if role in ("state", "action") else name)]
        for role in (*required, *optional)
    }
    if isinstance(source, pd.DataFrame):
        # A named index, as after groupby or set_index, holds columns too.
        indexed = any(source.index.names) and not source.columns.isin(source.index.names).any()
        frame = source.reset_index() if indexed else source
        title, header, separator = "The DataFrame", [str(name) for name in frame.columns], ","
        places = _match(header, wanted, required, title)
        where: Callable[[int], str] = lambda row: f"{title}, row {source.index[row]}"  # noqa: E731
    else:
        title = str(source)
        try:
            frame, header, places, separator, where = _read_file(Path(source), wanted, required)
        except (UnicodeDecodeError, csv.Error) as error:
            raise InputError(f"{title} is not CSV text in UTF-8 ({error}). Save it as 'CSV UTF-8'.") from error
    if not len(frame):
        raise InputError(f"{title} has no rows below its header.")
    columns = [Column(name.strip(), frame.iloc[:, place], where) for place, name in enumerate(header)]
    others = [column for place, column in enumerate(columns) if place not in places.values()]
    return Table(title, {role: columns[place] for role, place in places.items()}, others, separator)


def write_table(table: pd.DataFrame, path: PathLike) -> None:
    """Write a CSV file. Text that a spreadsheet would run as a formula gets a leading apostrophe."""

    def as_text(value: Any) -> Any:
        risky = isinstance(value, str) and re.match(r"[=+\-@\t\r]", value) and not re.fullmatch(r"-\d+(\.\d+)?", value)
        return f"'{value}" if risky else value

    texts = {name: table[name].astype("category").map(as_text) for name in table if table[name].dtype.kind == "O"}
    table.assign(**texts).to_csv(path, index=False, lineterminator="\n")


def _key(name: str) -> str:
    return re.sub(r"[\s_\-]+", "", name).casefold()


def _match(header: list[str], wanted: Mapping[str, list[str]], required: Sequence[str], title: str) -> dict[str, int]:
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
    for role, (own, _) in wanted.items():
        if role not in places and (role in required or (own != _key(role) and role != "action")):
            named = f" named {own!r}" * (own != _key(role))
            found_names = ", ".join(repr(name) for name in header[:20])
            raise InputError(
                f"{title} has no {role} column{named}. It needs {', '.join(required)}, and has {found_names}. "
                f"If yours has another name, give it with --columns {role}=NAME (in Python, columns=)."
            )
    return places


def _read_file(
    path: Path, wanted: Mapping[str, list[str]], required: Sequence[str]
) -> tuple[pd.DataFrame, list[str], dict[str, int], str, Callable[[int], str]]:
    if (size := path.stat().st_size) > MAX_BYTES:
        raise InputError(f"{path} has {size:,} bytes. The limit is {MAX_BYTES:,}.")
    with path.open(encoding="utf-8-sig") as file:
        rows = (
            (cells, separator, number)
            for number, line in enumerate(islice(file, _MAX_TITLE_LINES), 1)
            for separator in _SEPARATORS
            for cells in csv.reader([line], delimiter=separator, skipinitialspace=True)
            if any(map(str.strip, cells))
        )
        known = {key for keys in wanted.values() for key in keys}
        best = max(rows, key=lambda row: (len(known & set(map(_key, row[0]))), -row[2], len(row[0])), default=None)
    if best is None:
        raise InputError(f"{path} is empty. Expected a header with {', '.join(required)}, and rows below it.")
    header, separator, header_line = best
    places = _match(header, wanted, required, str(path))

    def records() -> Iterator[tuple[int, list[str]]]:
        """Slow, and only for messages: a quoted cell may span lines."""
        with path.open(encoding="utf-8-sig") as file:
            reader = csv.reader(islice(file, header_line, None), delimiter=separator, skipinitialspace=True)
            line = 0
            for cells in reader:
                yield header_line + line + 1, cells
                line = reader.line_num

    labels = {place: "category" for role, place in places.items() if role in _LABELS}
    try:
        with path.open(encoding="utf-8-sig") as file, warnings.catch_warnings():
            warnings.simplefilter("error", pd.errors.ParserWarning)
            warnings.simplefilter("ignore", pd.errors.DtypeWarning)
            for _ in range(header_line):
                file.readline()
            frame = pd.read_csv(
                file,
                sep=separator,
                names=range(len(header) + 1),
                index_col=False,
                dtype=labels,
                skipinitialspace=True,
                skip_blank_lines=False,
                keep_default_na=False,
                na_values=[""],
            )
        if frame.pop(len(header)).notna().any():
            raise pd.errors.ParserError("a row has too many cells")
    except (pd.errors.ParserError, pd.errors.ParserWarning) as error:
        for line, cells in records():
            if len(cells) > len(header) + 1 or any(map(str.strip, cells[len(header) :])):
                problem = (
                    f"{len(cells)} cells under a header of {len(header)}. Quote any cell that holds {separator!r}."
                )
                raise InputError(f"{path}, line {line}: {problem}") from error
        raise InputError(f"{path} cannot be read as CSV ({error}). Check its quotation marks.") from error

    # Files that were joined end to end repeat their header.
    repeated = np.all([frame[place] == header[place] for place in places.values()], axis=0)
    frame = frame[frame.notna().any(axis=1) & ~repeated]
    return (
        frame,
        header,
        places,
        separator,
        lambda row: f"{path}, line {next(islice(records(), frame.index[row], None))[0]}",
    )


def holds_numbers(column: Column) -> bool:
    """False for a column of remarks, in which no cell is a number."""
    return bool(column.values.notna().any()) and (_is_numeric(column) or not np.isnan(_parsed(_text(column))).all())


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
