"""A picture as one HTML file that needs nothing else."""

import base64
import hashlib
import json
from importlib import resources
from string import Template
from typing import Any

from .layout import BOX_WIDTH, lay_out
from .picture import Picture


def text(picture: Picture, title: str, headline: str) -> str:
    """The graph's own text is only in the JSON, which the script shows through `textContent`."""
    data = {"title": title, "headline": headline, "boxWidth": BOX_WIDTH, "picture": _placed(picture)}
    template, style, script = (
        resources.files(__package__).joinpath(f"page.{kind}").read_text("utf-8") for kind in ("html", "css", "js")
    )
    return Template(template).substitute(
        style=style,
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        data=json.dumps(data, separators=(",", ":")).replace("<", "\\u003c"),
    )


def _placed(picture: Picture) -> dict[str, Any]:
    layout = lay_out(picture)
    boxes = [
        {**vars(box), "place": layout.places[number], "inside": box.inside and _placed(box.inside)}
        for number, box in enumerate(picture.boxes)
    ]
    links = [{**vars(link), "route": layout.routes.get((link.source, link.target))} for link in picture.links]
    return {"boxes": boxes, "links": links}
