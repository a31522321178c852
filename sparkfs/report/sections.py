"""Build the sections of a report. Each builder returns None if its table is absent."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd

from sparkfs.report.content import MIN_LEVEL_ROWS, ReportContent, get_selected_rows, sort_summary
from sparkfs.report.plots import ALERT_COLOR, encode_data_uri, plot_heatmap, plot_ranking, plot_score_curve
from sparkfs.report.tables import HtmlTable, build_html_table

_MAX_REDUNDANCY_FEATURES = 30
_MAX_BINNED_FEATURES = 12
_MAX_BINS = 24
_MAX_DRIFT_FEATURES = 15
_MAX_DRIFT_GROUPS = 36
_MAX_CURVE_POINTS = 2_000
_RANKING_TABLE_BYTES = 2_800_000
_SCORES_TABLE_BYTES = 400_000
_DEFAULT_SCORE = "adjusted_mutual_info"
_LEADING_SCORES = (_DEFAULT_SCORE, "log10p", "psi", "iv", "auc", "cramers_v", "missing_rate", "distinct")
_TABLES_WITH_BUILDERS = ("scores", "bins", "matrix", "interactions", "drift", "curve", "level_terms")
_TITLES = {"coefficients": "Coefficients", "path": "Regularization path", "subsets": "Subsets tried"}


class BinBar(NamedTuple):
    """One bin's row in a `BinCard`. Percentages are of the chart's width."""

    name: str
    row_count: float
    label_rate: str
    left_percent: float
    width_percent: float


class BinCard(NamedTuple):
    """The bar chart of one feature's label rate by bin."""

    feature: str
    bars: list[BinBar]
    overall_rate_percent: float  # the position of the line that marks the overall rate
    omitted_bin_count: int


class Section(NamedTuple):
    title: str
    description: str = ""
    images: tuple[str, ...] = ()  # data URIs
    table: HtmlTable | None = None
    cards: tuple[BinCard, ...] = ()


def build_sections(content: ReportContent) -> list[Section]:
    """Build the sections that `content` has tables for, in page order."""
    sections = [
        _build_ranking_section(content),
        _build_curve_section(content),
        _build_redundancy_section(content),
        _build_interactions_section(content),
        _build_bins_section(content),
        _build_drift_section(content),
        _build_steps_section(content),
        _build_scores_section(content),
        *_build_other_sections(content),
    ]
    return [section for section in sections if section is not None]


def _get_nonempty_table(content: ReportContent, name: str) -> pd.DataFrame | None:
    frame = content.tables.get(name)
    return None if frame is None or frame.empty else frame


def _get_score_name(content: ReportContent) -> str:
    return str(content.facts.get("score") or "score")


def _get_selected_names(content: ReportContent) -> pd.Index:
    if content.summary is None:
        return pd.Index([])
    return get_selected_rows(content.summary).index


def _reorder_score_columns(scores: pd.DataFrame, ranking_score: str) -> pd.DataFrame:
    """Move the main scores to the left, where they show without scrolling, and drop other empty columns."""
    preferred = dict.fromkeys(("kind", ranking_score, *_LEADING_SCORES))
    leading = [name for name in preferred if name in scores.columns]
    others = [name for name in scores.columns if name not in leading and scores[name].notna().any()]
    return scores[leading + others]


def _build_ranking_section(content: ReportContent) -> Section | None:
    score_name = _get_score_name(content)
    profile_scores = _get_nonempty_table(content, "scores")
    if content.summary is not None:
        frame = sort_summary(content.summary)
        scores = frame["score"]
        selected = set(_get_selected_names(content))
    elif profile_scores is not None:
        if content.facts.get("score") not in profile_scores.columns:
            score_name = _DEFAULT_SCORE
        frame = _reorder_score_columns(profile_scores, score_name)
        scores = profile_scores.get(score_name, pd.Series(dtype=float))
        selected = None
    else:
        return None
    images = (encode_data_uri(plot_ranking(scores, score_name, selected)),) if scores.notna().any() else ()
    return Section(
        "Ranking",
        f"The chart shows the top features by {score_name}. Click a column header to sort the table.",
        images,
        build_html_table(frame, _RANKING_TABLE_BYTES),
    )


def _build_curve_section(content: ReportContent) -> Section | None:
    selected_count = len(_get_selected_names(content))
    curve = _get_nonempty_table(content, "curve")
    description = "The score against the number of features."
    if curve is None:
        curve = _derive_curve_from_steps(content.steps, selected_count)
        description = "The score after each step, against the number of features."
    if curve is None:
        return None
    # A floating search visits a size more than once, and its last visit has the best score.
    curve = curve.dropna(subset=["score"]).drop_duplicates("size", keep="last").sort_values("size")
    if len(curve) < 2:
        return None
    curve = curve.iloc[:: 1 + len(curve) // _MAX_CURVE_POINTS]
    if "spread" in curve and curve["spread"].notna().any():
        description += " The band is the variation across folds."
    # Where features are ranked by their gain in a metric, the curve shows the metric itself.
    metric = content.facts.get("metric") or _get_score_name(content).removeprefix("gain in ")
    figure = plot_score_curve(curve, metric, None if content.summary is None else selected_count)
    return Section("How many features", description, (encode_data_uri(figure),))


def _derive_curve_from_steps(steps: pd.DataFrame | None, final_size: int) -> pd.DataFrame | None:
    """Return `steps` with the subset size after each step, or None if they are not a scored search."""
    if steps is None or "score" not in steps or "action" not in steps:
        return None
    if "size" in steps:
        return steps
    size_changes = steps["action"].map({"add": 1, "remove": -1}).fillna(0)
    initial_size = final_size - size_changes.sum()  # a search may start from any subset
    return steps.assign(size=initial_size + size_changes.cumsum())


def _build_redundancy_section(content: ReportContent) -> Section | None:
    matrix = _get_nonempty_table(content, "matrix")
    if matrix is None or len(matrix) < 2:
        return None
    is_dropped = ~matrix.index.isin(_get_selected_names(content))
    order = np.argsort(is_dropped, kind="stable")[:_MAX_REDUNDANCY_FEATURES]
    displayed = matrix.iloc[order, order].astype(float).mask(np.eye(len(order), dtype=bool))
    description = "A darker cell is a stronger association between two features."
    if len(matrix) > len(displayed):
        description += f" The heatmap shows {len(displayed)} of {len(matrix):,} features, kept ones first."
    max_value = float(np.fmax(displayed.abs().max().max(), 1))
    figure = plot_heatmap(displayed, str(content.facts.get("measure") or ""), max_value)
    return Section("Redundancy", description, (encode_data_uri(figure),))


def _build_interactions_section(content: ReportContent) -> Section | None:
    pairs = _get_nonempty_table(content, "interactions")
    if pairs is None:
        return None
    return Section(
        "Interactions",
        "The pairs whose joint association with the label most exceeds their marginal associations.",
        table=build_html_table(pairs.sort_values("gain", ascending=False, kind="stable")),
    )


def _build_bins_section(content: ReportContent) -> Section | None:
    bins = _get_nonempty_table(content, "bins")
    if bins is None:
        return None
    binned = pd.Index(bins["feature"].unique())
    selected = _get_selected_names(content)
    displayed = selected[selected.isin(binned)].append(binned[~binned.isin(selected)])[:_MAX_BINNED_FEATURES]
    bins = bins[bins["feature"].isin(displayed) & (bins["rows"] > 0)]
    # All cards share one axis, so that their label rates are comparable.
    rates = bins["label_rate"].astype(float)
    rates = rates[np.isfinite(rates)]
    axis_min = min([0.0, *rates])
    axis_range = (max([0.0, *rates]) - axis_min) or 1.0
    cards = [_build_bin_card(name, bins[bins["feature"] == name], axis_min, axis_range) for name in displayed]
    rate_name = content.facts.get("label_rate") or "label rate"
    description = f"For the top features, the {rate_name} in each bin. The line marks the overall value."
    return Section("Bins", description, cards=tuple(cards))


def _build_bin_card(feature: str, bins: pd.DataFrame, axis_min: float, axis_range: float) -> BinCard:
    row_counts = bins["rows"].to_numpy(float)
    rates = bins["label_rate"].to_numpy(float)
    finite_rates = np.where(np.isfinite(rates), rates, 0.0)
    overall_rate = float(finite_rates @ row_counts / row_counts.sum()) if len(bins) else 0.0
    exponent = int(np.floor(np.log10(max(abs(overall_rate), axis_range / 1000))))
    decimals = max(0, 2 - exponent)  # three significant digits of the overall rate
    largest_bins = np.sort(np.argsort(-row_counts, kind="stable")[:_MAX_BINS])
    bars = [
        BinBar(
            name=str(bins["bin"].iloc[index]),
            row_count=row_counts[index],
            label_rate=f"{rates[index]:,.{decimals}f}" if np.isfinite(rates[index]) else "",
            left_percent=100 * (min(finite_rates[index], 0) - axis_min) / axis_range,
            width_percent=100 * abs(finite_rates[index]) / axis_range,
        )
        for index in largest_bins
    ]
    return BinCard(feature, bars, 100 * (overall_rate - axis_min) / axis_range, len(bins) - len(bars))


def _build_drift_section(content: ReportContent) -> Section | None:
    drift = _get_nonempty_table(content, "drift")
    if drift is None:
        return None
    drift = drift.assign(group=drift["group"].map(lambda group: "missing" if pd.isna(group) else str(group)))
    max_psi = drift.groupby("feature", sort=False)["psi"].max()
    features = max_psi.sort_values(ascending=False, kind="stable").index[:_MAX_DRIFT_FEATURES]
    displayed = drift[drift["feature"].isin(features)]
    groups = displayed["group"].unique()

    def pivot_by_group(column: str) -> pd.DataFrame:
        cells = displayed.groupby(["feature", "group"])[column].first().unstack()
        return cells.reindex(index=features, columns=groups[-_MAX_DRIFT_GROUPS:])

    figures = [plot_heatmap(pivot_by_group("psi"), "population stability index", 0.25, ALERT_COLOR)]
    if "score" in displayed and displayed["score"].notna().any():
        figures.append(plot_heatmap(pivot_by_group("score"), "score within the group"))
    description = (
        "The features with the highest population stability index (PSI) in any group. "
        "By convention, a PSI above 0.1 is a moderate shift, and above 0.25 a large one."
    )
    if len(groups) > _MAX_DRIFT_GROUPS:
        description += f" The heatmaps show the last {_MAX_DRIFT_GROUPS} of {len(groups):,} groups."
    table = build_html_table(drift.sort_values("psi", ascending=False, kind="stable"))
    return Section("Drift", description, tuple(map(encode_data_uri, figures)), table)


def _build_steps_section(content: ReportContent) -> Section | None:
    steps = content.steps
    if steps is None or steps.empty:
        return None
    has_only_basic_columns = set(steps.columns) <= {"step", "action", "feature", "score"}
    if has_only_basic_columns and len(steps) == len(_get_selected_names(content)):
        return None  # it would repeat the table of selected features
    return Section("Steps", "The steps of the search, in order.", table=build_html_table(steps))


def _build_scores_section(content: ReportContent) -> Section | None:
    scores = _get_nonempty_table(content, "scores")
    if scores is None or content.summary is None:  # a profile's scores are in its ranking section
        return None
    table = build_html_table(_reorder_score_columns(scores, _get_score_name(content)), _SCORES_TABLE_BYTES)
    return Section("Scores", "Each feature's marginal association with the label.", table=table)


def _build_other_sections(content: ReportContent) -> Iterator[Section]:
    for name, frame in content.tables.items():
        if name in _TABLES_WITH_BUILDERS or frame.empty:
            continue
        if name == "coefficients":
            frame = _pool_rare_terms(frame, content)
        yield Section(_TITLES.get(name, name.replace("_", " ").capitalize()), table=build_html_table(frame))


def _pool_rare_terms(coefficients: pd.DataFrame, content: ReportContent) -> pd.DataFrame:
    """Replace the terms of each feature's levels that are not in `level_terms` by one row without values."""
    if "feature" not in coefficients:
        return coefficients
    terms = coefficients.index
    features = coefficients["feature"]
    level_terms = _get_nonempty_table(content, "level_terms")
    scores = _get_nonempty_table(content, "scores")
    is_level = [str(term).startswith(f"{name}=") for term, name in zip(terms, features, strict=True)]
    is_rare = np.array(is_level) & ~terms.isin([] if level_terms is None else level_terms["term"])
    if scores is not None and "kind" in scores:  # numeric special values have terms of the same form
        is_rare &= ~features.isin(scores.index[scores["kind"] != "categorical"]).to_numpy()
    if not is_rare.any():
        return coefficients
    counts = features[is_rare].value_counts(sort=False)
    labels = [f"{name}: {count:,} levels of under {MIN_LEVEL_ROWS} rows" for name, count in counts.items()]
    pooled = pd.DataFrame({"feature": counts.index}, pd.Index(labels, dtype=object, name=terms.name))
    return pd.concat([coefficients[~is_rare], pooled])
