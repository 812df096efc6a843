"""Keeps each page, and the index, up to date with what happened when the graph ran."""

import collections
import os
import time
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from .. import events, forks, records
from ..diagnostics.reports import Report, summarize
from ..records import ClusterRecord, GraphRecord
from ..runtime import controllers
from . import files, index, outcomes, page


@dataclass
class _Dump:
    record: GraphRecord
    folder: Path
    process: int  # A forked child must leave its parent's pages alone.
    decisions: object = None  # As the page last told them.


_dumps: collections.deque[_Dump] = collections.deque(maxlen=records.MAX_GRAPHS)
_lock = forks.lock()


def follow(record: GraphRecord, folder: Path) -> None:
    """Put a new dump in the index, and update it from now on."""
    dump = _Dump(record, folder, os.getpid())
    with _lock, files.attempt(folder):
        _dumps.append(dump)
        _write_entry(dump, summarize([record]))
        index.write(folder.parent)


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


@events.exiting.listen
def update_all() -> None:
    if not _living():
        return
    controllers.forget_dead()  # This collects the counts of functions that the program has dropped.
    roots = set()
    with _lock:
        for dump in _living():
            with files.attempt(dump.folder):
                if _update(dump, summarize([dump.record], activity=True), "when the program ended"):
                    roots.add(dump.folder.parent)
        for root in roots:
            index.write(root)


def _living() -> list[_Dump]:
    process = os.getpid()
    return [dump for dump in list(_dumps) if dump.process == process]


def _update(dump: _Dump, report: Report, when: str) -> bool:
    """False if there is no page, as when the user has deleted the dump."""
    path = dump.folder / "graph.html"
    if not path.is_file():
        return False
    outcome = outcomes.describe(report, f"As of {time.strftime('%Y-%m-%d %H:%M:%S')}, {when}.")
    files.replace(path, lambda: page.with_outcome(path.read_text("utf-8"), outcome))
    _write_entry(dump, report)
    return True


def _write_entry(dump: _Dump, report: Report) -> None:
    counts = report.nodes_seen, report.nodes_offloaded, len(report.clusters)
    entry = index.Entry(dump.record.function, report.headline(), *counts, dump.process, _first_dump_time(dump.process))
    index.write_entry(dump.folder, entry)


@cache
def _first_dump_time(process: int) -> float:
    return time.time()
