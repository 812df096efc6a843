"""A picture in Graphviz's DOT language, with every cluster open."""

import textwrap

from .picture import Box, Picture

_BOXES = {
    "offloaded": 'fillcolor="#d9f2e6" color="#1f9d68"',
    "assignment": 'fillcolor="#ebe3fb" color="#7c54d1"',
    "declined": 'fillcolor="#ffe8d1" color="#e07b16"',
    "weights": 'fillcolor="#e4edfb" color="#5b83c4"',
}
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
        if box.inside:
            lines.append(f"subgraph cluster_{number} {{")
            lines.append(f'  label={_label(box.title, box.caption)} style=rounded color="#1f9d68" bgcolor="#f3fbf7"')
            lines += [*(f"  {line}" for line in _statements(box.inside, f"n{number}_")), "}"]
        else:
            label = _label(box.title, box.caption, *textwrap.wrap(box.reason or "", 40))
            lines.append(f"{prefix}{number} [label={label} {_BOXES.get(box.kind, '')}]")
    for link in picture.links:
        ends, attributes = [], [_LINKS.get(link.kind, ""), f"label={_label(*link.label)}" if link.label else ""]
        for number, side in ((link.source, "ltail"), (link.target, "lhead")):
            box = picture.boxes[number]
            ends.append(f"n{number}_{_anchor(box, side)}" if box.inside else f"{prefix}{number}")
            attributes.append(f"{side}=cluster_{number}" if box.inside else "")
        lines.append(f"{' -> '.join(ends)} [{' '.join(filter(None, attributes))}]")
    return lines


def _anchor(cluster: Box, side: str) -> int:
    """DOT links nodes only, and clips the link at the cluster's border."""
    assert cluster.inside
    return 0 if side == "lhead" else len(cluster.inside.boxes) - 1


def _label(*lines: str) -> str:
    """Graphviz reads backslash escapes and HTML entities in a quoted label."""
    escapes = {ord("\\"): "\\\\", ord('"'): '\\"', ord("&"): "&amp;", **dict.fromkeys(range(32), " ")}
    return '"' + "\\n".join(line[:500].translate(escapes) for line in lines) + '"'
