"""Writing files whole or not at all."""

import os
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from mtirl_envs.errors import InputError

PathLike = str | os.PathLike[str]


def check_writable(path: PathLike, *, folder: bool = False) -> None:
    """Fail now, and not after the work, if a file or a folder cannot be written at `path`."""
    path = Path(path)
    if path.exists() and path.is_dir() != folder:
        raise InputError(
            f"{path} is a {'file, not a folder' if folder else 'folder, not a file'}. Choose another path."
        )
    home = next(place for place in (path.absolute() / "_" if folder else path.absolute()).parents if place.exists())
    if not home.is_dir() or not os.access(home, os.W_OK):
        raise InputError(f"Cannot write {path}: {home} is not a writable folder. Choose another path.")


@contextmanager
def staged_folder(folder: PathLike, outdated: Iterable[str] = ()) -> Iterator[Path]:
    """Yield a scratch folder whose files move into `folder` if the block succeeds.

    Files named in `outdated` belong to the results being replaced, and go even if nothing replaces them.
    """
    folder = Path(folder)
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".partial-", dir=folder) as scratch:
        yield Path(scratch)
        names = {path.name for path in Path(scratch).iterdir()}
        for name in names:
            check_writable(folder / name)
        for name in names:
            Path(scratch, name).replace(folder / name)
        for name in set(outdated) - names:
            (folder / name).unlink(missing_ok=True)


@contextmanager
def staged_file(path: PathLike) -> Iterator[Path]:
    """Yield a scratch path that replaces `path` if the block succeeds."""
    with staged_folder(Path(path).parent) as scratch:
        yield scratch / Path(path).name
