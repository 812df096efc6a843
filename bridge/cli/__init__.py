"""The command line. TensorFlow is imported only once the arguments and paths have been found good."""

import argparse
import os
import sys
from collections.abc import Sequence
from contextlib import redirect_stdout
from typing import Any

from .. import installation
from . import arguments, programs
from .console import CommandError, Progress, one_line, quiet, steps

_FAILED_CHECK, _ERROR, _INTERRUPTED = 1, 2, 130


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command, and return the exit status."""
    options = arguments.parser().parse_args(argv)
    try:
        return programs.run(options) if options.command == "run" else _inspect(options)
    except CommandError as error:
        print(f"tfbridge: {one_line(error)}", file=sys.stderr)
        return _ERROR


def _result(options: argparse.Namespace, step: Progress) -> Any:
    step("starting TensorFlow")
    try:
        with quiet():
            from ..versions import require_tensorflow

            require_tensorflow()
            from . import commands

            commands.start_tensorflow()
    except Exception as error:
        problem = " ".join([f"{str(error).rstrip('.') or repr(error)}.", *installation.clashes()])
        if not getattr(options, "long", False):
            raise CommandError(problem) from error
        from .backend_check import in_onnxruntime

        print(f"tfbridge: checking ONNX Runtime alone, since TensorFlow does not start: {one_line(problem)}")
        return in_onnxruntime(options.backend or os.environ.get("TFBRIDGE_BACKEND") or "cpu")
    return getattr(commands, options.command)(options, step)


def _inspect(options: argparse.Namespace) -> int:
    arguments.check_paths(options)
    try:
        with steps() as step, redirect_stdout(sys.stderr):
            result = _result(options, step)
    except KeyboardInterrupt:
        return _INTERRUPTED
    except CommandError:
        raise
    except Exception as error:
        if getattr(error, "declined", None):  # A line for each node.
            print(f"tfbridge: {error}", file=sys.stderr)
            return _ERROR
        raise CommandError(str(error) or repr(error)) from error
    print(result.to_json() if options.json else result)
    return 0 if getattr(result, "ok", True) else _FAILED_CHECK
