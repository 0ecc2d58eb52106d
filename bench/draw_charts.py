"""Draws docs/charts/ from the tables in docs/benchmarks.md, where each figure stands once."""

import re
from pathlib import Path

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure

DOCS = Path(__file__).resolve().parents[1] / "docs"
OURS = ["#1b7837", "#7fbf7b", "#b8dcb0", "#d9f0d3"]
THEIRS = ["#4d4d4d", "#8c8c8c", "#bfbfbf"]

Table = list[dict[str, str]]


def table_under(heading: str) -> Table:
    """The first one. An empty first cell repeats the one above."""
    section = (DOCS / "benchmarks.md").read_text().partition(f"## {heading}\n")[2]
    lines = re.findall(r"(?:^\|.*\n)+", section, re.MULTILINE)[0].splitlines()
    names, _, *rows = ([cell.strip(" *`") for cell in line.split("|")[1:-1]] for line in lines)
    for above, row in zip(rows, rows[1:], strict=False):
        row[0] = row[0] or above[0]
    return [dict(zip(names, row, strict=True)) for row in rows]


def number(cell: str) -> float:
    """Its first, or 0."""
    found = re.search(r"[0-9.]+", cell)
    return float(found[0]) if found else 0


def colours(names: list[str]) -> list[str]:
    ours, theirs = iter(OURS), iter(THEIRS)
    return [next(ours if name.startswith("Sherwood") else theirs) for name in names]


def panels(titles: list[str], height: float) -> tuple[Figure, list[Axes]]:
    figure = Figure(figsize=(10, height), layout="constrained")
    all_axes = [figure.add_subplot(1, len(titles), i + 1) for i in range(len(titles))]
    for axes, title in zip(all_axes, titles, strict=True):
        axes.set_title(title, loc="left", fontsize=10)
        axes.spines[["top", "right"]].set_visible(False)
    return figure, all_axes


def storage() -> Figure:
    rows = table_under("Storage")
    dims = list(dict.fromkeys(row["dim"] for row in rows))
    layouts = list(dict.fromkeys(row["layout"] for row in rows))
    titles = ["Bytes per row", "Millions of inserts a second", "Millions of pulled keys a second"]
    figure, all_axes = panels(titles, 3.4)
    for axes, column in zip(all_axes, ["bytes per row", "insert", "pull"], strict=True):
        for i, (layout, colour) in enumerate(zip(layouts, colours(layouts), strict=True)):
            own = [row for row in rows if row["layout"] == layout]
            places = [dims.index(row["dim"]) + (i - 2) / 6 for row in own]
            axes.bar(places, [number(row[column]) for row in own], 1 / 6, color=colour)
        axes.set_xticks(range(len(dims)), [f"dim {dim}" for dim in dims])
    labels = [layout.replace("`", "") for layout in layouts]
    figure.legend(labels, loc="outside lower center", ncols=len(layouts), frameon=False)
    return figure


def step() -> Figure:
    rows = table_under("The step from PyTorch")
    contender, *batches = rows[0]
    names = [row[contender].replace("`", "") for row in rows]
    titles = [f"Milliseconds a step at {batch} (lower is better)" for batch in batches]
    figure, all_axes = panels(titles, 2.3)
    for axes, batch in zip(all_axes, batches, strict=True):
        bars = axes.barh(names, [number(row[batch]) for row in rows], color=colours(names))
        axes.bar_label(bars, [row[batch] for row in rows], padding=3)
        axes.margins(x=0.12)
        axes.invert_yaxis()
        axes.tick_params(labelleft=batch == batches[0])
    return figure


if __name__ == "__main__":
    # Text stays text, and the same tables give the same files.
    matplotlib.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "sherwood"})
    (DOCS / "charts").mkdir(exist_ok=True)
    for draw in step, storage:
        path = DOCS / "charts" / f"{draw.__name__}.svg"
        draw().savefig(path, metadata={"Date": None, "Creator": None})
