"""Option types and groups that several commands share."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any

import click

Decorator = Callable[[Any], Any]
INPUT_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
MODEL = click.Path(exists=True, path_type=Path)
OUTPUT = click.Path(path_type=Path)
overwrite_option = click.option("--overwrite", is_flag=True, help="Replace files that are not mtirl's earlier results.")


class _Layout(click.ParamType):
    name = "paper|small|FILE"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        from mtirl_envs.layouts import LAYOUTS, read_layout

        return value if value in LAYOUTS else read_layout(INPUT_FILE.convert(value, param, ctx))


LAYOUT = _Layout()


def _column_names(ctx: click.Context, param: click.Parameter, words: tuple[str, ...]) -> dict[str, str]:
    pairs = [pair.partition("=") for word in words for pair in (word.split(",") if word.count("=") > 1 else [word])]
    if not all(name for _, _, name in pairs):
        raise click.BadParameter("Expected ROLE=NAME, as in: --columns task=subject action=choice")
    return {role.strip().lower(): name for role, _, name in pairs}


def _built_in_or_file(ctx: click.Context, param: click.Parameter, text: str | None) -> str | None:
    if text not in (None, "state", "state-action") and not (Path(text).exists() and not Path(text).is_dir()):
        raise click.BadParameter(f"{text!r} is not state, state-action or a file.")
    return text


features_option = partial(click.option, "--features", callback=_built_in_or_file, metavar="state|state-action|FILE")
columns_option = click.option(
    "--columns", multiple=True, callback=_column_names, metavar="ROLE=NAME...", help="Your own column names."
)
covariates_option = click.option("--covariates", type=INPUT_FILE, help="A row for each task: its age, group and so on.")


class ListCommand(click.Command):
    """A command whose repeatable options also take several values at once, as in ``--demos 1 2 5``."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        lists = {name for param in self.params if param.multiple for name in param.opts}
        spread: list[str] = []
        current = None
        for word in args:
            if word.startswith("--") or word == "-h":
                current = word.partition("=")[0]
            elif current is not None and current in lists and spread[-1] != current:
                spread.append(current)
            spread.append(word)
        return super().parse_args(ctx, spread)


def new_path(name: str, suffix: str = "") -> Path:
    """Create a default output, a folder or with `suffix` an empty file, that no other run has or will get."""
    Path("results").mkdir(exist_ok=True)
    for number in count(1):
        path = Path("results", f"{name}-{number}{suffix}")
        with suppress(FileExistsError):
            path.touch(exist_ok=False) if suffix else path.mkdir()
            break
    return path


def together(*options: Decorator) -> Decorator:
    def decorate(command: Any) -> Any:
        for option in reversed(options):
            command = option(command)
        return command

    return decorate


def sweep_options(name: str) -> Decorator:
    """The options of every ``reproduce`` command. Those left out take the experiment's own defaults."""
    return together(
        click.option("--methods", multiple=True, metavar="NAME...", help="The methods to compare."),
        click.option("--demos", multiple=True, type=int, metavar="N...", help="Numbers of target demonstrations."),
        click.option("--seeds", type=int, help="How many seeds to run."),
        click.option("--first-seed", type=int, default=0, help="The first of them."),
        click.option("--jobs", type=int, help="Local processes. [default: one per core]"),
        click.option("--cluster", metavar="ADDRESS", help="Run on this Dask scheduler."),
        click.option("--out", type=OUTPUT, default=f"results/{name}", help="A rerun resumes from this folder."),
        overwrite_option,
    )


def given(options: dict[str, Any]) -> dict[str, Any]:
    """Drop the options that the user left out, so that each default stands once, in the function that is called."""
    return {name: value for name, value in options.items() if value is not None and value != ()}


def as_text(table: Any, digits: int = 4) -> str:
    return table.to_string(index=False, float_format=f"{{:.{digits}f}}".format, na_rep="")
