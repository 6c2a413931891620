"""``mtirl fit``, ``adapt`` and ``score``."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from mtirl_algos.cli.options import INPUT_FILE, MODEL, OUTPUT, ListCommand, together, unused_path
from mtirl_algos.progress import progress_bar

if TYPE_CHECKING:
    from mtirl_algos.data.demonstrations import Demonstrations
    from mtirl_algos.data.model import Model, Settings
    from mtirl_algos.tabular import Fit


def _auto_or(kind: type) -> Any:
    def convert(ctx: click.Context, param: click.Parameter, text: str | None) -> Any:
        try:
            return text if text in (None, "auto") else kind(text)
        except ValueError:
            raise click.BadParameter(f"{text!r} is neither 'auto' nor a {'whole ' * (kind is int)}number.") from None

    return convert


def _column_names(ctx: click.Context, param: click.Parameter, words: tuple[str, ...]) -> dict[str, str]:
    pairs = [pair.partition("=") for word in words for pair in (word.split(",") if word.count("=") > 1 else [word])]
    if not all(name for _, _, name in pairs):
        raise click.BadParameter("Expected ROLE=NAME, as in: --columns task=subject action=choice")
    return {role.strip().lower(): name for role, _, name in pairs}


_columns = click.option(
    "--columns", multiple=True, callback=_column_names, metavar="ROLE=NAME...", help="Your own column names."
)
_outputs = together(
    click.option(
        "--test", type=INPUT_FILE, help="Held-out demonstrations. Without them, episodes are cross-validated."
    ),
    click.option("--folds", type=click.IntRange(0, 100), help="Cross-validation folds, or 0 for none. [default: 5]"),
    click.option("--std-errors/--no-std-errors", default=None, help="[default: for up to 300 features]"),
    click.option("--seed", type=click.IntRange(0), default=0, help="For the posterior mean and for clusters."),
    click.option("--out", type=OUTPUT, help="The folder for the results. [default: a new one under results/]"),
    _columns,
)


@click.command(cls=ListCommand)
@click.argument("demos", type=INPUT_FILE)
@click.option("--transitions", type=INPUT_FILE, help="The dynamics. [default: estimated from DEMOS]")
@click.option("--features", default="state", metavar="state|state-action|FILE", help="What a reward depends on.")
@click.option("--discount", type=float, help="[default: 0.95, or 1 with a horizon]")
@click.option("--horizon", type=int, help="Makes the policy depend on the step. [default: infinite]")
@click.option("--method", type=click.Choice(["multitask", "single", "joint"]), default="multitask")
@click.option("--strength", default="auto", callback=_auto_or(float), metavar="auto|LAMBDA", help="The prior.")
@click.option("--estimate", type=click.Choice(["mode", "mean"]), default="mode", help="Of the posterior.")
@click.option("--objective", type=click.Choice(["likelihood", "feature_matching"]), default="likelihood")
@click.option(
    "--clusters", callback=_auto_or(int), metavar="K|auto", help="Ignore the tasks, and cluster the episodes."
)
@_outputs
def fit(demos: Path, transitions: Path | None, features: str, horizon: int, discount: float, **options: Any) -> None:
    """Learn each task's reward from a table of decisions.

    DEMOS has the columns task, episode, step, state and action.
    """
    from mtirl_algos.data.feature_table import BUILT_IN
    from mtirl_algos.data.model import Settings, read_inputs

    if features not in BUILT_IN and not Path(features).is_file():
        raise click.BadParameter(f"{features!r} is not state, state-action or a file.", param_hint="--features")
    out = _checked_out(options.pop("out"), "fit", [demos, transitions, Path(features), options["test"]])
    settings = Settings(**{name: options.pop(name) for name in Settings.__dataclass_fields__})
    inputs = read_inputs(demos, transitions, features, horizon, discount, options["columns"])
    _run(inputs, settings, None, out, **options)


@click.command(cls=ListCommand)
@click.argument("model", type=MODEL)
@click.argument("demos", type=INPUT_FILE)
@click.option("--estimate", type=click.Choice(["mode", "mean"]), help="Of the posterior. [default: mean]")
@_outputs
def adapt(model: Path, demos: Path, estimate: str | None, seed: int, **options: Any) -> None:
    """Fit new tasks under the prior of a saved MODEL."""
    from mtirl_algos.data.archive import model_file
    from mtirl_algos.data.demonstrations import read_demonstrations
    from mtirl_algos.data.storage import load_model

    out = _checked_out(options.pop("out"), "adapt", [model_file(model), demos, options["test"]])
    source = load_model(model)
    inputs = read_demonstrations(demos, source.domain, options["columns"]), source.features, source.feature_names
    _run(inputs, source.adapting(estimate, seed), source.fit, out, **options)


@click.command(cls=ListCommand)
@click.argument("model", type=MODEL)
@click.argument("demos", type=INPUT_FILE)
@_columns
def score(model: Path, demos: Path, columns: dict[str, str]) -> None:
    """Print the log-likelihood per decision under a saved MODEL, by task."""
    from mtirl_algos.data.storage import load_model

    table = load_model(model).score(demos, columns)
    decisions = table["decisions"].sum()
    click.echo(table.reset_index().to_string(index=False, float_format="{:.6f}".format))
    click.echo(
        f"\nAll {decisions:,} decisions: {table['decisions'] @ table['log_likelihood'] / decisions:.6f} nats each"
    )


def _checked_out(out: Path | None, name: str, inputs: list[Path | None]) -> Path:
    from mtirl_algos.data.atomic import check_writable
    from mtirl_algos.evaluation.results import FILES

    out = out or unused_path(name)
    check_writable(out, folder=True)
    for path in inputs:
        if path and path.resolve() in {(out / file).resolve() for file in FILES}:
            raise click.BadParameter(f"the results would replace {path}. Choose another folder.", param_hint="--out")
    return out


def _run(
    inputs: "tuple[Demonstrations, Any, Any]",
    settings: "Settings",
    base: "Fit | None",
    out: Path,
    test: Path | None,
    folds: int | None,
    std_errors: bool | None,
    columns: dict[str, str],
) -> None:
    from mtirl_algos.data.demonstrations import read_demonstrations
    from mtirl_algos.data.model import fit_model
    from mtirl_algos.evaluation.heldout import held_out
    from mtirl_algos.evaluation.results import write_results
    from mtirl_algos.tabular.uncertainty import check_error_size

    training, features, _ = inputs
    if folds == 1:
        raise click.BadParameter("one fold leaves nothing to train on. Give 0, or 2 or more.", param_hint="--folds")
    if std_errors:
        check_error_size(features.size)
    tasks = training.tasks if settings.clusters is None else None
    testing = test and read_demonstrations(test, training.domain, columns, tasks=tasks)
    with progress_bar("Fitting"):
        model = fit_model(*inputs, settings, base)
    scores = held_out(model, testing, folds) if testing or (folds != 0 and len(training.episodes) > 1) else None
    with progress_bar("Writing the results"):
        summary = write_results(model, out, scores, std_errors)
    _describe(model, summary, std_errors)
    click.echo(f"\nSaved to {out}. Open {out / 'report.html'} in a browser.")


def _describe(model: "Model", summary: dict[str, Any], std_errors: bool | None) -> None:
    click.echo(", ".join(f"{number:,} {name.replace('_', ' ')}" for name, number in summary["counts"].items()))
    if model.domain.estimated:
        click.echo("The dynamics were estimated from the demonstrations. Actions never taken count as unavailable.")
    status = "Converged" if model.converged else "DID NOT CONVERGE, so do not rely on the weights"
    click.echo(f"{status}. Training log-likelihood: {summary['train_log_likelihood']:.3f}")
    if not model.converged and model.fit.prior.flat:
        click.echo("At strength 0 the optimum may be at infinity. Use --strength auto.")
    if model.fit.weights.size <= 40:
        table = model.weights_table(std_errors)
        click.echo("\n" + table.to_string(index=False, float_format="{:.4f}".format, na_rep=""))
    if model.wants_errors(std_errors) and (unplaced := (model.uncertainty.errors.absolute == float("inf")).sum()):
        total = model.fit.weights.size
        click.echo(f"{unplaced:,} of {total:,} weights are not identified on their own. The report says what is.")
    if "held_out" in summary:
        click.echo(f"\nHeld-out nats per decision ({summary['held_out']['method']}):")
        for name, value in (summary.get("test") or summary["cross_validation"]).items():
            click.echo(f"  {name:<8}{value:9.4f}")
