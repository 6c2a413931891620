"""``mtirl fit`` and ``adapt``."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from mtirl_algos.cli.options import (
    INPUT_FILE,
    MODEL,
    OUTPUT,
    ListCommand,
    as_text,
    columns_option,
    covariates_option,
    features_option,
    new_path,
    overwrite_option,
    together,
)

if TYPE_CHECKING:
    from mtirl_algos.data.demonstrations import Demonstrations
    from mtirl_algos.evaluation.heldout import HeldOut
    from mtirl_algos.model.model import Model
    from mtirl_algos.model.problem import Problem
    from mtirl_algos.model.settings import Settings

_MOST_TERMS, _MOST_WEIGHTS = 60, 40


def _auto_or(kind: type) -> Any:
    def convert(ctx: click.Context, param: click.Parameter, text: str | None) -> Any:
        try:
            return text if text in (None, "auto") else kind(text)
        except ValueError:
            raise click.BadParameter(f"{text!r} is neither 'auto' nor a {'whole ' * (kind is int)}number.") from None

    return convert


_outputs = together(
    click.option("--test", type=INPUT_FILE, help="Held-out demonstrations. [default: cross-validate DEMOS]"),
    click.option("--folds", type=click.IntRange(0, 100), help="Cross-validation folds, or 0 for none. [default: 5]"),
    click.option("--std-errors/--no-std-errors", default=None, help="[default: for up to 300 features]"),
    click.option(
        "--seed", type=click.IntRange(0), default=0, help="For the posterior mean and for clusters and modes."
    ),
    click.option("--out", type=OUTPUT, help="The folder for the results. [default: a new one under results/]"),
    overwrite_option,
    covariates_option,
    columns_option,
)


@click.command(cls=ListCommand)
@click.argument("demos", type=INPUT_FILE)
@click.option("--transitions", type=INPUT_FILE, help="The dynamics. [default: estimated from DEMOS]")
@features_option(default="state", help="What a reward depends on.")
@click.option(
    "--discount",
    callback=_auto_or(float),
    metavar="auto|GAMMA",
    help="[default: 0.95; 1 with a horizon or goals; the better of them if episodes end]",
)
@click.option("--horizon", type=int, help="Makes the policy depend on the step. [default: infinite]")
@click.option("--history", type=int, default=0, help="Choices may depend on this many earlier states and actions.")
@click.option("--modes", callback=_auto_or(int), metavar="K|auto", help="Rewards that switch within an episode.")
@click.option("--coordinates", type=INPUT_FILE, help="Each state's x and y, for the report's maps.")
@click.option("--method", type=click.Choice(["multitask", "single", "joint"]), default="multitask")
@click.option("--strength", default="auto", callback=_auto_or(float), metavar="auto|LAMBDA", help="The prior.")
@click.option("--estimate", type=click.Choice(["mode", "mean"]), default="mode", help="Of the posterior.")
@click.option("--objective", type=click.Choice(["likelihood", "feature_matching"]), default="likelihood")
@click.option(
    "--clusters", callback=_auto_or(int), metavar="K|auto", help="Ignore the tasks, and cluster the episodes."
)
@click.option("--cluster-by", type=click.Choice(["episode", "task"]), default="episode", help="What clusters group.")
@click.option("--errors", type=click.Choice(["robust", "classical"]), default="robust", help="To dependent choices.")
@_outputs
def fit(
    demos: Path,
    transitions: Path | None,
    features: str,
    horizon: int,
    discount: Any,
    history: int,
    coordinates: Path | None,
    covariates: Path | None,
    **options: Any,
) -> None:
    """Learn each task's reward from a table of decisions.

    DEMOS has the columns task, episode, step, state and action, and goal if each episode ends at its own.
    """
    from mtirl_algos.model.discount import fit_choosing_discount, given_discount
    from mtirl_algos.model.problem import read_inputs
    from mtirl_algos.model.settings import Settings

    settings = Settings(**{name: options.pop(name) for name in Settings.__dataclass_fields__})
    _check_out([demos, transitions, features, covariates, coordinates], settings, **options)
    inputs = read_inputs(
        demos,
        transitions,
        features,
        horizon,
        given_discount(discount),
        options["columns"],
        covariates,
        history,
        coordinates,
    )
    _run(*inputs, settings, partial(fit_choosing_discount, auto=discount == "auto"), **options)


@click.command(cls=ListCommand)
@click.argument("model", type=MODEL)
@click.argument("demos", type=INPUT_FILE)
@click.option("--transitions", type=INPUT_FILE, help="The new tasks' dynamics. [default: the model's]")
@features_option(help="The new tasks' features. [default: the model's]")
@click.option("--estimate", type=click.Choice(["mode", "mean"]), help="Of the posterior. [default: mean]")
@_outputs
def adapt(
    model: Path,
    demos: Path,
    transitions: Path | None,
    features: str | None,
    estimate: str | None,
    seed: int,
    covariates: Path | None,
    **options: Any,
) -> None:
    """Fit new tasks under the prior of a saved MODEL."""
    from mtirl_algos._runtime.archive import model_file
    from mtirl_algos.model.loading import load_model
    from mtirl_algos.model.model import fit_model

    source = load_model(model)
    settings = source.adapting(estimate, seed)
    _check_out([model_file(model), demos, transitions, features, covariates], settings, **options)
    inputs = source.problem.for_new_tasks(demos, transitions, features, options["columns"], covariates=covariates)
    _run(*inputs, settings, partial(fit_model, base=source), **options)


def _check_out(
    inputs: list[Path | str | None],
    settings: Settings,
    out: Path | None,
    overwrite: bool,
    test: Path | None,
    folds: int | None,
    **_: Any,
) -> None:
    from mtirl_algos._runtime.atomic import check_writable
    from mtirl_algos.reporting.results import FILES, claim_results

    if out is None:
        check_writable("results", folder=True)
        return
    for path in filter(None, [*inputs, test]):
        if Path(path).resolve() in {(out / file).resolve() for file in FILES}:
            raise click.BadParameter(f"the results would replace {path}. Choose another folder.", param_hint="--out")
    unwritten = {"clusters.csv": settings.clusters is None, "scores.csv": folds == 0 and not test}
    unwritten["population.csv"] = settings.clusters is not None or settings.method in ("single", "adapt")
    unwritten["modes.csv"] = unwritten["switching.csv"] = settings.modes is None
    claim_results(out, [name for name in FILES if not unwritten.get(name)], overwrite)


def _run(
    problem: Problem,
    training: Demonstrations,
    settings: Settings,
    fitter: Callable[[Problem, Demonstrations, Settings], Model],
    out: Path | None,
    overwrite: bool,
    test: Path | None,
    folds: int | None,
    std_errors: bool | None,
    columns: dict[str, str],
) -> None:
    from mtirl_algos.evaluation.heldout import held_out
    from mtirl_algos.reporting.results import write_results
    from mtirl_algos.tabular.inference.uncertainty import check_error_size

    if folds == 1:
        raise click.BadParameter("one fold leaves nothing to train on. Give 0, or 2 or more.", param_hint="--folds")
    if std_errors:
        check_error_size(len(problem.feature_names))
    testing = test and problem.read(test, columns, training.tasks if settings.clusters is None else None)
    if testing and problem.covariates:
        problem.covariates.of(testing.tasks)
    model = fitter(problem, training, settings)
    scores = held_out(model, testing, folds) if testing or (folds != 0 and len(training.episodes.step) > 1) else None
    out = out or new_path("adapt" if settings.method == "adapt" else "fit")
    summary = write_results(model, out, scores, std_errors, overwrite)
    _describe(model, summary, std_errors)
    if scores:
        _describe_scores(scores)
    click.echo(f"\nSaved to {out}. Open {out / 'report.html'} in a browser.")


def _describe(model: Model, summary: dict[str, Any], std_errors: bool | None) -> None:
    from mtirl_algos.model.summary import clearest_terms, population_title, shows_population
    from mtirl_algos.reporting.remarks import counted, remarks

    click.echo("\n".join([counted(summary), *remarks(summary)]))
    status = "Converged" if model.converged else "DID NOT CONVERGE, so do not rely on the weights"
    click.echo(f"{status}. Training log-likelihood: {summary['train_log_likelihood']:.3f}")
    if not model.converged and model.fit.prior.flat:
        click.echo("At strength 0 the optimum may be at infinity. Use --strength auto.")
    if model.switching and model.shares is not None:
        shares = (f"{name} {share:.1%}" for name, share in zip(model.tasks, model.shares, strict=True))
        click.echo(f"Shares of the decisions: {', '.join(shares)}. Each decision's are in modes.csv.")
    if shows_population(model, std_errors):
        table = model.population_table(centred=True)
        shown = clearest_terms(table, _MOST_TERMS)
        click.echo(f"\n{population_title(model)}\n{as_text(shown)}")
        if len(shown) < len(table):
            click.echo("These are the clearest features. All are in population.csv.")
    if model.pooled and len(model.tasks) > 1:
        if (size := len(model.feature_names)) <= _MOST_WEIGHTS:
            table = model.weights_table(std_errors).head(size).drop(columns="task")
            click.echo(f"\nThe weights of all tasks:\n{as_text(table)}")
    elif model.fit.weights.size <= _MOST_WEIGHTS:
        click.echo("\n" + as_text(model.weights_table(std_errors)))
    if model.wants_errors(std_errors) and (unplaced := (model.uncertainty.errors.absolute == float("inf")).sum()):
        total = model.fit.weights.size
        click.echo(f"{unplaced:,} of {total:,} weights are not identified on their own. The report says what is.")


def _describe_scores(scores: HeldOut) -> None:
    click.echo(
        f"\nHeld-out nats per decision ({scores.method}), and the difference from the model ± its standard error:"
    )
    gaps = {name: f"  {gap:+8.4f} ± {error:.4f}" for name, gap, error in scores.differences.itertuples()}
    for name, value in scores.overall.items():
        click.echo(f"  {name:<8}{value:9.4f}{gaps.get(name, '')}")
    if scores.new_tasks:
        click.echo(f"{len(scores.new_tasks):,} of these tasks are new, and were scored under the population.")
    if scores.advice:
        click.echo(f"\n{scores.advice}")
