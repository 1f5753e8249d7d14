"""Draws the streamed figures of `decoding.py --json FILE` as the SVG of docs/performance.md."""

import argparse
import json
from collections.abc import Iterator, Mapping
from pathlib import Path

BARS = {
    "wal2cdc": ("wal2cdc", "#1f6fb2"),
    "batched": ("wal2cdc, batched", "#7db8e3"),
    "pgoutput": ("pgoutput", "#777777"),
    "wal2json": ("wal2json", "#d98c3f"),
}
LEFT, TOP, BAR, GAP, UNIT, WIDTH = 90, 56, 13, 14, 230, 760

Figures = Mapping[str, Mapping[str, float]]


def shapes(streamed: Mapping[str, Figures]) -> Iterator[str]:
    yield '<text x="10" y="20" font-weight="bold">Server CPU for each streamed change, relative to pgoutput</text>'
    for index, (label, colour) in enumerate(BARS.values()):
        x = LEFT + 150 * index
        yield f'<rect x="{x}" y="31" width="11" height="11" fill="{colour}"/><text x="{x + 16}" y="41">{label}</text>'
    y = TOP
    for workload, figures in streamed.items():
        yield f'<text x="10" y="{y + 2 * BAR + 4}">{workload}</text>'
        for name, (_, colour) in BARS.items():
            ratio = figures[name]["/pgoutput"]
            yield f'<rect x="{LEFT}" y="{y}" width="{ratio * UNIT:.0f}" height="{BAR - 1}" fill="{colour}"/>'
            yield f'<text x="{LEFT + ratio * UNIT + 5:.0f}" y="{y + BAR - 3}" font-size="11">{ratio:.2f}</text>'
            y += BAR
        y += GAP


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("figures", type=Path)
    results = json.loads(parser.parse_args().figures.read_text())
    streamed = {
        name.removesuffix(" tcp"): figures
        for name, figures in results.items()
        if name.endswith(" tcp") and BARS.keys() <= figures.keys()
    }
    height = TOP + len(streamed) * (len(BARS) * BAR + GAP)
    font = 'font-family="sans-serif" font-size="13"'
    print(f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {height}" {font}>')
    print('<rect width="100%" height="100%" fill="white"/>', *shapes(streamed), "</svg>", sep="\n")


if __name__ == "__main__":
    main()
