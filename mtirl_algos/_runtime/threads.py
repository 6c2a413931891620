"""Sharing work between cores. How work is divided never changes a result."""

import os
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar, copy_context
from functools import cache
from typing import Any

import scipy.linalg  # noqa: F401  (loads SciPy's own BLAS, so that the controller finds it)
from threadpoolctl import ThreadpoolController

# The passes are bound by memory, so more threads than this gain little.
N_THREADS = min(os.process_cpu_count() or 1, 8)
# Inside a job: whether anyone still waits for it.
_abandoned: ContextVar[threading.Event | None] = ContextVar("abandoned", default=None)


@cache
def _pool(process: int) -> ThreadPoolExecutor:
    """One pool per process, because threads do not survive a fork."""
    return ThreadPoolExecutor(N_THREADS, "mtirl")


def thread_map[T, R](function: Callable[[T], R], items: Sequence[T], worthwhile: bool = True) -> list[R]:
    """If the caller is interrupted or a job fails, the other jobs end at their own next call of this function."""
    if (abandoned := _abandoned.get()) and abandoned.is_set():
        raise CancelledError
    if not worthwhile or len(items) < 2 or abandoned:
        return [function(item) for item in items]
    abandoned = threading.Event()

    def run(item: T) -> R:
        _abandoned.set(abandoned)
        return function(item)

    context = copy_context()
    try:
        return list(_pool(os.getpid()).map(lambda item: context.copy().run(run, item), items))
    finally:
        abandoned.set()


@cache
def _controller(with_torch: bool) -> ThreadpoolController:
    """Looking for thread pools takes milliseconds, so it is only done again once torch has brought its own."""
    return ThreadpoolController()


def blas_threads(count: int) -> AbstractContextManager[Any]:
    return _controller("torch" in sys.modules).limit(limits=count)


@contextmanager
def serial_blas() -> Iterator[None]:
    """Keep BLAS and OpenMP on one thread. On small matrices their threads only spin, and starve the kernels."""
    with blas_threads(1):
        yield
