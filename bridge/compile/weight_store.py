"""One copy of each weight for all sessions on the CPU, found by its content.

ORT's optimizer reorders a convolution's weights, and its kernels pack a product's. The first kind is shared by loading
models that are optimized already; the second, by a container of ORT's that sessions with common weights have in common.
"""

import weakref
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import xxhash

from .. import forks
from ..native.engines import ort

_lock = forks.lock()
_arrays: weakref.WeakValueDictionary[str, np.ndarray] = weakref.WeakValueDictionary()
_packs: weakref.WeakSet["Pack"] = weakref.WeakSet()


class Pack(ort.PackedWeights):
    """It lives as long as any of its sessions, and forgets no weight until then."""

    def __init__(self) -> None:
        super().__init__()
        self.sizes: dict[str, int] = {}  # The bytes of each weight that its sessions have had, by digest.


@dataclass(frozen=True)
class Shared:
    arrays: dict[str, np.ndarray]
    pack: Pack


def share(weights: Mapping[str, np.ndarray]) -> Shared:
    """Each array, or an equal one that a session uses already. Nobody may write to them afterwards."""
    digests = {name: digest(array) for name, array in weights.items()}
    sizes = {digests[name]: array.nbytes for name, array in weights.items()}
    with _lock:
        arrays = {name: _arrays.setdefault(digests[name], array) for name, array in weights.items()}
        common = {pack: sum(sizes[key] for key in sizes.keys() & pack.sizes.keys()) for pack in _packs}
        pack = max(common, key=common.__getitem__, default=None)
        # A few common weights are not worth keeping all the others of that pack alive.
        if pack is None or 4 * common[pack] <= min(sum(sizes.values()), sum(pack.sizes.values())):
            _packs.add(pack := Pack())
        pack.sizes = pack.sizes | sizes
    return Shared(arrays, pack)


def digest(array: np.ndarray) -> str:
    return f"{array.dtype}{array.shape}{xxhash.xxh3_128_hexdigest(as_bytes(array))}"


def as_bytes(array: np.ndarray) -> memoryview:
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8).data
