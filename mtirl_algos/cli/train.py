"""``mtirl train``."""

from pathlib import Path
from typing import Any

import click

from mtirl_algos.cli.making import environment_options, make, on_task
from mtirl_algos.cli.options import INPUT_FILE, OUTPUT, ListCommand, new_path, overwrite_option


@click.command(cls=ListCommand)
@environment_options
@click.argument("demos", type=INPUT_FILE)
@click.option("--method", type=click.Choice(["single", "reptile", "shared"]), default="single")
@click.option("--task", "tasks", multiple=True, metavar="TASK...", help="Use only these of the file's tasks.")
@click.option("--steps", type=click.IntRange(1), help="Environment steps in all. [default: 500,000 for each task]")
@click.option("--out", type=OUTPUT, help="A folder. [default: a new one under results/]")
@overwrite_option
def train(
    demos: Path,
    method: str,
    tasks: tuple[str, ...],
    steps: int | None,
    out: Path | None,
    overwrite: bool,
    seed: int,
    **spec: Any,
) -> None:
    """Learn a reward and a policy in any registered environment, from an .npz file of demonstrations.

    `single` is FastAIRL on one task. `reptile` and `shared` meta-learn over all of the file's tasks.
    """
    import numpy as np

    import mtirl_algos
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
        raise InputError(f"{demos} has the tasks {listing(episodes)}. Choose one with --task, or give --method shared.")
    if out:
        claim_training(out, overwrite)
    envs: Any = {name: lambda name=name: on_task(make(**spec, any_id=True), name) for name in episodes}
    rng = np.random.default_rng(seed)
    if method == "single":
        (name,) = episodes
        trainer: Any = mtirl_algos.FastAIRL(demonstrations=episodes[name], venv=envs[name], rng=rng)
    else:
        kind = mtirl_algos.ReptileAIRL if method == "reptile" else mtirl_algos.SharedAIRL
        trainer = kind(demonstrations=episodes, envs=envs, rng=rng)
    curve = LearningCurve(trainer.logger, trainer.round_timesteps)
    checks = trainer.train(steps or 500_000 * len(episodes), curve.add)
    checks = dict.fromkeys(episodes, checks) if method == "single" else checks
    out = out or new_path("train")
    write_training(out, overwrite, trainer.save, curve, {name: check.table for name, check in checks.items()})
    for name, check in checks.items():
        click.echo(f"Task {name}\n{check}\n")
    click.echo(
        f"Saved the model and its learning curve in {out}. Watch it with: mtirl render {spec['env_id']} --model {out}"
    )
