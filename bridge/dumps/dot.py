"""A picture in Graphviz's DOT language, with every cluster, loop and branch open."""

import textwrap

from .boxes import Box, Picture

_BOXES = {
    "offloaded": 'fillcolor="#d9f2e6" color="#1f9d68"',
    "write": 'fillcolor="#ffffff" color="#7c54d1"',
    "assignment": 'fillcolor="#ebe3fb" color="#7c54d1"',
    "declined": 'fillcolor="#ffe8d1" color="#e07b16"',
    "weights": 'fillcolor="#e4edfb" color="#5b83c4"',
}
_OFFLOADED, _STAYED = 'color="#1f9d68" bgcolor="#f3fbf7"', 'color="#e07b16" bgcolor="#fffaf4"'
_LINKS = {
    "control": "style=dotted",
    "shared": 'color="#1f9d68" penwidth=2',
    "copied": 'color="#d6335c" penwidth=2',
    "once": 'color="#5b83c4" style=dashed',
}


def text(picture: Picture) -> str:
    """Names are only ever in labels: the identifiers are numbers."""
    lines = [
        'compound=true fontname="Helvetica"',
        'node [shape=box style="rounded,filled" fillcolor="#ffffff" color="#9aa3b2" fontname="Helvetica" fontsize=11]',
        'edge [color="#9aa3b2" fontname="Helvetica" fontsize=9]',
        *_statements(picture, "n"),
    ]
    return "digraph tfbridge {\n" + "".join(f"  {line}\n" for line in lines) + "}\n"


def _statements(picture: Picture, prefix: str) -> list[str]:
    lines = []
    for number, box in enumerate(picture.boxes):
        label = _label(box.title, box.caption, *textwrap.wrap(box.reason or "", 40))
        if box.inside:
            lines.append(f"subgraph cluster_{prefix}{number} {{")
            lines.append(f"  label={label} style=rounded {_STAYED if box.reason else _OFFLOADED}")
            lines += [*(f"  {line}" for line in _statements(box.inside, f"{prefix}{number}_")), "}"]
        else:
            lines.append(f"{prefix}{number} [label={label} {_BOXES.get(box.kind, '')}]")
    for link in picture.links:
        ends, attributes = [], [_LINKS.get(link.kind, ""), f"label={_label(*link.label)}" if link.label else ""]
        attributes.append("constraint=false" if link.back else "")
        for number, side in ((link.source, "ltail"), (link.target, "lhead")):
            box = picture.boxes[number]
            ends.append(f"{prefix}{number}{_anchor(box, side)}")
            attributes.append(f"{side}=cluster_{prefix}{number}" if box.inside else "")
        lines.append(f"{' -> '.join(ends)} [{' '.join(filter(None, attributes))}]")
    return lines


def _anchor(box: Box, side: str) -> str:
    """The end of the identifier of a node within a box. DOT links nodes only, and clips the link at the border."""
    if not box.inside:
        return ""
    number = 0 if side == "lhead" else len(box.inside.boxes) - 1
    return f"_{number}{_anchor(box.inside.boxes[number], side)}"


def _label(*lines: str) -> str:
    """Graphviz reads backslash escapes and HTML entities in a quoted label."""
    escapes = {ord("\\"): "\\\\", ord('"'): '\\"', ord("&"): "&amp;", **dict.fromkeys(range(32), " ")}
    return '"' + "\\n".join(line[:500].translate(escapes) for line in lines) + '"'
