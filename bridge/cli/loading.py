"""Reads SavedModels and Keras files, whichever TensorFlow or Keras wrote them."""

import importlib
import importlib.util
import json
import tempfile
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import h5py
import keras
import tensorflow as tf

from .. import private


def saved_model(folder: Path) -> Any:
    try:
        return _serving(tf.saved_model.load, str(folder))
    except AttributeError:  # It holds a Keras 2 optimizer, which only tf_keras can restore. Signatures need none.
        return _serving(private.load_signatures, str(folder))


def _serving(load: Any, folder: str) -> Any:
    try:
        return load(folder, None)
    except ValueError as error:
        if "tags" not in str(error):
            raise
        return load(folder, [tf.saved_model.SERVING])  # It has graphs for training too.


def keras_model(path: Path) -> Any:
    """A file of Keras 2 is read by tf_keras, if that is installed."""
    suffix, version, config = _describe(path)
    # Keras's safe mode does this too, but most releases do not apply it to .h5 files.
    if any(each.get("class_name") == "__lambda__" or "function_type" in each for each in _dicts(config)):
        raise ValueError(
            "it has a Lambda layer, whose Python code would run. If you trust the file, load it yourself and pass the "
            "model to tfbridge.explain, verify or export"
        )
    is_old, has_old = version.startswith(("1.", "2.")), importlib.util.find_spec("tf_keras") is not None
    library = importlib.import_module("tf_keras") if is_old and has_old else keras
    with tempfile.TemporaryDirectory() as folder:
        named = Path(folder, f"model{suffix}")  # Keras tells the formats apart by their suffix.
        named.symlink_to(path.resolve())
        try:
            return library.models.load_model(str(named), compile=False, safe_mode=True)
        except Exception as error:
            cause, cure = _root_cause(error).replace(str(named), str(path)), ""
            if any(words in cause for words in ("Unknown layer", "Could not locate", "Unknown activation")):
                cure = " The command line cannot load your own classes: save a SavedModel, or use the Python calls."
            elif is_old and not has_old:
                release = ".".join(tf.__version__.split(".")[:2])
                cure = f" Keras {version} wrote it, so it may need: pip install --no-deps 'tf_keras=={release}.*'"
            raise ValueError(cause + cure) from None


def _describe(path: Path) -> tuple[str, str, Any]:
    """The suffix that suits the file's content, the Keras version that wrote it, and the model's configuration."""
    if h5py.is_hdf5(path):
        with h5py.File(path) as file:
            if "model_config" not in file.attrs:
                raise ValueError("it holds weights and no model; load them into the model, and use model.save()")
            version = file.attrs.get("keras_version", "2.")
            version = version.decode() if isinstance(version, bytes) else version
            return ".h5", version, json.loads(file.attrs["model_config"])
    if not zipfile.is_zipfile(path):
        raise ValueError("it is damaged, or no Keras model: it is neither a zip archive nor an HDF5 file")
    with zipfile.ZipFile(path) as archive:
        metadata, config = (json.loads(archive.read(f"{name}.json")) for name in ("metadata", "config"))
    return ".keras", metadata.get("keras_version", ""), config


def _dicts(item: Any) -> Iterator[dict[str, Any]]:
    if isinstance(item, dict):
        yield item
    for child in item.values() if isinstance(item, dict) else item if isinstance(item, list) else ():
        yield from _dicts(child)


def _root_cause(error: BaseException) -> str:
    """Keras wraps an error once for each enclosing layer, each time with that layer's whole configuration."""
    text = (str(error) or repr(error)).rpartition("Exception encountered: ")[2]
    return text.partition("Full object config")[0].strip()
