"""A picture as one HTML file that needs nothing else."""

import base64
import hashlib
import json
from importlib import resources
from pathlib import Path
from string import Template
from typing import Any

from .boxes import Picture
from .layout import BOX_WIDTH, lay_out

#: The files in web/ that make up the page's one script. Each uses only those before it.
_SCRIPTS = ("elements", "model", "drawing", "view", "panels", "actions", "memory", "page")
_OUTCOME_TAG = '<script id="outcome" type="application/json">'


def text(picture: Picture, title: str, outcome: dict[str, Any], index: Path | None = None) -> str:
    """The graph's own text is only in the JSON, which the script shows through `textContent`."""
    variables = {key: vars(variable) for key, variable in picture.variables.items()}
    data: dict[str, Any] = {
        "title": title,
        "boxWidth": BOX_WIDTH,
        "variables": list(variables.items()),
        "picture": _placed(picture),
    }
    data["index"] = index and f"../{index.name}"
    script = '"use strict";\n' + "\n".join(web_file(f"{name}.js") for name in _SCRIPTS)
    return Template(web_file("page.html")).substitute(
        style=web_file("theme.css") + web_file("page.css"),
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        data=_json(data),
        outcome=_json(outcome),
    )


def with_outcome(page: str, outcome: dict[str, Any]) -> str:
    """The same page with another outcome. Reading the page back spares keeping the graph, and laying it out again."""
    before, rest = page.split(_OUTCOME_TAG)
    return f"{before}{_OUTCOME_TAG}{_json(outcome)}{rest[rest.index('</script>') :]}"


def web_file(name: str) -> str:
    return resources.files(__package__).joinpath("web").joinpath(name).read_text("utf-8")


def _json(data: object) -> str:
    return json.dumps(data, separators=(",", ":")).replace("<", "\\u003c")


def _placed(picture: Picture) -> dict[str, Any]:
    layout = lay_out(picture)
    boxes = [
        {
            **vars(box),
            "place": layout.places[number],
            "inside": box.inside and _placed(box.inside),
            "variables": list(box.variables.items()),
        }
        for number, box in enumerate(picture.boxes)
    ]
    links = [{**vars(link), "route": layout.routes.get((link.source, link.target))} for link in picture.links]
    return {"boxes": boxes, "links": links}
