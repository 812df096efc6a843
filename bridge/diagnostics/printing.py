"""Shows a result as text, HTML or JSON."""

import dataclasses
import html
import json
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from tabulate import tabulate


class Table(NamedTuple):
    title: str
    headers: Sequence[str]
    rows: Sequence[Sequence[object]]


class Printable:
    """A dataclass that shows itself as a headline and tables."""

    def headline(self) -> str:
        raise NotImplementedError

    def tables(self) -> list[Table]:
        raise NotImplementedError

    def conclusion(self) -> str:
        return ""

    def to_dict(self) -> dict[str, Any]:
        """Plain lists, dicts, strings and numbers. A number that JSON lacks, such as infinity, is None."""
        return dataclasses.asdict(self, dict_factory=lambda items: {k: _plain(v) for k, v in items})  # type: ignore[call-overload]

    def to_json(self, indent: int | None = 2) -> str:
        return json.dumps(self.to_dict(), indent=indent)

    def __str__(self) -> str:
        tables = (f"{title}\n{body}" for title, body in self._drawn("simple"))
        return "\n\n".join(filter(None, [self.headline(), *tables, self.conclusion()]))

    __repr__ = __str__

    def _repr_html_(self) -> str:
        tables = (f"<h4>{html.escape(title)}</h4>{body}" for title, body in self._drawn("html"))
        first, last = (f"<p>{html.escape(text)}</p>" * bool(text) for text in (self.headline(), self.conclusion()))
        return f'<div style="white-space: pre-line">{first}{"".join(tables)}{last}</div>'

    def _drawn(self, style: str) -> list[tuple[str, str]]:
        return [
            (table.title, str(tabulate(table.rows, table.headers, style, disable_numparse=True)))
            for table in self.tables()
            if table.rows
        ]


def counted(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"


def _plain(value: object) -> object:
    if isinstance(value, float) and not math.isfinite(value):
        return None
    return list(value) if isinstance(value, tuple) else value
