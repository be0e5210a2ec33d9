#!/usr/bin/env python3
"""Chart the output of `plimsoll bench --json`: a panel for each test, and a line for each file.

bench/plot.py chart.svg plimsoll.json other.json

The horizontal axis is whichever of batch size, depth and length varies most.
"""

import argparse
import json
from collections import defaultdict
from pathlib import Path
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure

Row = dict[str, Any]

SETTINGS = {
    "batch": "requests at once",
    "depth": "depth in tokens",
    "prompt_tokens": "prompt tokens",
    "tokens": "tokens",
}


def read_rows(paths: list[Path]) -> dict[str, list[Row]]:
    """The measured rows of each test, labelled with their file's name."""
    tests = defaultdict(list)
    for path in paths:
        for row in json.loads(path.read_text())["results"]:
            if "tokens_per_second" in row:
                tests[row["test"]].append(row | {"source": path.stem})
    return tests


def draw(axes: Axes, test: str, rows: list[Row]) -> None:
    spread = {name: len({row.get(name) for row in rows}) for name in SETTINGS}
    across = max(spread, key=lambda name: spread[name])
    others = [name for name in SETTINGS if name != across and spread[name] > 1]
    lines = defaultdict(list)
    for row in rows:
        label = ", ".join([row["source"], *(f"{name} {row[name]}" for name in others)])
        lines[label].append((row[across], row["tokens_per_second"]))

    ticks = sorted({row[across] for row in rows})
    for label, points in lines.items():
        points.sort()
        axes.plot([ticks.index(x) for x, _ in points], [y for _, y in points], "o-", label=label)
    axes.set_xticks(range(len(ticks)), [f"{tick:,}" for tick in ticks])
    axes.set(title=test, xlabel=SETTINGS[across], ylabel="tokens per second")
    axes.set_ylim(bottom=0)
    axes.grid(axis="y", alpha=0.3)
    axes.legend()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("chart", type=Path, help="the file to write: .svg, .png or .pdf")
    parser.add_argument("results", type=Path, nargs="+")
    arguments = parser.parse_args()
    tests = read_rows(arguments.results)
    if not tests:
        parser.error("these files hold no measurement")
    figure = Figure(figsize=(5 * len(tests), 3.6), layout="constrained")
    for index, (test, rows) in enumerate(tests.items(), start=1):
        draw(figure.add_subplot(1, len(tests), index), test, rows)
    figure.savefig(arguments.chart)


if __name__ == "__main__":
    main()
