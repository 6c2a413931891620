"""CSV text as people save it: with titles, other separators, empty rows and stray quotation marks."""

import csv
import io
import lzma
import warnings
import zlib
from collections.abc import Callable, Collection, Iterator
from gzip import BadGzipFile
from itertools import islice
from pathlib import Path
from zipfile import BadZipFile

import numpy as np
import pandas as pd
from pandas.io.common import get_handle

from mtirl_envs.errors import InputError

MAX_BYTES = 4_000_000_000
_SEPARATORS, _MAX_TITLE_LINES, _CHUNK_BYTES = ",;\t|", 100, 1 << 24


class CsvFile:
    """A file, which may be compressed or a pipe, and is read only once.

    Args:
        score: how much a row of cells looks like the header.
    """

    def __init__(self, path: Path, score: Callable[[list[str]], int]) -> None:
        self._path, self._bytes = path, _read_bytes(path)
        rows = (
            (cells, separator, number)
            for number, line in enumerate(islice(self._text(), _MAX_TITLE_LINES), 1)
            for separator in _SEPARATORS
            for cells in csv.reader([line], delimiter=separator, skipinitialspace=True)
            if any(map(str.strip, cells))
        )
        self.header, self.separator, self._header_line = max(
            rows, key=lambda row: (score(row[0]), -row[2], len(row[0])), default=([], ",", 0)
        )

    def rows(self, known: Collection[int], labels: Collection[int]) -> pd.DataFrame:
        """The rows below the header, with `labels` as text. Their index is what `line` takes.

        Args:
            known: the columns in which a repeated header is recognised.
        """
        width, text = len(self.header), self._text()
        for _ in range(self._header_line):
            text.readline()
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("error", pd.errors.ParserWarning)
                warnings.simplefilter("ignore", pd.errors.DtypeWarning)
                frame = pd.read_csv(
                    text,
                    sep=self.separator,
                    names=range(width + 1),
                    index_col=False,
                    # Left to itself, or asked for categories, pandas reads the names 1.1 and 1.10 as one number.
                    dtype=dict.fromkeys(labels, object),
                    skipinitialspace=True,
                    skip_blank_lines=False,
                    keep_default_na=False,
                    na_values=[""],
                )
            if frame.pop(width).notna().any():
                raise pd.errors.ParserError("a row has too many cells")
        except (pd.errors.ParserError, pd.errors.ParserWarning) as error:
            self._check_records()
            raise InputError(f"{self._path} cannot be read as CSV ({error}). Check its quotation marks.") from error
        if b'"' in self._bytes and self._count_lines() > self._header_line + len(frame):
            self._check_records()
        for place in labels:
            frame[place] = pd.Categorical.from_codes(*pd.factorize(frame[place]))
        # Files that were joined end to end repeat their header.
        repeated = np.all([frame[place] == self.header[place] for place in known], axis=0)
        return frame[frame.notna().any(axis=1) & ~repeated]

    def line(self, index: int) -> int:
        return next(islice(self._records(), index, None))[0]

    def _text(self) -> io.TextIOWrapper:
        return io.TextIOWrapper(io.BytesIO(self._bytes), encoding="utf-8-sig")

    def _count_lines(self) -> int:
        ends = self._bytes.count(b"\n") + self._bytes.count(b"\r") - self._bytes.count(b"\r\n")
        return ends + (not self._bytes.endswith((b"\n", b"\r")))

    def _records(self) -> Iterator[tuple[int, list[str], list[str]]]:
        """Each record's first line's number, its cells and its lines. This is slow, and only for finding faults."""
        lines: list[str] = []

        def remembered() -> Iterator[str]:
            for line in islice(self._text(), self._header_line, None):
                lines.append(line)
                yield line

        number = self._header_line + 1
        try:
            for cells in csv.reader(remembered(), delimiter=self.separator, skipinitialspace=True):
                yield number, cells, lines
                number += len(lines)
                lines.clear()
        except csv.Error:
            # A cell has grown past the reader's limit.
            if len(lines) == 1:
                raise
            yield number, [], lines

    def _check_records(self) -> None:
        width = len(self.header)
        for number, cells, lines in self._records():
            # A remark may span lines, but those lines do not each have a cell for every column.
            if sum(line.count(self.separator) >= width - 1 for line in lines) > 1:
                raise InputError(
                    f"{self._path}, line {number}: a quotation mark opens a cell that swallows the next "
                    f"{len(lines) - 1:,} rows or more. Remove the mark, or close it on its line."
                )
            if len(cells) > width + 1 or any(map(str.strip, cells[width:])):
                problem = f"{len(cells)} cells under a header of {width}. Quote any cell that holds {self.separator!r}."
                raise InputError(f"{self._path}, line {number}: {problem}")


def _read_bytes(path: Path) -> bytes:
    content = io.BytesIO()
    try:
        # pandas would fetch a relative path that looks like a URL.
        with get_handle(path.absolute(), "rb", compression="infer", is_text=False) as opened:
            while content.write(opened.handle.read(_CHUNK_BYTES)):
                if content.tell() > MAX_BYTES:
                    raise InputError(f"{path} has more than {MAX_BYTES:,} bytes, which is the limit.")
    except (BadGzipFile, BadZipFile, EOFError, lzma.LZMAError, zlib.error) as error:
        raise InputError(f"{path} is damaged, or is not compressed as its name says ({error}).") from error
    return content.getvalue()
