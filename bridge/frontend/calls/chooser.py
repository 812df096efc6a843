"""Holds a function's races, and remembers which path won."""

import math
import threading
from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from ... import events, private
from ...records import CLUSTERED, DIRECT, UNTOUCHED, FunctionRecord
from ...runtime import background, warm_ups
from .call_race import CallRace
from .paths import Paths, Timed

#: The share of the time that later races may take, and that they may take when the cost of a call has changed.
_RACE_SHARE, _RACE_SHARE_AFTER_CHANGE = 0.005, 0.1
_COST_CHANGE, _NOISE_SECONDS = 4, 2e-4
_CALLS_TO_NOTICE = 8


class Chooser:
    """Its clock is the seconds that the function's calls have taken."""

    def __init__(self, paths: Paths, record: FunctionRecord) -> None:
        self._paths, self._record = paths, record
        self.bridged = True  # Until a race says otherwise.
        self.race: CallRace | None = None
        self.shortcut_saves = 0.0  # Seconds of TensorFlow's Python code that a shortcut skips, on any path.
        self._lock = threading.Lock()
        self._races = 0
        self._review_at = self._race_at = self._race_after_change_at = math.inf
        self._last_review = (0, 0.0)  # Calls and seconds.
        self._usual_seconds = 0.0
        self._shapes: list[Any] | None = None  # Of the calls that the current race counts.

    def plan_first_race(self, after_seconds: float) -> None:
        self._review_at = self._race_at = self._record.seconds + after_seconds

    def count(self, seconds: float) -> None:
        record = self._record
        record.calls += 1
        record.seconds += seconds
        if record.seconds >= self._review_at:
            self._review()

    def after_call(self, function: Any, inputs: Sequence[Any], call: Timed | None, warming_up: bool) -> None:
        """Go on with the race, if there is one. A warm-up holds the first race at once."""
        if not self._lock.acquire(blocking=False):
            return
        try:
            repeats = warming_up and self._paths.may_repeat
            if warming_up and not self.race and not self._races and self._race_at < math.inf and (call or repeats):
                call = call or self._paths.timed(function, inputs, True)
                self._start(call.seconds)
            if race := self.race:
                if call:
                    self._add(race, function, inputs, call)
                with warm_ups.paused():
                    while repeats and not race.is_decided():
                        background.wait()
                        self._repeat(race, function, inputs)
                if race.is_decided():
                    self._finish(race)
        finally:
            self._lock.release()

    def _add(self, race: CallRace, function: Any, inputs: Sequence[Any], call: Timed) -> None:
        """Calls of other shapes cannot be compared. A function that may be repeated runs a whole round on each."""
        shapes = [each.shape for each in inputs if each.dtype != tf.resource]
        if self._shapes in (None, shapes) or not self._paths.may_repeat:
            race.add(call)
        else:
            race.restart_round()
            rounds = race.rounds
            while race.rounds == rounds and not (call.waited or call.crowded):
                call = self._repeat(race, function, inputs)
        self._shapes = shapes

    def _repeat(self, race: CallRace, function: Any, inputs: Sequence[Any]) -> Timed:
        call = self._paths.timed(function, inputs, race.bridged)
        self._record.seconds += call.seconds
        race.add(call)
        return call

    def _review(self) -> None:
        record, (calls, seconds) = self._record, self._last_review
        recent = (record.seconds - seconds) / max(record.calls - calls, 1)
        if record.seconds >= self._race_at:
            self._start(recent)
        elif record.calls - calls >= _CALLS_TO_NOTICE:
            least, most = sorted([recent, self._usual_seconds])
            self._last_review = record.calls, record.seconds
            self._review_at = min(record.seconds + _CALLS_TO_NOTICE * max(recent, 1e-3), self._race_at)
            if most > _COST_CHANGE * least + _NOISE_SECONDS and record.seconds >= self._race_after_change_at:
                self._start(recent)

    def _start(self, call_seconds: float) -> None:
        self._review_at, self._shapes = math.inf, None
        if not private.determinism_enabled():  # The same engine must then answer whatever the times.
            self.race = CallRace(call_seconds, untouched_is_cold=not self._races)

    def _finish(self, race: CallRace) -> None:
        paths, record = self._paths, self._record
        bridged, untouched, wins = race.result()
        # With every cluster in TensorFlow, the clustered path can only seem to win.
        self.bridged = wins and bool(paths.plan or any(cluster.engine != "tensorflow" for cluster in paths.clusters))
        plain = untouched + self.shortcut_saves * self.bridged
        record.note_race(plain, plain / bridged, self.bridged)
        record.path = UNTOUCHED if not self.bridged else DIRECT if paths.plan else CLUSTERED
        self._usual_seconds, self._last_review = bridged if self.bridged else untouched, (record.calls, record.seconds)
        cost = race.cost * 2 ** min(self._races, 6)
        self._race_at = record.seconds + cost / _RACE_SHARE
        self._race_after_change_at = record.seconds + cost / _RACE_SHARE_AFTER_CHANGE
        self._races, self.race, self._review_at = self._races + 1, None, record.seconds
        for cluster in paths.clusters:
            cluster.bypassed = not self.bridged
            events.settled.announce(cluster)
