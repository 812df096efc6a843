"""Finds packages that have been installed over each other. It imports none of them, since they may be broken."""

import importlib.metadata
from collections import defaultdict
from collections.abc import Iterable

#: Each of these writes the same files as the others in its group, and pip does not notice.
_RIVALS = (
    ("tensorflow", "tensorflow-cpu", "tensorflow-rocm", "intel-tensorflow", "tf-nightly", "tf-nightly-cpu"),
    ("onnxruntime", "onnxruntime-gpu", "onnxruntime-openvino", "onnxruntime-migraphx", "onnxruntime-training"),
    ("nvidia-cudnn-cu12", "nvidia-cudnn-cu13"),
)


def overwriting(names: Iterable[str]) -> dict[str, str]:
    """Those of these packages that share a folder, with their versions. One that only shadows another does no harm."""
    folders: dict[str, dict[str, str]] = defaultdict(dict)
    for name in names:
        for each in importlib.metadata.distributions(name=name):
            folders[str(each.locate_file(""))][name] = each.version
    return next((versions for versions in folders.values() if len(versions) > 1), {})


def clashes() -> list[str]:
    """A sentence for each, with its cure."""
    return [
        " and ".join(f"{name} {version}" for name, version in versions.items())
        + f" are installed over each other. Run pip uninstall -y {' '.join(versions)}, then install the one you want."
        for versions in filter(None, map(overwriting, _RIVALS))
    ]
