"""Writing that may fail, into a folder that other processes may share."""

import itertools
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from .. import logs


@contextmanager
def attempt(about: Path, *leftovers: Path) -> Iterator[None]:
    """A failure in the block is only `failed`."""
    try:
        yield
    except Exception as error:
        failed(about, error, *leftovers)


def failed(about: Path, error: Exception, *leftovers: Path) -> None:
    """Remove half-written files, and warn if this is the first dump to fail."""
    for path in leftovers:
        with suppress(OSError):
            path.unlink()
    logs.debug.debug("cannot write %s", about, exc_info=error)
    logs.warn_once(f"cannot write the dump {about}: {error}. The program goes on, with dumps missing", key="dump")


def write(path: Path, make_text: Callable[..., str], *args: Any) -> None:
    with attempt(path, path):
        path.write_text(make_text(*args), encoding="utf-8", errors="replace")


def replace(path: Path, make_text: Callable[..., str], *args: Any) -> None:
    """For a file that may be open in a browser: a reader finds the old text or the new, and a failure keeps the old."""
    draft = path.with_name(f".{path.name}.{uuid.uuid4().hex}")
    with attempt(path, draft):
        draft.write_text(make_text(*args), encoding="utf-8", errors="replace")
        draft.replace(path)


def reserve(folder: Path, stem: str, create: Callable[[Path], object], suffix: str = "") -> Path:
    """A new path, numbered if the name is taken. `create` raises `FileExistsError` for one that exists."""
    for number in itertools.count(1):
        path = folder / f"{stem}{f'_{number}' if number > 1 else ''}{suffix}"
        with suppress(FileExistsError):
            create(path)
            break
    return path
