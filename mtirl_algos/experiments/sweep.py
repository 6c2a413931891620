"""Running an experiment's jobs on local processes or a Dask cluster, and keeping each one that finishes."""

import hashlib
import json
import signal
import threading
from collections.abc import Callable, Collection, Generator, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any

import joblib
import pandas as pd
from threadpoolctl import threadpool_limits

import mtirl_algos
import mtirl_envs
from mtirl_algos._runtime.atomic import PathLike, check_writable, staged_file
from mtirl_algos._runtime.progress import progress_bar
from mtirl_envs.errors import InputError, check_choice, check_count, require

Rows = list[dict[str, Any]]
Job = Callable[..., Rows]
Finished = Generator[tuple[str, Rows]]
# Random generators and thread pools belong to the process, so a worker's threads must take turns.
_ONE_JOB_AT_A_TIME = threading.Lock()


def run_sweep(
    job: Job,
    arguments: Sequence[Mapping[str, Any]],
    out: PathLike | None = None,
    jobs: int | None = None,
    cluster: str | None = None,
) -> pd.DataFrame:
    """Call ``job(**keywords)`` for each entry of `arguments`, and join the rows that they return, in that order.

    A finished job is kept in ``out/runs`` under a digest of its arguments and of mtirl's source, so a second sweep
    reuses exactly those results that it would compute again.

    Args:
        job: a module-level function. Its arguments and rows are plain JSON values, and all its randomness is seeded.
        jobs: the number of local processes, by default one per core.
        cluster: a Dask scheduler's address, to use in place of local processes.
    """
    n_jobs = joblib.cpu_count() if jobs is None else check_count("jobs", jobs)
    keys = [_digest(job, keywords) for keywords in arguments]
    done: dict[str, Rows] = {}
    if out is not None:
        check_writable(Path(out, "runs"), folder=True)
        for key in keys:
            # A crash or a full disk can leave a run's file empty or cut short. That job is run again.
            with suppress(FileNotFoundError, ValueError):
                done[key] = json.loads(_run_path(out, key).read_bytes())
    pending = {key: keywords for key, keywords in zip(keys, arguments, strict=True) if key not in done}
    if pending:
        finished = _on_cluster(job, pending, cluster) if cluster else _locally(job, pending, n_jobs)
        with progress_bar("Running", len(pending)) as advance, closing(finished):
            for key, rows in finished:
                done[key] = rows
                if out is not None:
                    with staged_file(_run_path(out, key)) as path:
                        path.write_text(json.dumps(rows))
                advance(1)
    return pd.DataFrame([row for key in keys for row in done[key]])


def choices(name: str, chosen: Sequence[str], allowed: Collection[str]) -> list[str]:
    """Check a list of methods or cases, and drop repeats."""
    if isinstance(chosen, str) or not len(chosen):
        raise InputError(f"Give a list of at least one {name}.")
    for value in chosen:
        check_choice(name, value, allowed)
    return list(dict.fromkeys(chosen))


def seeded_plans(demos: Sequence[int], seeds: int, first_seed: int) -> list[dict[str, Any]]:
    """For each seed, the arguments that every experiment's jobs have."""
    if not len(demos):
        raise InputError("Give at least one number of demonstrations.")
    sizes = sorted({check_count("A number of demonstrations", size, 1, 10_000) for size in demos})
    first, count = check_count("The first seed", first_seed, 0), check_count("The number of seeds", seeds, 1, 10_000)
    return [{"demos": sizes, "seed": seed} for seed in range(first, first + count)]


def _run_path(out: PathLike, key: str) -> Path:
    return Path(out, "runs", f"{key}.json")


@cache
def _source_digest() -> str:
    folders = [Path(package.__path__[0]) for package in (mtirl_envs, mtirl_algos)]
    sources = [path.read_text(encoding="utf-8") for folder in folders for path in sorted(folder.rglob("*.py"))]
    return hashlib.sha256("".join(sources).encode()).hexdigest()


def _digest(job: Job, keywords: Mapping[str, Any]) -> str:
    identity = json.dumps([_source_digest(), job.__module__, job.__name__, keywords], sort_keys=True)
    return hashlib.sha256(identity.encode()).hexdigest()[:24]


def _run(job: Job, key: str, keywords: Mapping[str, Any]) -> tuple[str, Rows]:
    # Sums come out differently on different numbers of threads. Workers share a terminal, so their bars are hidden.
    with _ONE_JOB_AT_A_TIME, threadpool_limits(1), progress_bar(key, show=False):
        return key, job(**keywords)


def _locally(job: Job, pending: Mapping[str, Mapping[str, Any]], n_jobs: int) -> Finished:
    pool = joblib.Parallel(min(n_jobs, len(pending)), return_as="generator_unordered", batch_size=1)
    with _ignoring_interrupts():
        finished = pool(joblib.delayed(_run)(job, key, keywords) for key, keywords in pending.items())
    yield from finished


@contextmanager
def _ignoring_interrupts() -> Iterator[None]:
    """Workers that start meanwhile inherit this. Ctrl-C then stops them through their parent, with no tracebacks."""
    with ExitStack() as undo:
        if threading.current_thread() is threading.main_thread():
            undo.callback(signal.signal, signal.SIGINT, signal.signal(signal.SIGINT, signal.SIG_IGN))
        yield


def _on_cluster(job: Job, pending: Mapping[str, Mapping[str, Any]], address: str) -> Finished:
    require("distributed", "A sweep on a cluster needs Dask's", 'pip install ".[dask]"')
    from distributed import Client, as_completed

    try:
        client = Client(address, timeout=10, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(f"No Dask scheduler answers at {address} ({error}). Check the address.") from error
    with client:
        futures = [client.submit(_run, job, key, keywords, key=key) for key, keywords in pending.items()]
        for future in as_completed(futures, loop=client.loop):
            yield future.result()
