"""The page that lists a dump folder's graphs, whichever process wrote them."""

import html
import json
import os
import time
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from string import Template
from typing import NamedTuple
from urllib.parse import quote

from . import files
from .page import web_file

_ENTRY = "summary.json"
_SIGNATURE = b'<meta name="generator" content="tfbridge">'
_TRIES = 3


class Entry(NamedTuple):
    """A graph's row in the index, which is kept in the graph's folder."""

    function: str
    headline: str
    nodes: int
    offloaded: int
    clusters: int
    process: int
    started: float  # When the process wrote its first dump, in seconds since 1970.


def write_entry(folder: Path, entry: Entry) -> None:
    files.replace(folder / _ENTRY, json.dumps, entry._asdict())


def write(root: Path) -> None:
    """Another process may add a graph meanwhile, and its index be replaced by ours. So look again afterwards."""
    with files.attempt(root):
        path = next((root / name for name in ("index.html", "tfbridge_index.html") if _is_ours(root / name)), None)
        written = None
        for _ in range(_TRIES):
            entries = _entries(root)
            if path is None or entries == written:
                break
            files.replace(path, _text, entries)
            written = entries


def _is_ours(path: Path) -> bool:
    """The dump folder may be one in which the user has an index.html."""
    if not path.is_file():
        return not os.path.lexists(path)
    with path.open("rb") as file:
        return _SIGNATURE in file.read(500)


def _entries(root: Path) -> dict[str, Entry]:
    found = {}
    for path in root.glob(f"graph_*/{_ENTRY}"):
        with suppress(OSError, ValueError, TypeError, KeyError):  # Deleted just now, or not written by us.
            status = path.stat()
            found[path.parent.name] = _read(path, (status.st_ino, status.st_mtime_ns, status.st_size))
    return found


@lru_cache(maxsize=10_000)
def _read(path: Path, version: object) -> Entry:
    fields = json.loads(path.read_bytes())
    return Entry(*(kind(fields[name]) for name, kind in Entry.__annotations__.items()))


def _text(entries: dict[str, Entry]) -> str:
    """A table for each run, the latest first. In each, the largest graphs come first."""
    runs: dict[tuple[float, int], list[str]] = {}
    for folder, entry in sorted(entries.items(), key=lambda item: (-item[1].started, -item[1].nodes, item[0])):
        runs.setdefault((entry.started, entry.process), []).append(_row(folder, entry))
    headers = "".join(f"<th>{name}</th>" for name in ("Function", "Nodes", "In clusters", "Clusters", "What happened"))
    tables = (
        f"<h2>Process {process}, {time.strftime('%Y-%m-%d %H:%M:%S', time.localtime(started))}</h2>\n"
        f"<table>\n<tr>{headers}</tr>\n{''.join(rows)}</table>\n"
        for (started, process), rows in runs.items()
    )
    return Template(web_file("index.html")).substitute(tables="".join(tables))


def _row(folder: str, entry: Entry) -> str:
    link = f'<a href="{quote(os.fsencode(folder))}/graph.html">{html.escape(entry.function or "unnamed graph")}</a>'
    counts = "".join(f"<td>{count:,}</td>" for count in (entry.nodes, entry.offloaded, entry.clusters))
    return (
        f"<tr><td>{link}<small>{html.escape(folder)}</small></td>{counts}<td>{html.escape(entry.headline)}</td></tr>\n"
    )
