"""Draws the README's chart from the first table in docs/performance.md: `python -m benchmarks.chart`."""

import re
from pathlib import Path

import matplotlib.pyplot as plt

DOCS = Path(__file__).parents[1] / "docs"
BARS = {"xla": ("XLA", "#c9ced6"), "tf2onnx": ("tf2onnx + ORT", "#9aa3b1"), "openvino": ("OpenVINO", "#66707f")}
BARS |= {"litert": ("LiteRT", "#3d4450")}
BARS |= {"tfbridge": ("tfbridge.enable()", "#17835c"), "freeze": ("tfbridge.freeze()", "#7fd1ae")}


def main() -> None:
    table = re.findall(r"(?m)(?:^\|.*\n)+", (DOCS / "performance.md").read_text())[0]
    header, _, *rows = ([cell.strip(" `") for cell in line.strip("|").split("|")] for line in table.splitlines())
    figure, panels = plt.subplots(1, len(rows), figsize=(1.7 * len(rows), 3.1), layout="constrained")
    for panel, row in zip(panels, rows):
        cells = [row[header.index(name)] for name in BARS]
        heights = [float(cell) if cell[0].isdigit() else 0 for cell in cells]
        labels, colours = zip(*BARS.values())
        bars = panel.bar(range(len(BARS)), heights, color=colours, label=labels)
        panel.bar_label(bars, [f"{height:.2g}" if height else "fails" for height in heights], fontsize=8)
        panel.axhline(1, color="black", linewidth=0.8, linestyle="--")
        panel.set(title=row[0], xticks=[], yticks=[], ylim=(0, max(*heights, 1) * 1.12))
        panel.spines[["top", "left", "right"]].set_visible(False)
    figure.supylabel("Times plain TensorFlow (dashed)", fontsize=9)
    figure.legend(handles=bars, loc="outside lower center", ncols=len(BARS), frameon=False)
    figure.savefig(DOCS / "images" / "speed.png", dpi=120)


if __name__ == "__main__":
    main()
