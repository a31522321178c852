"""`sparkfs.Profile`, the result of one pass over a table."""

from __future__ import annotations

import os
from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

import pandas as pd

from sparkfs.aggregates.feature import Feature
from sparkfs.errors import SparkfsError, build_unknown_name_error
from sparkfs.io import storage
from sparkfs.profiling.diagnostics.leaks import find_leaks
from sparkfs.profiling.feature_table import build_feature_table, list_group_labels
from sparkfs.profiling.merging import merge_summaries
from sparkfs.profiling.reporting import build_report_tables, describe_profile, format_profile_warnings
from sparkfs.profiling.saving import deserialize_profile, serialize_profile
from sparkfs.profiling.scored_summaries import ScoredSummaries
from sparkfs.profiling.scoring import DEFAULT_SCORE, list_score_columns, score_features, sort_public_scores
from sparkfs.profiling.summaries import ProfileSummaries
from sparkfs.report.content import ReportContent
from sparkfs.search.ranking import rank_descending, to_signed_scores
from sparkfs.spark.sessions import find_active_session

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_NOTEBOOK_COLUMNS = ["kind", "missing_rate", "distinct", DEFAULT_SCORE, "log10p", "pearson", "auc"]


class _AllGroups:
    """The default of `group`. None cannot serve, since it names the rows whose `by` value is missing."""

    def __repr__(self) -> str:
        return "<all groups>"


_ALL_GROUPS = _AllGroups()


class Profile(ScoredSummaries):
    """The contingency tables and moment sums of every feature against the label.

    `sparkfs.profile` and `Profile.load` create one. It holds no rows, and its scores need no Spark session.

    Examples
    --------
    >>> profile = sparkfs.profile(df, "churned")
    >>> profile
    <Profile of 8 features against churned, 2,000 rows>
    >>> profile.task, profile.rows, profile.unlabelled_rows
    ('classification', 2000, 0)
    >>> list(profile.flaws.index)
    ['customer_id']
    """

    def __init__(self, summaries: ProfileSummaries, input_warnings: Sequence[str] = ()) -> None:
        super().__init__(summaries)
        self.input_warnings = list(input_warnings)  # already logged, when the data was scanned

    @property
    def task(self) -> str:
        """Either "classification" or "regression"."""
        return str(self.target.task)

    @property
    def rows(self) -> int:
        """The number of rows that were counted: those with a label and a weight above 0."""
        return self.summaries.row_count

    @property
    def unlabelled_rows(self) -> int:
        """The number of rows that were left out because their label is missing."""
        return self.summaries.unlabeled_row_count

    @property
    def skipped(self) -> dict[str, str]:
        """The reason for each column that could not be scored, by column name."""
        return dict(self.summaries.feature_set.skipped)

    @property
    def groups(self) -> list[Any]:
        """The sorted values of the `by` column. The first is the baseline of `psi`."""
        return list_group_labels(self.target)

    @property
    def flaws(self) -> pd.Series:
        """The reason for each feature that is empty, constant or an ID, indexed by feature name."""
        return self.degenerate_features

    @cached_property
    def leaks(self) -> list[str]:
        """The names of the features that predict the label so well that they probably leak it."""
        return find_leaks(self)

    @property
    def warnings(self) -> list[str]:
        """Messages about likely leaks, dominant weights, placeholders, and numbers or times held as text."""
        return [*format_profile_warnings(self, self.leaks), *self.input_warnings]

    def scores(self, group: Any = _ALL_GROUPS) -> pd.DataFrame:
        """Return every score of every feature, in descending order of adjusted mutual information.

        Parameters
        ----------
        group : object, optional
            A value of the `by` column, to score only its rows. None is the group of missing values.
            By default, all the rows are scored.

        Returns
        -------
        pandas.DataFrame
            A row per feature and a column per score. A score that does not apply is NaN.

        Examples
        --------
        >>> profile = sparkfs.profile(df, "churned", features=["age", "tenure", "noise"])
        >>> profile.scores()[["adjusted_mutual_info", "auc"]].round(2)
                 adjusted_mutual_info   auc
        feature
        tenure                   0.10  0.29
        age                      0.03  0.39
        noise                    0.00  0.49
        """
        if group is _ALL_GROUPS:
            return sort_public_scores(self.unsorted_scores)
        return sort_public_scores(score_features(self.summaries, self._find_group_index(group)))

    def group_scores(self) -> pd.DataFrame:
        """Return the scores within each group of the `by` column.

        Returns
        -------
        pandas.DataFrame
            The columns of `scores`, indexed by group and feature. `psi` compares each group with the first.

        Examples
        --------
        >>> profile = sparkfs.profile(df, "churned", features=["tenure"], by="month")
        >>> profile.group_scores()[["count", "iv"]].round(2)
                         count    iv
        month   feature
        2024-01 tenure     692  0.60
        2024-02 tenure     663  0.94
        2024-03 tenure     645  0.64
        """
        index_names = [self._get_group_column().name, "feature"]
        return pd.concat([self.scores(group) for group in self.groups], keys=self.groups, names=index_names)

    def table(self, feature: str, group: Any = _ALL_GROUPS) -> pd.DataFrame:
        """Return the contingency table from which a feature's table scores are computed.

        Parameters
        ----------
        feature : str
            The name of a column or vector slot.
        group : object, optional
            A value of the `by` column, to count only its rows. By default, all the rows are counted.

        Returns
        -------
        pandas.DataFrame
            A row per bin or level, and a column per class or label bin. With weights, cells are sums of
            weights.

        Examples
        --------
        >>> sparkfs.profile(df, "churned", features=["plan"]).table("plan")
        churned    0    1
        plan
        basic    305  375
        plus     454  222
        pro      444  200
        """
        group_index = None if group is _ALL_GROUPS else self._find_group_index(group)
        feature_table = build_feature_table(self.summaries, self.get_feature(feature), group_index)
        return feature_table.to_frame(self.target)

    def edges(self, feature: str) -> list[float]:
        """Return the inner edges of a numeric feature's bins, which are `[low, high)`.

        Parameters
        ----------
        feature : str
            The name of a numeric column or vector slot.

        Returns
        -------
        list of float
            The edges in ascending order. Dates are days, and timestamps are seconds, since 1970.

        Examples
        --------
        >>> sparkfs.profile(df, "churned", features=["age"], bins=4).edges("age")
        [35.0, 50.0, 65.0]
        """
        if self.get_feature(feature).is_categorical:
            raise SparkfsError(
                f"{feature!r} is categorical, so it has levels and no edges. See table({feature!r})."
            )
        return self.build_feature_table(feature).edges.tolist()

    def merge(self, other: Profile) -> Profile:
        """Return the profile of both sets of rows, without modifying either profile.

        Parameters
        ----------
        other : Profile
            A profile with the same label, features and binning. For a continuous label, create it with
            `like` set to this profile.

        Returns
        -------
        Profile
            The merged profile, with the classes and groups of both.

        Examples
        --------
        >>> january = sparkfs.profile(df.filter("month = '2024-01'"), "churned", features=["age"])
        >>> later = sparkfs.profile(df.filter("month > '2024-01'"), "churned", features=["age"])
        >>> january.merge(later).rows
        2000
        """
        if not isinstance(other, Profile):
            raise SparkfsError(f"other must be a Profile, but got {type(other).__name__}.")
        input_warnings = list(dict.fromkeys([*self.input_warnings, *other.input_warnings]))
        return Profile(merge_summaries(self.summaries, other.summaries), input_warnings)

    def save(self, path: str | os.PathLike[str], overwrite: bool = False) -> None:
        """Write the profile to one file.

        Parameters
        ----------
        path : str or path-like
            A local path, or a URI on any file system that Spark can write to.
        overwrite : bool, default False
            Whether to replace an existing file.

        Examples
        --------
        >>> sparkfs.profile(df, "churned", features=["age"]).save("age.profile", overwrite=True)
        """
        content = serialize_profile(self.summaries, self.input_warnings)
        storage.write_bytes(find_active_session(), path, content, overwrite)

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Profile:
        """Read a profile that `save` wrote.

        Parameters
        ----------
        path : str or path-like
            The path or URI of the file.

        Returns
        -------
        Profile
            The saved profile.

        Examples
        --------
        >>> sparkfs.profile(df, "churned", features=["age", "plan"]).save("churn.profile")
        >>> sparkfs.Profile.load("churn.profile")
        <Profile of 2 features against churned, 2,000 rows>
        """
        content = storage.read_bytes(find_active_session(), path)
        summaries, input_warnings = deserialize_profile(content, path)
        return cls(summaries, input_warnings)

    def report(self, path: str | os.PathLike[str]) -> None:
        """Write the scores, bins and warnings as one self-contained HTML file.

        Parameters
        ----------
        path : str or path-like
            The path or URI of the file.

        Examples
        --------
        >>> sparkfs.profile(df, "churned", features=["age"]).report("profile.html")
        """
        storage.write_html(path, self.html())

    def html(self) -> str:
        """Return the page that `report` writes.

        Returns
        -------
        str
            A self-contained HTML document.

        Examples
        --------
        >>> "tenure" in sparkfs.profile(df, "churned", features=["tenure"]).html()
        True
        """
        from sparkfs.report.page import render_page  # matplotlib is slow to import

        tables = build_report_tables(self, self.scores().index)
        facts = describe_profile(self)
        return render_page(
            ReportContent(self._title, None, tables=tables, warnings=self.warnings, facts=facts)
        )

    def plot(self, score: str = DEFAULT_SCORE) -> Figure:
        """Draw a bar chart of the highest-ranked features.

        Parameters
        ----------
        score : str, default "adjusted_mutual_info"
            The numeric column of `scores` to rank by.

        Returns
        -------
        matplotlib.figure.Figure
            The chart.

        Examples
        --------
        >>> figure = sparkfs.profile(df, "churned", features=["age", "tenure"]).plot("auc")
        >>> figure.savefig("auc.png")
        """
        from sparkfs.report.plots import plot_ranking

        numeric_columns = [name for name in list_score_columns(self.target) if name != "kind"]
        if score not in numeric_columns:
            raise build_unknown_name_error("score", score, numeric_columns)
        values = self.unsorted_scores[score]
        order = rank_descending(to_signed_scores(score, values.to_numpy()))
        return plot_ranking(values.take(order), self._title)

    def __repr__(self) -> str:
        return f"<{self._title}>"

    def _repr_html_(self) -> str:
        from sparkfs.report.templating import render_notebook_table

        scores = self.scores()[_NOTEBOOK_COLUMNS].dropna(axis=1, how="all")
        return render_notebook_table(self._title, scores, self.warnings)

    @property
    def _title(self) -> str:
        assert self.target.label is not None
        feature_count = len(self.unsorted_scores)
        return f"Profile of {feature_count:,} features against {self.target.label.name}, {self.rows:,} rows"

    def _get_group_column(self) -> Feature:
        if self.target.by is None:
            raise SparkfsError("This profile has no groups. Create it with by= set to a column.")
        return self.target.by

    def _find_group_index(self, group: Any) -> int:
        """Match `group` by value, and otherwise by its string form."""
        column_name = self._get_group_column().name
        groups = self.groups
        if group in groups:
            return groups.index(group)
        group_strings = list(map(str, groups))
        if str(group) in group_strings:
            return group_strings.index(str(group))
        raise build_unknown_name_error(f"group of {column_name!r}:", group, group_strings)
