"""What is known about each task, such as a subject's age or group, as the columns of a regression."""

import logging
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from mtirl_algos._runtime.atomic import PathLike
from mtirl_algos._runtime.keywords import keyword
from mtirl_algos.data.domain import Columns
from mtirl_algos.data.feature_table import ROW_NUMBERS
from mtirl_algos.data.names import MARKERS, MAYBE_MARKERS, Names, canonical
from mtirl_algos.data.tables import Column, Table, as_numbers, is_table, read_table
from mtirl_envs.arrays import BoolArray, FloatArray, IntArray
from mtirl_envs.errors import InputError, listing

MAX_TERMS, MAX_SLOPES = 50, 5000
# "none" is a common level, as of a treatment.
_MISSING = {"", *MARKERS, *MAYBE_MARKERS} - {"none"}
logger = logging.getLogger(__name__)

type AnyCovariates = PathLike | pd.DataFrame


@dataclass(frozen=True, eq=False)
class Covariate:
    """A number less its `centre`, or if it has `levels` an indicator of each but the first."""

    name: str
    centre: float = 0.0
    levels: list[str] | None = None

    @property
    def terms(self) -> list[str]:
        return [self.name] if self.levels is None else [f"{self.name}[{level}]" for level in self.levels[1:]]

    @classmethod
    def learn(cls, column: Column, table: Table) -> Covariate:
        """From a column that has a row for each training task, and no gaps."""
        declared = isinstance(column.values.dtype, pd.CategoricalDtype)
        if not declared and np.isfinite(as_numbers(column)).mean() > 0.5:
            return cls(column.name, float(table.numbers([column])[0].mean()))
        levels = list(Names.define(column, literal=True)[0])
        if declared:
            levels = [level for level in map(canonical, column.values.cat.categories) if level in levels]
        return cls(column.name, levels=levels)

    def encode(self, column: Column) -> FloatArray:
        """Shape (rows, terms), with NaN where a cell cannot be used."""
        if self.levels is None:
            return as_numbers(column)[:, None] - self.centre
        codes, cells = pd.factorize(column.values)
        level = np.append(Names(self.levels).numbers(map(canonical, cells.tolist())), -1)[codes, None]
        return np.where(level < 0, np.nan, level == np.arange(1, len(self.levels)))


@dataclass(frozen=True, eq=False)
class Covariates:
    """Task ``tasks[k]`` has ``values[k]``, with a column for each of `terms`. Not all need have been fitted."""

    columns: list[Covariate]
    tasks: Names
    values: FloatArray

    @property
    def terms(self) -> list[str]:
        return [term for covariate in self.columns for term in covariate.terms]

    @classmethod
    def read(cls, source: AnyCovariates, columns: Columns, training: Names, n_features: int) -> Covariates:
        """The `training` tasks set each number's centre and each text's levels."""
        table, tasks = _read(source, columns)
        own = table.take(_rows_of(training, table, tasks))
        _check_present(own.others, training)
        found = cls([Covariate.learn(column, own) for column in own.others], Names([]), np.empty((0, 0)))
        for covariate in found.columns:
            if covariate.name.casefold() in ("mean", "sd"):
                raise InputError(
                    f"{table.source}: {covariate.name!r} names a term of the population. Rename the column."
                )
            if len(covariate.levels or "  ") < 2:
                raise InputError(_constant(table.source, covariate.name))
        most = min(len(training) - 2, MAX_TERMS, MAX_SLOPES // n_features)
        if len(found.terms) > most:
            widest = max(found.columns, key=lambda covariate: len(covariate.terms))
            levels = f" {widest.name!r} has {len(widest.levels or ()):,} levels." * (len(widest.terms) > 1)
            raise InputError(
                f"{table.source}: {listing(one.name for one in found.columns)} would take {len(found.terms):,} slopes, "
                f"but {len(training):,} tasks and {n_features:,} features allow {max(most, 0)}.{levels} Leave some out."
            )
        found = found._with_rows(table, tasks, training)
        _check_independent(found.of(training), found.terms, table.source)
        return found

    def extended(self, source: AnyCovariates, columns: Columns, needed: Names) -> Covariates:
        """With the rows of another table, which must have a whole one for each task that is `needed` and has none."""
        table, tasks = _read(source, columns)
        return self._with_rows(
            table, tasks, needed.take(np.flatnonzero((tasks.numbers(needed) >= 0) | (self.tasks.numbers(needed) < 0)))
        )

    def _with_rows(self, table: Table, tasks: Names, needed: Names) -> Covariates:
        names, rows = Names([column.name for column in table.others]), _rows_of(needed, table, tasks)
        if ((places := names.numbers(one.name for one in self.columns)) < 0).any():
            raise InputError(
                f"{table.source} has no column {self.columns[places.argmin()].name!r}, which the model needs."
            )
        given = [table.others[place] for place in places]
        _check_present([column.take(rows) for column in given], needed)
        parts = [covariate.encode(column) for covariate, column in zip(self.columns, given, strict=True)]
        for covariate, column, part in zip(self.columns, given, parts, strict=True):
            if covariate.levels is None:
                table.numbers([column.take(rows)])
            elif (wrong := np.isnan(part[rows, 0])).any():
                problem = f"{column.name} is {canonical(column.values.iloc[row := rows[wrong.argmax()]])!r}"
                raise column.error(row, f"{problem}, which no training task had. They had {listing(covariate.levels)}.")
        values = np.hstack(parts)
        whole, kept = np.flatnonzero(np.isfinite(values).all(axis=1)), np.flatnonzero(tasks.numbers(self.tasks) < 0)
        merged = np.vstack([values[whole], self.values[kept].reshape(-1, values.shape[1])])
        return replace(self, tasks=Names([*tasks.take(whole), *self.tasks.take(kept)]), values=merged)

    def of(self, tasks: Names) -> FloatArray:
        if ((rows := self.tasks.numbers(tasks)) < 0).any():
            raise InputError(
                f"The model has no whole row of covariates for {tasks.listing(np.flatnonzero(rows < 0))}. "
                f"Give {listing(one.name for one in self.columns)} with {keyword('covariates', ...)}."
            )
        return self.values[rows]


def _read(source: AnyCovariates, columns: Columns) -> tuple[Table, Names]:
    """The table with one row for each task, and those tasks. A task's row may be repeated, as in a long table."""
    if not is_table(source):
        raise InputError(f"Covariates are a CSV file or a DataFrame with a task column, not {type(source).__name__}.")
    table = read_table(source, ["task"], names=columns, shared=("task",))
    tasks, (task,) = Names.define(table.roles["task"])
    first, named = np.unique(task, return_index=True)[1], []
    for column in table.named_others():
        if ROW_NUMBERS.fullmatch(column.name) and (np.diff(np.sort(as_numbers(column))) == 1).all() and len(task) > 2:
            logger.warning("%s: the column %r numbers the rows, so it is not a covariate.", table.source, column.name)
        else:
            codes = pd.factorize(column.values)[0]
            if (wrong := codes != codes[first][task]).any():
                problem = f"task {tasks[task[wrong.argmax()]]!r} has another {column.name} than in an earlier row."
                raise column.error(wrong.argmax(), f"{problem} A covariate has one value for each task.")
            named.append(column)
    if not named:
        raise InputError(f"{table.source} has no covariates. Add a named column for each, beside the task column.")
    table.check_distinct(named, "covariates")
    return replace(table, others=named).take(first), tasks


def _rows_of(wanted: Names, table: Table, tasks: Names) -> IntArray:
    if ((rows := tasks.numbers(wanted)) < 0).any():
        lacking = wanted.listing(np.flatnonzero(rows < 0))
        raise InputError(f"{table.source} has no row for the task {lacking}. It has {tasks.listing()}.")
    return rows


def _check_present(columns: list[Column], tasks: Names) -> None:
    for column in columns:
        if (missing := _missing(column)).any():
            lacking = tasks.listing(np.flatnonzero(missing))
            advice = "Fill it in, or leave out the covariate or those tasks."
            raise column.error(missing.argmax(), f"{column.name} is missing for the task {lacking}. {advice}")


def _missing(column: Column) -> BoolArray:
    codes, cells = pd.factorize(column.values)
    return np.array([*(canonical(cell).casefold() in _MISSING for cell in cells.tolist()), True])[codes]


def _constant(source: str, name: str) -> str:
    return f"{source}: {name} is constant over the tasks, so it can explain no difference. Leave it out."


def _check_independent(values: FloatArray, terms: list[str], source: str) -> None:
    for place, term in enumerate(terms):
        if not np.ptp(values[:, place]):
            raise InputError(_constant(source, term))
    columns = values - values.mean(axis=0)
    columns /= np.linalg.norm(columns, axis=0)
    for place, term in enumerate(terms):
        mix = np.linalg.lstsq(columns[:, :place], columns[:, place])[0]
        if np.linalg.norm(columns[:, place] - columns[:, :place] @ mix) < 1e-4:
            others = listing(np.compress(np.abs(mix) > 1e-3, terms[:place]))
            raise InputError(
                f"{source}: {term} is collinear with {others}, so their effects cannot be told apart. Leave one out."
            )
