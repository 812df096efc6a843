"""Picks the fastest engine for one compilation, from trials in which all of them run the same call."""

import math
from collections.abc import Mapping

from ..native.core.layouts import TENSORFLOW

_FEWEST_ROUNDS, _MOST_ROUNDS = 4, 9
_CLEAR_LEAD = 1.3  # With this lead, the fewest rounds decide.
_LONG_ROUND = 1.0  # Seconds. Calls this long vary little, and two rounds decide.
_COSTLY_ROUND, _ROUT = 0.1, 10  # One round of this many seconds decides if every backend is this much slower.
_ROUND_OVERHEAD = 5e-4  # Seconds: entering Python, and comparing results.
_TRIAL_SHARE = 0.005  # Later races take at most this share of the time.


class Race:
    def __init__(self) -> None:
        self._rounds: list[Mapping[int, float]] = []
        self._races = 0
        self.seconds: dict[int, float] = {}  # A call's time in each engine, at the last decision.
        self.calls_to_rematch = 0

    def record(self, seconds: Mapping[int, float]) -> int | None:
        """Add a round: each remaining engine's time, and TensorFlow's. Returns the winner once there is one."""
        self._rounds.append(seconds)
        scores = self._scores()
        best, *others = sorted(scores, key=scores.__getitem__)
        cost = sum(time for time in seconds.values() if time < math.inf) + _ROUND_OVERHEAD
        clear = not others or scores[others[0]] > _CLEAR_LEAD * scores[best]
        needed = _MOST_ROUNDS if not clear else _FEWEST_ROUNDS
        beaten = best == TENSORFLOW and cost > _COSTLY_ROUND and all(_ROUT < scores[each] < math.inf for each in others)
        if not beaten and len(self._rounds) < (needed if cost < _LONG_ROUND else 2 + (not clear)):
            return None
        self.seconds = {engine: seconds[TENSORFLOW] * score for engine, score in scores.items()}
        self.calls_to_rematch = math.ceil(len(self._rounds) * cost / self.seconds[best] / _TRIAL_SHARE) << self._races
        self._rounds, self._races = [], min(self._races + 1, 6)
        return best

    def _scores(self) -> dict[int, float]:
        """Each engine's time over TensorFlow's: the median by round, since rounds may differ in shape and in noise.

        The first round is left out when there are others, because it fills caches.
        """
        rounds = self._rounds[1:] or self._rounds
        ratios = {engine: sorted(each[engine] / each[TENSORFLOW] for each in rounds) for engine in self._rounds[-1]}
        return {engine: values[len(values) // 2] for engine, values in ratios.items()}
