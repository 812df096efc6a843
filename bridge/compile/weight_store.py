"""One copy of each weight for all sessions on the CPU, found by its content.

ORT's optimizer reorders a convolution's weights, and its kernels pack a product's. The first kind is shared by loading
models that are optimized already; the second, by a container of ORT's that sessions with common weights have in common.
"""

import weakref
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import numpy as np
import xxhash

from .. import forks
from ..native.engines import ort
from ..native.host.tensors import is_tensors_memory

_lock = forks.lock()
_arrays: weakref.WeakValueDictionary[str, np.ndarray] = weakref.WeakValueDictionary()
_packs: weakref.WeakSet["Pack"] = weakref.WeakSet()


class Pack(ort.PackedWeights):
    """It lives as long as any of its sessions, and forgets no weight until then."""

    def __init__(self) -> None:
        super().__init__()
        self.sizes: dict[str, int] = {}  # The bytes of each weight that its sessions have had, by digest.
        self.leases: weakref.WeakSet[Lease] = weakref.WeakSet()

    def worth_joining(self, sizes: Mapping[str, int]) -> int:
        """The bytes that a session with these weights would share, or 0 if it would keep too many others alive."""
        common = sum(sizes[key] for key in sizes.keys() & self.sizes.keys())
        used = set(sizes).union(*(lease.digests for lease in self.leases))
        unused = sum(size for key, size in self.sizes.items() if key not in used)
        few = 4 * common <= min(sum(sizes.values()), sum(self.sizes.values()))
        return 0 if few or 4 * unused > common else common


class Lease(ort.PackedWeights):
    """One session's use of a pack. The session keeps it."""

    def __init__(self, pack: Pack, digests: Iterable[str]) -> None:
        self.pack, self.pointer, self.digests = pack, pack.pointer, frozenset(digests)
        pack.leases.add(self)


@dataclass(frozen=True)
class Shared:
    arrays: dict[str, np.ndarray]
    lease: Lease


def share(weights: Mapping[str, np.ndarray]) -> Shared:
    """Each array, or an equal one that a session uses already. Nobody may write to them afterwards."""
    digests = {name: digest(array) for name, array in weights.items()}
    sizes = {digests[name]: array.nbytes for name, array in weights.items()}
    with _lock:
        # A variable's own memory needs no sharing, and must not stand in for another's: a view may write into it.
        arrays = {
            name: array if is_tensors_memory(array) else _arrays.setdefault(digests[name], array)
            for name, array in weights.items()
        }
        gains = {pack: pack.worth_joining(sizes) for pack in _packs}
        pack = max(gains, key=gains.__getitem__, default=None)
        if pack is None or not gains[pack]:
            _packs.add(pack := Pack())
        pack.sizes = pack.sizes | sizes
        return Shared(arrays, Lease(pack, sizes))


def digest(array: np.ndarray) -> str:
    return f"{array.dtype}{array.shape}{xxhash.xxh3_128_hexdigest(as_bytes(array))}"


def as_bytes(array: np.ndarray) -> memoryview:
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8).data
