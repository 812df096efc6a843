"""Reads the real inputs that `--data` names."""

import re
import zipfile
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from google.protobuf.message import DecodeError

from .arguments import GivenData
from .console import CommandError

_RECORD_SUFFIXES = (".tfrecord", ".tfrecords")


def read(files: Sequence[GivenData]) -> list[tuple[str | None, np.ndarray]]:
    """Each array, with the name of its input if it has one."""
    arrays: list[tuple[str | None, np.ndarray]] = []
    for name, path in files:
        found = _read(path)
        if name and len(found) != 1:
            raise CommandError(f"--data {name}={path}: the file has {len(found)} arrays; leave out '{name}='")
        arrays += [(name or (None if re.fullmatch(r"arr_\d+", key) else key), array) for key, array in found.items()]
    return arrays


def fit(arrays: Sequence[tuple[str | None, np.ndarray]], specs: Mapping[str, Any]) -> dict[str, Any]:
    """A tensor for each spec. Arrays without a name go to the inputs that no other names, in order."""
    if len(arrays) == len(specs) == 1:
        arrays = [(None, arrays[0][1])]
    named = {name if name in specs else name.removesuffix(":0"): array for name, array in arrays if name}
    unnamed, others = [array for name, array in arrays if not name], [name for name in specs if name not in named]
    if len(unnamed) != len(others):
        given = ", ".join([*named, *["an array without a name"] * len(unnamed)]) or "no array"
        raise CommandError(f"--data has {given}, but the inputs are {', '.join(specs) or 'none'}")
    named |= zip(others, unnamed)
    return {name: _tensor(named[name], spec) for name, spec in specs.items()}


def _read(path: Path) -> dict[str, np.ndarray]:
    try:
        if path.suffix.lower() in _RECORD_SUFFIXES:
            return {"arr_0": np.array(list(tf.data.TFRecordDataset(str(path)).as_numpy_iterator()), object)}
        with path.open("rb") as file:
            content = np.load(file, allow_pickle=False)
            return {"arr_0": content} if isinstance(content, np.ndarray) else dict(content)
    except (OSError, ValueError, EOFError, zipfile.BadZipFile, tf.errors.OpError) as error:
        if "Object arrays" in str(error):
            cause = "it holds Python objects, which could run code; save an array of numbers, or strings of dtype bytes"
        elif "pickle" in str(error):
            cause = "it is no .npy, .npz or .tfrecord file; write one with numpy.save or numpy.savez"
        else:
            cause = str(error)
        raise CommandError(f"cannot read '{path}': {cause}") from None


def _tensor(array: np.ndarray, spec: Any) -> Any:
    if not spec.shape.is_compatible_with(array.shape):
        cure = "; add a batch axis, as array[None] does" if spec.shape.is_compatible_with((1, *array.shape)) else ""
        raise CommandError(f"--data: shape {array.shape} does not fit input {spec.name}, of shape {spec.shape}{cure}")
    mismatch = CommandError(
        f"--data: input {spec.name} is {spec.dtype.name}, which cannot hold these {array.dtype} values"
    )
    if (spec.dtype == tf.string) != (array.dtype.kind in "OSU") or array.dtype.kind in "VMm":
        raise mismatch
    if array.dtype.kind == "S":
        items = [_with_final_zeros(item, array.itemsize) for item in array.ravel().tolist()]
        return tf.constant(items, tf.string, array.shape)
    if spec.dtype == tf.string:
        return tf.constant(array.ravel().tolist(), tf.string, array.shape)
    if array.dtype.kind == "c" and not spec.dtype.is_complex:
        raise mismatch
    with np.errstate(all="ignore"):
        converted = array.astype(spec.dtype.as_numpy_dtype)
    if not (spec.dtype.is_floating or spec.dtype.is_complex) and not np.array_equal(converted, array):
        raise mismatch
    return tf.constant(converted)


def _with_final_zeros(text: bytes, longest: int) -> bytes:
    """NumPy drops a string's final zero bytes. A `tf.Example` starts with its length, so it can get them back."""
    padded = text.ljust(longest, b"\0")
    if padded[:1] == b"\n":
        digits = next((at for at, byte in enumerate(padded[1:6], 1) if byte < 128), 0)
        length = 1 + digits + sum((byte & 127) << 7 * at for at, byte in enumerate(padded[1 : 1 + digits]))
        if len(text) < length <= longest:
            with suppress(DecodeError):
                tf.train.Example.FromString(padded[:length])
                return padded[:length]
    return text
