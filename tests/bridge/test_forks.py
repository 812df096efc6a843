"""A forked child finds the bridge's locks free."""

import os
import threading

import pytest

from tfbridge import forks


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_fork_waits_for_locks_in_whatever_order_they_are_taken(monkeypatch):
    monkeypatch.setattr(forks, "_locks", []), monkeypatch.setattr(forks, "_repairs", [])
    first, second, holding, forking, steps = forks.lock(), forks.lock(), threading.Event(), threading.Event(), []
    forks.in_child(lambda: steps.append("repaired"))
    take = forks._take
    monkeypatch.setattr(forks, "_take", lambda lock: take(lock) or forking.set())

    def work():
        with second:
            holding.set(), forking.wait()
            with first:
                steps.append("finished")

    worker = threading.Thread(target=work)
    worker.start(), holding.wait()
    if not (child := os.fork()):
        os._exit(steps != ["finished", "repaired"] or not (first.acquire(False) and second.acquire(False)))
    worker.join()
    assert os.waitpid(child, 0)[1] == 0 and steps == ["finished"]
