"""Keeps each page, and the index, up to date with what happened when the graph ran."""

import collections
import os
import shlex
import sys
import time
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from .. import events, forks, records, threads
from ..diagnostics.reports import Report, summarize
from ..records import ClusterRecord, GraphRecord
from ..runtime import controllers
from . import files, index, outcomes, page


@dataclass
class _Dump:
    record: GraphRecord
    folder: Path
    process: int  # A forked child must leave its parent's pages alone.
    arguments: str
    decisions: object = None  # As the page last told them.
    calls: object = None


_dumps: collections.deque[_Dump] = collections.deque(maxlen=records.MAX_GRAPHS)
_lock = forks.lock()

#: Seconds between two looks at whether a running program's pages are behind. None for no looks.
INTERVAL: float | None = 5.0


def follow(record: GraphRecord, folder: Path, arguments: str) -> None:
    """Put a new dump in the index, and update it from now on."""
    dump = _Dump(record, folder, os.getpid(), arguments)
    with _lock, files.attempt(folder):
        _dumps.append(dump)
        _write_entry(dump, summarize([record]))
        index.write(folder.parent)
        _start_looking(dump.process)


@events.settled.listen
def update_settled(cluster: ClusterRecord) -> None:
    """This delays a call. So a race that only confirms the last one writes nothing."""
    if cluster.dump_folder is None:
        return
    with _lock, files.attempt(cluster.dump_folder):
        for dump in (each for each in _living() if each.folder == cluster.dump_folder):
            report = summarize([dump.record], activity=True)
            decisions = (
                [(each.engine, each.precision, each.race_ms is None) for each in report.clusters],
                [(each.path, each.speedup is None) for each in report.functions],
            )
            if decisions != dump.decisions and _update(dump, report, "when the engines were last chosen"):
                dump.decisions = decisions
                index.write(dump.folder.parent)


@events.profiled.listen
def update_profiled(record: GraphRecord) -> None:
    _update_each([dump for dump in _living() if dump.record is record], "when it was profiled")


@events.exiting.listen
def update_all() -> None:
    if _living():
        controllers.forget_dead()  # This collects the counts of functions that the program has dropped.
        _update_each(_living(), "when the program ended")


def catch_up() -> None:
    """Update the pages of the graphs that have run since their last update."""
    _update_each(_living(), "while the program ran", only_if_called=True)


@cache
def _start_looking(process: int) -> None:
    def look() -> None:
        pause = threads.Lock()  # Never released. Unlike `time.sleep`, gevent does not replace it.
        pause.acquire()
        while INTERVAL and not pause.acquire(timeout=INTERVAL) and not ended:
            catch_up()

    ended: list[bool] = []
    events.exiting.listen(lambda: ended.append(True))
    threads.start(look)


def _update_each(dumps: list[_Dump], when: str, only_if_called: bool = False) -> None:
    roots = set()
    with _lock:
        for dump in dumps:
            with files.attempt(dump.folder):
                report = summarize([dump.record], activity=True)
                if (not only_if_called or _calls(report) != dump.calls) and _update(dump, report, when):
                    roots.add(dump.folder.parent)
        for root in roots:
            index.write(root)


def _calls(report: Report) -> list[int]:
    return [each.calls for each in (*report.clusters, *report.functions)]


def _living() -> list[_Dump]:
    process = os.getpid()
    return [dump for dump in list(_dumps) if dump.process == process]


def _update(dump: _Dump, report: Report, when: str) -> bool:
    """False if there is no page, as when the user has deleted the dump."""
    path = dump.folder / "graph.html"
    if not path.is_file():
        return False
    outcome = outcomes.describe(report, f"As of {time.strftime('%Y-%m-%d %H:%M:%S')}, {when}.", dump.record)
    files.replace(path, lambda: page.with_outcome(path.read_text("utf-8"), outcome))
    _write_entry(dump, report)
    dump.calls = _calls(report)
    return True


def _write_entry(dump: _Dump, report: Report) -> None:
    counts = report.nodes_seen, report.nodes_offloaded, len(report.clusters)
    in_clusters = sum(each.backend_ms + each.tensorflow_ms for each in report.clusters if hasattr(each, "calls")) / 1e3
    in_calls = sum(each.seconds for each in list(records.functions) if dump.record.number in each.graphs)
    run = dump.process, _start_of(dump.process), shlex.join(["python", *sys.orig_argv[1:]])[:300]
    entry = index.Entry(dump.record.function, report.headline(), *counts, *run, dump.arguments, in_calls or in_clusters)
    index.write_entry(dump.folder, entry)


@cache
def _start_of(process: int) -> float:
    """In seconds since 1970."""
    ticks = int(Path("/proc/self/stat").read_bytes().rpartition(b")")[2].split()[19])
    return time.time() - time.clock_gettime(time.CLOCK_BOOTTIME) + ticks / os.sysconf("SC_CLK_TCK")
