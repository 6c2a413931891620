"""``mtirl train``."""

import shlex
from pathlib import Path
from typing import Any

import click

from mtirl_algos.cli.making import environment_options, make, on_task
from mtirl_algos.cli.options import INPUT_FILE, OUTPUT, ListCommand, new_path, overwrite_option


@click.command(cls=ListCommand)
@environment_options
@click.argument("demos", type=INPUT_FILE)
@click.option("--method", type=click.Choice(["single", "reptile", "shared", "context"]), default="single")
@click.option("--task", "tasks", multiple=True, metavar="TASK...", help="Use only these of the file's tasks.")
@click.option("--steps", type=click.IntRange(1), help="Environment steps in all. [default: 500,000 a generator]")
@click.option("--device", type=click.Choice(["cpu", "cuda"]), default="cpu", help="Where the networks run.")
@click.option("--out", type=OUTPUT, help="A folder. [default: a new one under results/]")
@overwrite_option
def train(
    demos: Path,
    method: str,
    tasks: tuple[str, ...],
    steps: int | None,
    device: str,
    out: Path | None,
    overwrite: bool,
    seed: int,
    **spec: Any,
) -> None:
    """Learn a reward and a policy in any registered environment, from an .npz file of demonstrations.

    `single` is FastAIRL on one task. `reptile`, `shared` and `context` meta-learn over all of the file's tasks. If
    the file has only one, `context` takes its episodes as unlabelled.
    """
    import numpy as np

    import mtirl_algos
    from mtirl_algos._runtime.progress import progress_bar
    from mtirl_algos.reporting.training import LearningCurve, claim_training, write_training
    from mtirl_envs.errors import InputError, check_choice, listing

    if demos.suffix.lower() == ".csv":
        raise InputError(
            f"{demos} is a table, which is for mtirl fit. This needs the .npz file that write_episodes makes."
        )
    episodes = mtirl_algos.read_episodes(demos)
    for task in tasks:
        check_choice(f"task of {demos}", task, episodes)
    episodes = {name: episodes[name] for name in tasks or episodes}
    if method == "single" and len(episodes) > 1:
        raise InputError(
            f"{demos} has the tasks {listing(episodes)}. Choose one with --task, or give --method context."
        )
    if out:
        claim_training(out, overwrite)
    with progress_bar("Setting up"):
        trainer = _make_trainer(method, episodes, spec, rng=np.random.default_rng(seed), device=device)
    # Under a context, the task that is attempted is not the one that the environment pays for.
    curve = LearningCurve(trainer.logger, trainer.round_timesteps, returns=method != "context")
    checks = trainer.train(steps or 500_000 * (1 if method == "context" else len(episodes)), curve.add)
    checks = checks if isinstance(checks, dict) else {"all" if method == "context" else next(iter(episodes)): checks}
    out = out or new_path("train")
    write_training(out, overwrite, trainer.save, curve, {name: check.table for name, check in checks.items()})
    for name, check in checks.items():
        click.echo(f"Task {name}\n{check}\n")
    watch = ["mtirl", "render", spec["env_id"], "--model", str(out), *(["--set"] * bool(spec["settings"]))]
    click.echo(
        f"Saved the model and its learning curve in {out}. Watch it with: {shlex.join([*watch, *spec['settings']])}"
    )


def _make_trainer(method: str, episodes: dict[str, Any], spec: dict[str, Any], **options: Any) -> Any:
    import mtirl_algos

    envs: Any = {name: lambda name=name: on_task(make(**spec, any_id=True), name) for name in episodes}
    first, *others = episodes
    if method == "single":
        return mtirl_algos.FastAIRL(demonstrations=episodes[first], venv=envs[first], **options)
    if method == "context":
        shown = episodes if others else episodes[first]
        return mtirl_algos.ContextAIRL(demonstrations=shown, env=envs[first], **options)
    kind = mtirl_algos.ReptileAIRL if method == "reptile" else mtirl_algos.SharedAIRL
    return kind(demonstrations=episodes, envs=envs, **options)
