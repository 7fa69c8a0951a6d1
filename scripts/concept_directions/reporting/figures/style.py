"""The matplotlib style of all figures, and their output files."""

from collections.abc import Callable
from pathlib import Path

import matplotlib as mpl
import numpy as np
import pandas as pd
import seaborn as sns
from matplotlib.axes import Axes
from matplotlib.figure import Figure

# Okabe and Ito's palette with three of Tol's colours, which colour-blind readers can tell apart.
PALETTE = ["#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#332288", "#882255", "#999933"]
GREY = "#B4B4B4"
_MAX_LABEL_LENGTH = 42

STYLE: dict = sns.axes_style("ticks", {"axes.spines.top": False, "axes.spines.right": False}) | {
    "font.sans-serif": ["DejaVu Sans"],  # it comes with matplotlib, so figures are the same on every machine
    "font.size": 9,
    "axes.titlesize": 10,
    "axes.grid": True,
    "grid.color": "#e8e8e8",
    "legend.frameon": False,
    "lines.linewidth": 1.5,
    "pdf.fonttype": 42,  # TrueType; journals reject Type 3 fonts
    "savefig.dpi": 160,
    "text.parse_math": False,  # render $ in users' labels literally
}


def apply_style(functions: dict[str, Callable]) -> dict[str, Callable]:
    """Wrap each drawing function to run under `STYLE` and restore the caller's rcParams afterwards."""
    return {name: mpl.rc_context(STYLE)(function) for name, function in functions.items()}


def truncate_label(name: str) -> str:
    """Elide the middle of a long `name`, because its end often holds a category or suffix."""
    name, half_length = " ".join(name.split()), _MAX_LABEL_LENGTH // 2
    return name if len(name) <= _MAX_LABEL_LENGTH else f"{name[:half_length]}…{name[-half_length:]}"


def compute_axis_limit(rows: pd.DataFrame) -> float:
    """Upper limit that covers all finite scores, and their intervals up to twice the largest score."""
    score, high = (
        rows[column][np.isfinite(rows[column])].to_numpy().max(initial=0) for column in ("score", "ci_high")
    )
    return 1.08 * (min(max(score, high), 2 * score) or 1.0)


def format_log_ticks(axes: Axes) -> None:
    """Label the y axis with plain numbers; the default formatter needs mathtext, which `STYLE` disables."""
    axes.yaxis.set_major_formatter("{x:g}")
    axes.yaxis.set_minor_formatter("")


@mpl.rc_context(STYLE)
def save_figure(figure: Figure, caption: str, png: str | Path) -> None:
    """Write `png`, and a PDF and a TXT caption with the same stem."""
    figure.savefig(png)
    figure.set_layout_engine("none")  # reuse the computed layout for the PDF
    figure.savefig(Path(png).with_suffix(".pdf"), metadata={"CreationDate": None})
    Path(png).with_suffix(".txt").write_text(caption + "\n", encoding="utf-8")
