"""The names of states, actions, tasks and episodes, and the numbers that stand for them."""

import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from mtirl_algos.data.tables import Column
from mtirl_envs.arrays import IntArray
from mtirl_envs.errors import InputError, listing

_WHOLE = re.compile(r"\+?(-?\d+)[.,]0{1,2}|\+?(-?\d+)\.0*")
# As NumPy and spreadsheets write every number, if asked to.
_SCIENTIFIC = re.compile(r"-?[0-9]\.[0-9]+[eE][+-][0-9]{2}")
_MOST_DIGITS = 18
_DIGITS = re.compile(rf"([0-9]{{1,{_MOST_DIGITS}}})")
_BROKEN = re.compile(r"NaN|nan|#N/A|#[A-Z/0]+[!?]")
_NUMBER = re.compile(r"-?[0-9]+([.,][0-9]+)?")
# What programs write for a missing value, and what people do but may also use as a name.
MARKERS = {"na", "n/a", "nan", "null", ".", "<na>", "#n/a"}
MAYBE_MARKERS = {"none", "missing", "-", "--", "–", "?"}
_NO_NUMBERS = MARKERS | MAYBE_MARKERS | {"inf", "-inf"}


def canonical(value: Any) -> str:
    """A name as text, with ``3.0`` as ``3``. Leading zeros are part of a name."""
    text = unicodedata.normalize("NFC", str(value)).strip()
    if _SCIENTIFIC.fullmatch(text) and float(text).is_integer() and abs(float(text)) < 1e9:
        return str(int(float(text)))
    return match[1] or match[2] if (match := _WHOLE.fullmatch(text)) else text


def is_number(name: str) -> bool:
    return bool(_NUMBER.fullmatch(name))


def _fold(name: str) -> str:
    return unicodedata.normalize("NFKC", name).casefold()


def _are_digits(values: list[Any]) -> bool:
    """Whether all are text of digits alone, as large tables' names mostly are. That needs no cleaning."""
    return set(map(type, values)) == {str} and all(map(str.isdecimal, values)) and "".join(values).isascii()


def _natural(name: str) -> list[Any]:
    parts: list[Any] = _DIGITS.split(name.casefold())
    parts[1::2] = map(int, parts[1::2])
    return [parts, name]


class Names:
    """Names in natural order, or the numbers from 0 up to a count. Look-ups ignore letter case."""

    def __init__(self, names: Sequence[str] | int) -> None:
        self.numbered = isinstance(names, int)
        self._names: Sequence[Any] = range(names) if isinstance(names, int) else names

    @classmethod
    def define(cls, *columns: Column, literal: bool = False) -> tuple[Names, list[IntArray]]:
        """Collect the names in `columns`, and number each column's rows. Row order does not affect the numbers.

        With `literal`, a word such as NA is a name even among numbers.
        """
        parts = [_distinct(column, lambda name: literal) for column in columns]
        spellings: dict[str, str] = {}
        for column, (codes, found) in zip(columns, parts, strict=True):
            for code, name in enumerate(found):
                if (other := spellings.setdefault(_fold(name), name)) != name:
                    problem = f"{column.name} {name!r} differs from {other!r} only in letter case or form."
                    raise column.error(np.argmax(codes == code), f"{problem} Spell them alike, or rename one.")
        distinct = sorted(spellings.values())
        short = _are_digits(distinct) and max(map(len, distinct)) <= _MOST_DIGITS
        names = cls(sorted(distinct, key=int if short else _natural))
        return names, [names.numbers(found)[codes] for codes, found in parts]

    def __len__(self) -> int:
        return len(self._names)

    def __getitem__(self, number: Any) -> str:
        return str(self._names[number])

    def __iter__(self) -> Iterator[str]:
        return map(str, self._names)

    def listing(self, numbers: Any = None) -> str:
        """Some names, for a message."""
        if numbers is None and self.numbered:
            return f"0 to {len(self) - 1}"
        return listing(self if numbers is None else map(self.__getitem__, numbers))

    def find(self, column: Column) -> IntArray:
        """Each row's number, or −1 where its name is not known."""
        if self.numbered and isinstance(values := column.values, np.ndarray) and values.dtype.kind in "iu":
            return np.where((values >= 0) & (values < len(self)), values, -1).astype(np.int64)
        codes, found = _distinct(column, lambda name: _fold(name) in self._index)
        return self.numbers(found)[codes]

    def require(self, column: Column, owner: str) -> IntArray:
        numbers = self.find(column)
        if (numbers < 0).any():
            row = numbers.argmin()
            name = canonical(np.asarray(column.values)[row])
            raise column.error(row, f"unknown {column.name} {name!r}. In {owner}, they are {self.listing()}.")
        return numbers

    def number(self, name: Any, kind: str) -> int:
        if (number := self.numbers([canonical(name)])[0]) < 0:
            raise InputError(f"Unknown {kind} {name!r}. Choose from {self.listing()}.")
        return int(number)

    def take(self, numbers: Iterable[Any]) -> Names:
        return Names([self[number] for number in numbers])

    @cached_property
    def _index(self) -> dict[str, int]:
        return {_fold(name): number for number, name in enumerate(self)}

    def numbers(self, names: Iterable[str]) -> IntArray:
        """Each name's number, or −1 where it is not known."""
        return np.array([self._index.get(_fold(name), -1) for name in names], dtype=np.int64)


def _distinct(column: Column, is_name: Callable[[str], bool]) -> tuple[IntArray, list[str]]:
    codes, values = pd.factorize(column.values)
    if _are_digits(names := values.tolist()) and (codes >= 0).all():
        return codes, names
    names = list(map(canonical, names))
    # Among numbers, NA is a gap. Among names, it may be someone's initials.
    words = {name for name in names if not is_number(name)}
    gaps = {name for name in words if _BROKEN.fullmatch(name)}
    if len(words) < len(set(names)) and {name.casefold() for name in words - gaps} <= _NO_NUMBERS:
        gaps = words
    gaps = {name for name in gaps if not is_name(name)}
    empty = np.array([not name or name in gaps for name in names] + [True])[codes]
    if empty.any():
        row = empty.argmax()
        found = names[codes[row]] if codes[row] >= 0 else ""
        raise column.error(
            row, f"{column.name} is {repr(found) if found else 'empty'}. Fill it in, or remove the episode."
        )
    return codes, names
