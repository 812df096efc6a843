"""Compares a function's bridged path with the untouched one, by the time that its caller sees.

A function may have side effects, so the two take turns: each answers a few calls in a row. The first of a turn does
not count, since it finds the caches and the threads as the other path left them.
"""

import statistics

from .paths import Timed

_FEWEST_ROUNDS, _MOST_ROUNDS = 3, 9
_CLEAR_LEAD = 1.15  # In every round. Then the fewest rounds decide.
_MARGIN = 1.02  # The bridged path must be this much faster: a tie is not worth its memory and its risk.
_SHORT_CALL, _LONG_CALL = 0.02, 0.5  # Seconds. Shorter calls vary more, and longer ones hardly feel the change of turn.
_MOST_DISTURBED = 30  # Calls that did not count. After that all do, or the race would never end.


class CallRace:
    def __init__(self, call_seconds: float, untouched_is_cold: bool) -> None:
        self._long = call_seconds > _LONG_CALL
        self._timed = 3 if call_seconds < _SHORT_CALL else 1
        self._untouched_is_cold = untouched_is_cold  # TensorFlow has yet to prepare it.
        self.bridged = True  # Whose turn it is.
        self._to_skip = 0
        self._disturbed = 0
        self._turn: list[float] = []
        self._times: dict[bool, list[float]] = {True: [], False: []}
        self.cost = 0.0  # Seconds of all its calls.

    @property
    def rounds(self) -> int:
        return len(self._times[False])

    def add(self, call: Timed) -> None:
        """Count a call, unless the bridge did other work during it. So a race waits for compilations and trials."""
        self.cost += call.seconds
        bridged, seconds = call.bridged, call.seconds
        if bridged != self.bridged:  # Another thread has ended the turn.
            return
        self._untouched_is_cold &= bridged
        self._disturbed += call.waited
        if self._to_skip or call.crowded or (call.waited and self._disturbed < _MOST_DISTURBED):
            self._to_skip = max(self._to_skip - 1, 0)
            return
        self._turn.append(seconds)
        if len(self._turn) == self._timed:
            self._times[bridged].append(statistics.median(self._turn))
            self._turn, self.bridged = [], not bridged
            self._to_skip = (not self._long) + (bridged and self._untouched_is_cold)

    def restart_round(self) -> None:
        del self._times[True][self.rounds :]
        self._turn, self.bridged = [], True

    def is_decided(self) -> bool:
        gains = self._gains()
        clear = all(gain > _CLEAR_LEAD for gain in gains) or all(gain < 1 / _CLEAR_LEAD for gain in gains)
        needed = (_FEWEST_ROUNDS if clear else _MOST_ROUNDS) // (3 if self._long else 1)
        return self.bridged and len(gains) >= needed

    def result(self) -> tuple[float, float, bool]:
        """The seconds of a bridged and of an untouched call, and whether the first wins."""
        untouched = statistics.median(self._times[False])
        bridged = untouched / statistics.median(self._gains())
        return bridged, untouched, untouched > _MARGIN * bridged

    def _gains(self) -> list[float]:
        return [untouched / bridged for bridged, untouched in zip(self._times[True], self._times[False])]
