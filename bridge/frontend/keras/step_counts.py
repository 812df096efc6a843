"""Tells the ledger how many steps `fit`, `evaluate` and `predict` still have, from the events that callbacks get."""

import math
from collections.abc import Callable
from functools import cache, wraps
from typing import Any, SupportsIndex

import wrapt

from ... import ledger

_EPOCHS = "_tfbridge_epochs"  # On a list of callbacks: the first epoch of its `fit`, and the current one.


@cache
def install() -> None:
    """For each of the two libraries, now or when the program imports it."""
    for name in ("keras", "tf_keras"):
        wrapt.register_post_import_hook(_wrap, name)


def _wrap(keras: Any) -> None:
    events = keras.callbacks.CallbackList
    listeners = {"on_epoch_begin": _note_epoch, "on_train_batch_begin": _announce_training}
    listeners |= dict.fromkeys(["on_test_batch_begin", "on_predict_batch_begin"], _announce_pass)
    for name, listener in listeners.items():
        setattr(events, name, _followed_by(getattr(events, name), listener))


def _followed_by(method: Callable[..., Any], listener: Callable[[Any, int], None]) -> Callable[..., Any]:
    @wraps(method)
    def wrapper(callbacks: Any, /, *args: Any, **kwargs: Any) -> Any:
        result = method(callbacks, *args, **kwargs)
        if args and type(args[0]) is int:
            listener(callbacks, args[0])
        return result

    return wrapper


def _note_epoch(callbacks: Any, epoch: int) -> None:
    vars(callbacks)[_EPOCHS] = vars(callbacks).get(_EPOCHS, (epoch,))[0], epoch


def _announce_training(callbacks: Any, step: int) -> None:
    first, epoch = vars(callbacks).get(_EPOCHS, (0, 0))
    patience = min((each.patience for each in callbacks.callbacks if _stops_early(each)), default=math.inf)
    later = min(_count(callbacks, "epochs") - epoch - 1, patience)
    _announce(callbacks, step, max(int(later), 0), epoch - first)


def _announce_pass(callbacks: Any, step: int) -> None:
    if _EPOCHS not in vars(callbacks):  # Or it validates within `fit`, and the steps are those of training.
        _announce(callbacks, step, 0, 0)


def _announce(callbacks: Any, step: int, later_epochs: int, earlier_epochs: int) -> None:
    if (steps := _count(callbacks, "steps")) > step:
        ledger.announce(steps * (later_epochs + 1) - step, steps * earlier_epochs + step)


def _count(callbacks: Any, name: str) -> int:
    """0 if it is unknown."""
    value = (getattr(callbacks, "params", None) or {}).get(name)
    return int(value) if isinstance(value, SupportsIndex) else 0


def _stops_early(callback: Any) -> bool:
    return any(kind.__name__ == "EarlyStopping" for kind in type(callback).__mro__)
