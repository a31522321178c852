"""Figures, drawn without pyplot so that the user's backend and open figures are unaffected."""

import base64
import io
import warnings
from collections.abc import Collection
from typing import Any, Literal

import matplotlib
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator

from sparkfs.report.tables import format_cell, truncate_middle

ALERT_COLOR = "#c2571a"
_ACCENT_COLOR = "#1f6f8b"
_MUTED_COLOR = "#b9c3cb"
_TEXT_COLOR = "#39444e"
_GRID_COLOR = "#e3e8ec"
_WIDTH_INCHES = 9.6
_FONT_SIZE = 9
_MAX_BARS = 20
_MAX_MARKERS = 60
_MAX_ANNOTATED_COLUMNS = 20
_LEGEND_OPTIONS: dict[str, Any] = {
    "loc": "lower right",
    "bbox_to_anchor": (1, 1),
    "frameon": False,
    "fontsize": _FONT_SIZE,
    "borderpad": 0,
}


class _NotebookFigure(Figure):
    """A figure that displays itself. Notebooks display a plain one only after pyplot has been imported."""

    def _repr_png_(self) -> bytes:
        return _render_figure(self, format="png", dpi=110)


def plot_ranking(scores: pd.Series, title: str, selected: Collection[str] | None = None) -> Figure:
    """Plot the first scores as bars, in the order given. Features that are not in `selected` are gray."""
    scores = scores.dropna().head(_MAX_BARS).astype(float)
    figure, axes = _create_figure(1.0 + 0.23 * max(len(scores), 2), title, grid_axis="x")
    finite_scores = scores[np.isfinite(scores)]
    limit = 1.1 * finite_scores.abs().max() if finite_scores.any() else 1.0
    colors = [
        _ACCENT_COLOR if selected is None or name in selected else _MUTED_COLOR for name in scores.index
    ]
    bars = axes.barh(range(len(scores)), scores.clip(-limit, limit), color=colors, height=0.7)
    bar_labels = [format_cell(score) for score in scores]
    axes.bar_label(bars, bar_labels, padding=3, fontsize=_FONT_SIZE - 1, color=_TEXT_COLOR)
    axes.set_yticks(range(len(scores)), [_format_label(name) for name in scores.index], parse_math=False)
    axes.set_ylim(max(len(scores), 1) - 0.4, -0.6)
    axes.margins(x=0.1)
    if _MUTED_COLOR in colors:
        handles = [Patch(color=_ACCENT_COLOR, label="kept"), Patch(color=_MUTED_COLOR, label="dropped")]
        axes.legend(handles=handles, ncols=2, **_LEGEND_OPTIONS)
    return figure


def plot_score_curve(curve: pd.DataFrame, metric: str, selected_count: int | None) -> Figure:
    """Plot the column `score` against `size`, with any `spread` as a band, and mark `selected_count`."""
    figure, axes = _create_figure(3.2, metric, grid_axis="y")
    sizes = curve["size"].to_numpy(float)
    scores = curve["score"].to_numpy(float)
    if "spread" in curve:
        spread = curve["spread"].to_numpy(float)
        axes.fill_between(
            sizes, scores - spread, scores + spread, color=_ACCENT_COLOR, alpha=0.15, linewidth=0
        )
    marker = "o" if len(sizes) <= _MAX_MARKERS else None
    axes.plot(sizes, scores, color=_ACCENT_COLOR, marker=marker, markersize=4)
    if selected_count is not None and sizes.min() <= selected_count <= sizes.max():
        label = f"kept {selected_count:,}"
        axes.axvline(selected_count, color=ALERT_COLOR, linewidth=1, linestyle="--", label=label)
        axes.legend(**_LEGEND_OPTIONS)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.set_xlabel("number of features", fontsize=_FONT_SIZE, color=_TEXT_COLOR)
    return figure


def plot_heatmap(
    table: pd.DataFrame, title: str, max_value: float | None = None, color: str = _ACCENT_COLOR
) -> Figure:
    """Plot a table as shaded cells, darker for a larger absolute value, and saturated at `max_value`."""
    row_count, column_count = table.shape
    column_labels = [_format_label(name, 24) for name in table.columns]
    max_label_length = max(map(len, column_labels))
    height = 0.9 + 0.27 * row_count
    label_options: dict[str, Any] = {}
    if max_label_length * column_count > 90:  # horizontal labels would overlap
        height += 0.05 * max_label_length
        label_options = {"rotation": 40, "ha": "right", "rotation_mode": "anchor"}
    figure, axes = _create_figure(height, title)

    values = table.to_numpy(float)
    magnitudes = np.ma.masked_invalid(np.abs(values))
    max_value = max_value or float(magnitudes.filled(0).max()) or 1.0
    colormap = LinearSegmentedColormap.from_list("shades", ["#f6f8fa", color])
    mesh = axes.pcolormesh(
        magnitudes, cmap=colormap, vmin=0, vmax=max_value, edgecolors="white", linewidth=0.8
    )
    if column_count <= _MAX_ANNOTATED_COLUMNS:
        _annotate_cells(axes, values, max_value)
    else:
        figure.colorbar(mesh, ax=axes, fraction=0.03, pad=0.02).ax.tick_params(labelsize=_FONT_SIZE - 1)
    row_labels = [_format_label(name) for name in table.index]
    axes.set_xticks(np.arange(column_count) + 0.5, column_labels, parse_math=False, **label_options)
    axes.set_yticks(np.arange(row_count) + 0.5, row_labels, parse_math=False)
    axes.invert_yaxis()
    return figure


def _annotate_cells(axes: Axes, values: np.ndarray, max_value: float) -> None:
    decimals = 3 if max_value < 0.2 else 2
    for (row, column), value in np.ndenumerate(values):
        if np.isfinite(value):
            color = "white" if abs(value) > 0.6 * max_value else _TEXT_COLOR
            text = f"{value:z.{decimals}f}"
            axes.text(
                column + 0.5, row + 0.5, text, ha="center", va="center", fontsize=_FONT_SIZE - 2, color=color
            )


def encode_data_uri(figure: Figure) -> str:
    """Encode a figure as an SVG data URI. Its text stays text, so the browser's fonts cover every script."""
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "sparkfs"}):
        image = _render_figure(figure, format="svg", metadata={"Date": None})
    return "data:image/svg+xml;base64," + base64.b64encode(image).decode()


def _render_figure(figure: Figure, **options: Any) -> bytes:
    buffer = io.BytesIO()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        figure.savefig(buffer, **options)
    return buffer.getvalue()


def _create_figure(
    height_inches: float, title: str, grid_axis: Literal["x", "y"] | None = None
) -> tuple[Figure, Axes]:
    figure = _NotebookFigure(figsize=(_WIDTH_INCHES, height_inches), layout="constrained", facecolor="white")
    axes = figure.subplots()
    axes.set_facecolor("white")
    axes.set_title(
        _format_label(title, 80), loc="left", fontsize=_FONT_SIZE + 1, color=_TEXT_COLOR, parse_math=False
    )
    axes.spines[:].set_visible(False)
    axes.tick_params(length=0, labelsize=_FONT_SIZE, colors=_TEXT_COLOR)
    axes.set_axisbelow(True)
    if grid_axis:
        axes.grid(axis=grid_axis, color=_GRID_COLOR, linewidth=0.8)
    return figure, axes


def _format_label(name: object, max_length: int = 36) -> str:
    """Truncate a name, and replace its control characters, which would make the SVG invalid XML."""
    text = truncate_middle(str(name), max_length)
    return "".join(character if character.isprintable() else " " for character in text)
