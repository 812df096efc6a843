"""The commands' arguments."""

import argparse
import re
from pathlib import Path
from typing import NoReturn

from .console import CommandError

KERAS_SUFFIXES = (".keras", ".h5", ".hdf5")

#: The input that a `--shape` names, if it names one, and its sizes.
GivenShape = tuple[str | None, tuple[int | None, ...]]

_OPEN_SIZES = ("?", "-1", "none")


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: {message} (see {self.prog} --help)\n")


def parser() -> argparse.ArgumentParser:
    root = _Parser(prog="tfbridge", description="Run TensorFlow programs in ONNX Runtime. TFBRIDGE_* flags apply.")
    commands = root.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, summary: str, model: bool = True) -> argparse.ArgumentParser:
        added = commands.add_parser(name, help=summary, description=summary)
        if model:
            added.add_argument("model", type=Path, metavar="MODEL", help="a SavedModel folder, or a .keras or .h5 file")
            added.add_argument("--shape", type=_shape, action="append", default=[], metavar="[NAME=]SIZES", help=_SHAPE)
            added.add_argument("--signature", help="a SavedModel's signature (default: serving_default)")
        if name != "run":
            added.add_argument("--json", action="store_true", help="print the result as JSON")
        return added

    run = command("run", "run a Python program with the bridge on", model=False)
    run.usage = "%(prog)s [-h] (SCRIPT | -m MODULE) [ARGS ...]"
    run.add_argument("-m", dest="module", nargs=argparse.REMAINDER, help="a module, and its arguments")
    run.add_argument("script", nargs=argparse.REMAINDER, metavar="SCRIPT", help="a script, and its arguments")
    command("explain", "show what is offloaded, and why the rest is not")
    verify = command("verify", "compare the backend's answers with TensorFlow's, on random inputs")
    verify.add_argument("--rtol", type=float, help="relative tolerance (default: by dtype; 0.001 for float32)")
    verify.add_argument("--atol", type=float, help="absolute tolerance (default: rtol times the largest value)")
    bench = command("bench", "time the model with and without the bridge")
    bench.add_argument("--rounds", type=_rounds, default=11, help="rounds of timing (default: 11)")
    command("export", "write the model as one ONNX file").add_argument("output", type=Path, metavar="OUT.onnx")
    command("doctor", "print versions, backends and settings, and run a self-test", model=False)
    return root


_SHAPE = "an input's shape, such as 1,224,224,3, with ? for an open size; repeat it for more inputs"


def check_paths(options: argparse.Namespace) -> None:
    """Also leaves `options.model` as the path to load."""
    try:
        if "model" in options:
            options.model = _model_path(options.model.expanduser())
        if "output" in options and options.output.resolve() == options.model.resolve():
            raise CommandError(f"'{options.output}' is the model itself; name a new file, such as model.onnx")
    except OSError as error:
        raise CommandError(f"cannot read '{options.model}': {error.strerror}") from None


def _model_path(path: Path) -> Path:
    markers = ("saved_model.pb", "saved_model.pbtxt")
    if not path.exists():
        raise CommandError(f"'{path}' does not exist")
    if path.name in markers:
        return path.parent
    if any((path / name).is_file() for name in markers) if path.is_dir() else path.suffix.lower() in KERAS_SUFFIXES:
        return path
    raise CommandError(f"'{path}' is not a model; give a folder that holds saved_model.pb, or a .keras or .h5 file")


def _shape(text: str) -> GivenShape:
    name, _, sizes = text.rpartition("=")
    words = [word for word in re.split(r"[,x×\s]+", sizes.lower().strip("[]() ")) if word]
    if not all(word in _OPEN_SIZES or re.fullmatch(r"[0-9]{1,9}", word) for word in words):
        raise argparse.ArgumentTypeError(f"{text!r} is no shape; write 1,224,224,3 or NAME=?,128")
    return name.strip() or None, tuple(None if word in _OPEN_SIZES else int(word) for word in words)


def _rounds(text: str) -> int:
    if not text.isdecimal() or not int(text):
        raise argparse.ArgumentTypeError(f"{text!r} is no count; choose a whole number, 1 or more")
    return int(text)
