"""The page that lists a dump folder's graphs, whichever process wrote them."""

import html
import json
import os
import time
from collections import Counter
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
_COLUMNS = ("Function", "Seconds", "Nodes", "In clusters", "Clusters", "What happened")


class Entry(NamedTuple):
    """A graph's row in the index, which is kept in the graph's folder."""

    function: str
    headline: str
    nodes: int
    offloaded: int
    clusters: int
    process: int
    started: float  # When the process did, in seconds since 1970.
    command: str = ""
    arguments: str = ""  # Their types, which tell the traces of one function apart.
    seconds: float = 0.0  # Of its calls, as far as the bridge saw them.


def write_entry(folder: Path, entry: Entry) -> None:
    files.replace(folder / _ENTRY, json.dumps, entry._asdict())


def write(root: Path) -> None:
    """Another process may add a graph meanwhile, and its index be replaced by ours. So look again afterwards."""
    with files.attempt(root):
        path = path_in(root)
        written = None
        for _ in range(_TRIES):
            entries = _entries(root)
            if path is None or entries == written:
                break
            files.replace(path, _text, entries)
            written = entries


def path_in(root: Path) -> Path | None:
    return next((root / name for name in ("index.html", "tfbridge_index.html") if _is_ours(root / name)), None)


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
    return Entry(**{name: kind(fields[name]) for name, kind in Entry.__annotations__.items() if name in fields})


def _text(entries: dict[str, Entry]) -> str:
    """A table for each run, the latest first."""
    runs: dict[tuple[float, int, str], dict[str, Entry]] = {}
    for folder, entry in sorted(entries.items(), key=lambda item: (-item[1].started, item[0])):
        runs.setdefault((entry.started, entry.process, entry.command), {})[folder] = entry
    headers = "".join(f"<th>{name}</th>" for name in _COLUMNS)
    tables = (
        f"<h2><code>{html.escape(command or 'python')}</code><small>Started at "
        f"{time.strftime('%Y-%m-%d %H:%M:%S', time.localtime(started))}, as process {process}</small></h2>\n"
        f"<table>\n<tr>{headers}</tr>\n{_rows(run)}</table>\n"
        for (started, process, command), run in runs.items()
    )
    return Template(web_file("index.html")).substitute(tables="".join(tables), theme=web_file("theme.css"))


def _rows(run: dict[str, Entry]) -> str:
    """The longest time first, and then the largest graph. Namesakes are numbered in the order of their first calls."""
    totals, seen, rows = Counter(entry.function for entry in run.values()), Counter[str](), []
    for folder, entry in run.items():
        seen[entry.function] += 1
        number = f" ({seen[entry.function]} of {totals[entry.function]})" * (totals[entry.function] > 1)
        name = html.escape(entry.function or "unnamed graph") + number
        notes = "".join(f"<small>{html.escape(note)}</small>" for note in (entry.arguments, folder))
        counts = (f"{count:,}" for count in (entry.nodes, entry.offloaded, entry.clusters))
        link = f'<a href="{quote(os.fsencode(folder))}/graph.html">{name}</a>{notes}'
        cells = link, f"{entry.seconds:,.3f}" if entry.seconds else "", *counts, html.escape(entry.headline)
        rows.append((-entry.seconds, -entry.nodes, folder, "".join(f"<td>{cell}</td>" for cell in cells)))
    return "".join(f"<tr>{row[-1]}</tr>\n" for row in sorted(rows))
