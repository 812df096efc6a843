"""What the frontend and a cluster's controller tell each other. It lasts as long as the cluster's record."""

from dataclasses import dataclass
from weakref import WeakKeyDictionary

from ..records import ClusterRecord


@dataclass
class ClusterState:
    standalone: bool = False  # It belongs to `freeze` or `verify`, not to the program's graphs.
    in_wrapped_call: bool = False  # Its graph is that of a function whose callers the bridge sees.
    sizes_vary: bool = False  # That function has been called with several shapes.
    maybe_new_weights: bool = False  # Its graph has been seen again, perhaps with other variables.
    lost: bool = False  # TensorFlow won its latest race.


_states: WeakKeyDictionary[ClusterRecord, ClusterState] = WeakKeyDictionary()


def of(record: ClusterRecord) -> ClusterState:
    return _states.setdefault(record, ClusterState())
