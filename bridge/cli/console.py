"""What the command line writes to the terminal besides its results."""

import os
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout

#: Announces the next part of the work.
Progress = Callable[[str], None]


class CommandError(Exception):
    """A problem with what the user gave. It is shown as one line."""


def one_line(error: object) -> str:
    return " ".join(re.sub(r"\x1b\[[0-9;]*m", "", str(error)).split())


@contextmanager
def steps() -> Iterator[Progress]:
    """A line on a terminal's stderr that says what is going on, and is gone afterwards."""
    from tqdm import tqdm  # `run` has no use for it, and its start counts.

    with tqdm(bar_format="[{elapsed}] {desc}", leave=False, disable=None) as line:
        yield line.set_description_str


@contextmanager
def quiet() -> Iterator[None]:
    """Drop all output. TensorFlow's C++ writes some lines to stderr as it starts, whatever its log level."""
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    sys.stderr.flush()
    saved = os.dup(2)
    # Loggers that are made in the block keep `sys.stderr`, so it has to stay the real one.
    with open(os.devnull, "w") as nowhere, redirect_stdout(sys.stderr):
        os.dup2(nowhere.fileno(), 2)
        try:
            yield
        finally:
            sys.stderr.flush()
            os.dup2(saved, 2)
            os.close(saved)
