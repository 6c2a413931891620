"""The commands that use a saved model: ``score``, ``predict``, ``simulate``, ``counterfactual`` and ``compare``."""

import sys
from collections.abc import Callable
from functools import partial
from operator import mul
from pathlib import Path
from typing import Any

import click

from mtirl_algos._runtime.progress import progress_bar
from mtirl_algos.cli.options import (
    INPUT_FILE,
    MODEL,
    OUTPUT,
    ListCommand,
    as_text,
    columns_option,
    covariates_option,
    features_option,
    overwrite_option,
    together,
)

_decisions = together(
    click.argument("model", type=MODEL), click.argument("demos", type=INPUT_FILE), covariates_option, columns_option
)
_table_output = together(
    click.option("--out", type=OUTPUT, help="A .csv file. [default: standard output]"), overwrite_option
)
_episodes = together(
    click.option("--task", help="Only this task. [default: all]"),
    click.option("--length", type=int, help="The most steps in an episode. [default: as in the training data]"),
)


def _numbers(ctx: click.Context, param: click.Parameter, words: tuple[str, ...]) -> dict[str, float]:
    try:
        return {name: float(number) for name, number in (word.rsplit("=", 1) for word in words)}
    except ValueError:
        raise click.BadParameter(f"Expected FEATURE=NUMBER, as in: {param.opts[0]} cost=2") from None


def _write(make: Callable[[], Any], out: Path | None, overwrite: bool) -> None:
    from mtirl_algos._runtime.atomic import check_writable, claim_unless_different, staged_file
    from mtirl_algos.data.tables import write_table

    if out:
        check_writable(out)
    with progress_bar("Planning"):
        table = make()
    if out is None:
        write_table(table, sys.stdout)
        return
    with staged_file(out, None if overwrite else claim_unless_different) as scratch:
        write_table(table, scratch)
    click.echo(f"Wrote {len(table):,} decisions to {out}.")


@click.command(cls=ListCommand)
@_decisions
def score(model: Path, demos: Path, covariates: Path | None, columns: dict[str, str]) -> None:
    """Print the log-likelihood per decision under a saved MODEL, by task."""
    from mtirl_algos.model.loading import load_model

    fitted = load_model(model)
    read = fitted.read(demos, columns)
    with progress_bar("Scoring"):
        table = fitted.ready_for(read, covariates, columns).scores_table(read)
    decisions, n_new = table["decisions"].sum(), table["new"].sum() if "new" in table else 0
    click.echo(as_text(table.reset_index(), 6))
    click.echo(
        f"\nAll {decisions:,} decisions: {table['decisions'] @ table['log_likelihood'] / decisions:.6f} nats each"
    )
    if n_new:
        click.echo(f"{n_new:,} of {len(table):,} tasks are new to the model, and were scored under its population.")
    if read.n_unacted:
        click.echo(f"There were also {read.n_unacted:,} rows without an action.")


@click.command(cls=ListCommand)
@_decisions
@_table_output
def predict(model: Path, demos: Path, out: Path | None, overwrite: bool, **options: Any) -> None:
    """Write the decisions in DEMOS, with each action's probability under a saved MODEL."""
    from mtirl_algos.model.loading import load_model

    _write(partial(load_model(model).predict, demos, **options), out, overwrite)


@click.command(cls=ListCommand)
@click.argument("model", type=MODEL)
@click.option("--n-episodes", "--episodes", type=int, help="For each task. [default: as many as it had]")
@_episodes
@click.option("--start", help="A first state for all episodes. [default: as in the training data]")
@click.option("--goal", help="A goal for all episodes, if the model has goals. [default: as in the training data]")
@click.option("--seed", type=click.IntRange(0), default=0)
@_table_output
def simulate(model: Path, out: Path | None, overwrite: bool, **options: Any) -> None:
    """Simulate demonstrations from a saved MODEL, starting where its training episodes did."""
    from mtirl_algos.model.loading import load_model

    _write(partial(load_model(model).simulate, **options), out, overwrite)


@click.command(cls=ListCommand)
@click.argument("model", type=MODEL)
@click.option("--transitions", type=INPUT_FILE, help="Other dynamics.")
@features_option(help="Other values of the features.")
@click.option("--weights", type=INPUT_FILE, help="Other weights, with the columns feature, weight and maybe task.")
@click.option("--set", "values", multiple=True, callback=_numbers, metavar="FEATURE=WEIGHT...", help="Set a weight.")
@click.option("--scale", multiple=True, callback=_numbers, metavar="FEATURE=FACTOR...", help="Multiply a weight.")
@_episodes
@click.option("--out", type=OUTPUT, help="A folder for changes.csv and the changed model.")
@overwrite_option
@columns_option
def counterfactual(
    model: Path,
    values: dict[str, float],
    scale: dict[str, float],
    task: str | None,
    length: int | None,
    out: Path | None,
    overwrite: bool,
    **world: Any,
) -> None:
    """Print how a saved MODEL's choices and value would change in another world, with 95 % intervals."""
    from mtirl_algos._runtime.archive import model_file
    from mtirl_algos._runtime.atomic import check_writable, claim_unless_different, staged_files
    from mtirl_algos.data.tables import write_table
    from mtirl_algos.model.loading import load_model
    from mtirl_algos.model.storage import save_model

    if not (values or scale or world["transitions"] or world["features"] or world["weights"]):
        raise click.UsageError("Nothing is changed. Give --transitions, --features, --weights, --set or --scale.")
    if out:
        check_writable(out, folder=True)
        if (out / "model.npz").resolve() == model_file(model).resolve():
            raise click.BadParameter(
                f"that would replace {model_file(model)}. Choose another folder.", param_hint="--out"
            )
    changed = load_model(model).counterfactual(**world).counterfactual(weights=values)
    changed = changed.counterfactual(weights={name: partial(mul, factor) for name, factor in scale.items()})
    with progress_bar("Planning"):
        table = changed.changes_table(task, length)
    if out:
        with staged_files(None if overwrite else claim_unless_different) as stage:
            write_table(table, stage(out / "changes.csv"))
            save_model(changed, stage(out / "model.npz"))
    # Adding zero turns a change that rounds to −0 into 0.
    click.echo(as_text(table.assign(**table.select_dtypes("number").round(6) + 0), 6))
    if out:
        click.echo(f"\nSaved to {out}.")


@click.command(cls=ListCommand)
@click.argument("models", type=MODEL, nargs=-1, required=True)
@click.option("--test", type=INPUT_FILE, required=True, help="Held-out demonstrations.")
@columns_option
def compare(models: tuple[Path, ...], test: Path, columns: dict[str, str]) -> None:
    """Print saved MODELS' nats per held-out decision, best first, and each one's difference from the best."""
    from mtirl_algos.evaluation.comparison import compare
    from mtirl_algos.model.loading import load_model

    with progress_bar("Scoring"):
        table = compare({str(path): load_model(path) for path in models}, test, columns=columns)
    click.echo(as_text(table.reset_index(), 6))
