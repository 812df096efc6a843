"""`tfbridge run`."""

import argparse
import atexit
import importlib.util
import os
import runpy
import sys
import traceback
from pathlib import Path

from .console import CommandError


def run(options: argparse.Namespace) -> int:
    """Run the program as `python` would. Its `SystemExit` passes through."""
    as_module = options.module is not None
    words = [*(options.module or ()), *options.script]
    words = words[1:] if words[:1] == ["--"] else words
    if not words:
        raise CommandError("run needs a program: tfbridge run SCRIPT [ARGS], or tfbridge run -m MODULE [ARGS]")
    name = words[0]
    sys.argv, sys.path[0] = words, os.getcwd() if as_module else str(Path(name).resolve().parent)
    if as_module and not (name.partition(".")[0] and importlib.util.find_spec(name.partition(".")[0])):
        raise CommandError(f"there is no module named '{name}'")
    if not as_module and not os.path.exists(name):
        raise CommandError(f"'{name}' does not exist")
    _enable()
    if options.report:
        atexit.register(_print_report)
    try:
        if as_module:
            runpy.run_module(name, run_name="__main__", alter_sys=True)
        else:
            runpy.run_path(name, run_name="__main__")
    except Exception as error:
        frames = error.__traceback__
        while frames and frames.tb_frame.f_globals.get("__name__") in (__name__, "runpy"):
            frames = frames.tb_next
        traceback.print_exception(type(error), error, frames)
        return 1
    return 0


def _print_report() -> None:
    from ..public import report

    print(report(), file=sys.stderr)


def _enable() -> None:
    # A script's own folder must not shadow the modules that the bridge imports.
    folder = sys.path.pop(0)
    try:
        from .. import enable

        enable()
    except (ValueError, RuntimeError) as error:
        raise CommandError(str(error)) from None
    finally:
        sys.path.insert(0, folder)
