"""A bar chart for the docs."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path


def write_bars(path: Path, title: str, bars: Mapping[str, float], highlighted: str) -> None:
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    figure = Figure(figsize=(7, 0.9 + 0.4 * len(bars)), layout="tight")
    axes = figure.subplots()
    colours = ["#2563eb" if name == highlighted else "#b6bdc9" for name in bars]
    drawn = axes.barh(list(bars), list(bars.values()), color=colours, height=0.65)
    axes.bar_label(drawn, fmt="%.0f", padding=4)
    axes.set_title(title, loc="left")
    axes.invert_yaxis()
    axes.set_xticks([])
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)
    with rc_context({"svg.fonttype": "none"}):
        figure.savefig(path, metadata={"Date": None})
