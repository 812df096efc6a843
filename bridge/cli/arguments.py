"""The commands' arguments."""

import argparse
import re
from pathlib import Path
from typing import NoReturn

from .console import CommandError

KERAS_SUFFIXES = (".keras", ".h5", ".hdf5")
GRAPH_SUFFIXES = (".pb", ".pbtxt")
_DATA_SUFFIXES = (".npy", ".npz", ".tfrecord", ".tfrecords")
_MODELS = "a SavedModel folder, a .keras or .h5 file, or a frozen graph's .pb file"

#: The input that a `--shape` names, if it names one, and its sizes.
GivenShape = tuple[str | None, tuple[int | None, ...]]
#: The input that a `--data` names, if it names one, and the file.
GivenData = tuple[str | None, Path]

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
            added.add_argument("model", type=Path, metavar="MODEL", help=_MODELS)
            added.add_argument("--shape", type=_shape, action="append", default=[], metavar="[NAME=]SIZES", help=_SHAPE)
            added.add_argument("--signature", help="a SavedModel's signature (default: serving_default)")
            for side, default in (("inputs", "its placeholders"), ("outputs", "the results that nothing reads")):
                text = f"a frozen graph's {side}, with commas between them (default: {default})"
                added.add_argument(f"--{side}", type=_names, action="extend", default=[], metavar="NAMES", help=text)
            added.set_defaults(data=[])
        if name in ("verify", "bench", "profile"):
            added.add_argument("--data", type=_data, action="append", default=[], metavar="[NAME=]FILE", help=_DATA)
        if name != "run":
            added.add_argument("--json", action="store_true", help="print the result as JSON")
        return added

    run = command("run", "run a Python program with the bridge on", model=False)
    run.usage = "%(prog)s [-h] [--report] [--compare] (SCRIPT | -m MODULE) [ARGS ...]"
    run.add_argument("--report", action="store_true", help="print tfbridge.report() to stderr at exit")
    run.add_argument("--compare", action="store_true", help=_COMPARE)
    run.add_argument("-m", dest="module", nargs=argparse.REMAINDER, help="a module, and its arguments")
    run.add_argument("script", nargs=argparse.REMAINDER, metavar="SCRIPT", help="a script, and its arguments")
    command("explain", "show what is offloaded, and why the rest is not")
    verify = command("verify", "compare the backend's answers with TensorFlow's")
    verify.add_argument("--rtol", type=float, help="relative tolerance (default: by dtype; 0.001 for float32)")
    verify.add_argument("--atol", type=float, help="absolute tolerance (default: rtol times the largest value)")
    bench = command("bench", "time the model with and without the bridge")
    bench.add_argument("--rounds", type=_rounds, default=11, help="rounds of timing (default: 11)")
    profile = command("profile", "show where the time of a call goes, and what would help most")
    profile.add_argument("--trace", type=Path, metavar="FILE.json", help="also write a timeline that Perfetto opens")
    command("export", "write the model as one ONNX file").add_argument("output", type=Path, metavar="OUT.onnx")
    cache = command("cache", "show what the bridge remembers between runs", model=False)
    cache.add_argument("--clear", action="store_true", help="remove it, and the compilations in TFBRIDGE_CACHE_DIR")
    doctor = command("doctor", "print versions, backends and settings, and run a self-test", model=False)
    doctor.add_argument("--backend", help="the backend to test (default: the one that TFBRIDGE_BACKEND names, or cpu)")
    doctor.add_argument("--long", action="store_true", help="also check many ops and small models on the backend")
    return root


_COMPARE = "run the program twice, without the bridge and then with it, and print both times"
_SHAPE = "an input's shape, such as 1,224,224,3, with ? for an open size; repeat it for more inputs"
_DATA = "real inputs in place of random ones: an .npy, .npz or .tfrecord file; repeat it for more inputs"


def check_paths(options: argparse.Namespace) -> None:
    """Also leaves `options.model` as the path to load, and moves files of data from `--inputs` to `--data`."""
    try:
        if "model" in options:
            options.model = _model_path(options.model.expanduser())
            _check_model_options(options)
        if "output" in options and options.output.expanduser().resolve() == options.model.resolve():
            raise CommandError(f"'{options.output}' is the model itself; name a new file, such as model.onnx")
        if getattr(options, "trace", None):
            _check_trace(options.trace.expanduser(), [options.model, *(file for _, file in options.data)])
    except OSError as error:
        raise CommandError(f"cannot read '{options.model}': {error.strerror}") from None


def _check_trace(path: Path, inputs: list[Path]) -> None:
    if path.is_dir() or path.resolve() in [each.resolve() for each in inputs] or path.name.startswith("saved_model.pb"):
        raise CommandError(f"--trace: '{path}' is a folder or an input; name a new file, such as trace.json")
    if not path.parent.is_dir():
        raise CommandError(f"--trace: there is no folder '{path.parent}'")


def _check_model_options(options: argparse.Namespace) -> None:
    path = options.model
    if options.command in ("verify", "bench", "profile"):
        files = [name for name in options.inputs if name.lower().endswith(_DATA_SUFFIXES)]
        options.data = [*options.data, *map(_data, files)]
        options.inputs = [name for name in options.inputs if name not in files]
    for _, file in options.data:
        if not file.is_file():
            raise CommandError(f"--data: '{file}' {'is no file' if file.exists() else 'does not exist'}")
    is_graph = path.is_file() and path.suffix.lower() in GRAPH_SUFFIXES
    kind = "a SavedModel" if path.is_dir() else "a frozen graph" if is_graph else "a Keras file"
    if options.signature is not None and not path.is_dir():
        raise CommandError(f"--signature is for a SavedModel, and '{path}' is {kind}")
    if (options.inputs or options.outputs) and not is_graph:
        raise CommandError(f"--inputs and --outputs name the tensors of a frozen graph, and '{path}' is {kind}")


def _model_path(path: Path) -> Path:
    markers = ("saved_model.pb", "saved_model.pbtxt")
    if not path.exists():
        raise CommandError(f"'{path}' does not exist")
    if path.name in markers:
        return path.parent
    if any((path / name).is_file() for name in markers):
        return path
    if path.is_file() and path.suffix.lower() in (*KERAS_SUFFIXES, *GRAPH_SUFFIXES):
        return path
    if inner := sorted(path.glob("*/saved_model.pb")):
        raise CommandError(f"'{path}' is not a model, but '{inner[-1].parent}' is; give that folder")
    raise CommandError(f"'{path}' is not a model; give {_MODELS}")


def _names(text: str) -> list[str]:
    return [name for word in re.split(r"[,;]", text.strip("[] ")) if (name := word.strip("'\" "))]


def _data(text: str) -> GivenData:
    name, _, file = text.partition("=")
    if not file or Path(text).expanduser().exists():
        return None, Path(text).expanduser()
    return name.strip() or None, Path(file.strip()).expanduser()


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
