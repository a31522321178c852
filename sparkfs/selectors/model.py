"""The model that every selector's `fit` returns."""

import logging
from collections import defaultdict
from typing import TYPE_CHECKING, Any

import pandas as pd
from pyspark.ml import Model, PipelineModel
from pyspark.sql import DataFrame

from sparkfs.aggregates.feature import Feature
from sparkfs.engine.encoding.assembly import Encoding, slice_vector
from sparkfs.engine.schemas.validation import TransformSchema
from sparkfs.errors import DataChangedError, SparkfsError
from sparkfs.io import storage
from sparkfs.report.content import ReportContent, format_headline, sort_summary
from sparkfs.report.templating import render_notebook_table
from sparkfs.selectors.selection import Selection
from sparkfs.spark.columns import validate_new_names
from sparkfs.spark.expressions import quote_identifier
from sparkfs.stages.params import HasOutputCol
from sparkfs.stages.stage import Stage, validate_dataframe

if TYPE_CHECKING:
    from matplotlib.figure import Figure

log = logging.getLogger(__name__)

_MAX_REPR_ITEMS = 10
_TABLE_KEY_PREFIX = "table "


class SelectorModel(HasOutputCol, Stage, Model):
    """The fitted selector: the selected features, the evidence, and a transform that drops the others.

    `transform` drops the rejected candidates, slices vectors to their selected slots, and keeps all other
    columns. With `outputCol`, it also adds a vector of the selected features, encoded for an MLlib model.

    Examples
    --------
    >>> selector = sparkfs.FilterSelector(labelCol="churned", inputCols=["age", "tenure", "noise"], k=2)
    >>> model = selector.fit(df)
    >>> model.selectedFeatures
    ['tenure', 'age']
    >>> model.transform(df).columns
    ['customer_id', 'age', 'income', 'tenure', 'plan', 'region', 'month', 'churned']
    """

    def __init__(self, selection: Selection | None = None, *, outputCol: str | None = None) -> None:
        super().__init__({"outputCol": outputCol})
        self._selection = selection

    @property
    def selection(self) -> Selection:
        if self._selection is None:
            raise SparkfsError("This SelectorModel is empty. Get one from a selector's fit, or from load.")
        return self._selection

    @property
    def selectedFeatures(self) -> list[str]:
        """The names of the selected features, in the order selected."""
        return list(self.selection.selected)

    @property
    def warnings(self) -> list[str]:
        """Problems to check before relying on the selection, such as a likely leak."""
        return list(self.selection.warnings)

    @property
    def pipeline(self) -> PipelineModel:
        """The MLlib model that a wrapper selector trained on the final subset. It takes raw columns."""
        selection = self.selection
        if selection.predictor is None:
            raise SparkfsError(
                f"{self._selector_name} trained no model on this selection. "
                "Set outputCol and follow the selector with a model in a Pipeline."
            )
        if callable(selection.predictor):
            selection.predictor = selection.predictor()
        return selection.predictor

    @property
    def _selector_name(self) -> str:
        return str(self.selection.facts.get("selector", "The selector"))

    def summary(self) -> pd.DataFrame:
        """Return the decision on each candidate, with its evidence.

        Returns
        -------
        pandas.DataFrame
            A row per candidate, indexed by feature, with the selected ones first. The columns are
            `selected`, `rank`, `score` and `reason`.

        Examples
        --------
        >>> model = sparkfs.FilterSelector(labelCol="churned", k=2).fit(df)
        >>> model.summary()[["selected", "rank"]].head(3)
                 selected  rank
        feature
        tenure       True     1
        plan         True     2
        age         False     3
        """
        return self.selection.summary.copy()

    def steps(self) -> pd.DataFrame:
        """Return the steps of the search.

        Returns
        -------
        pandas.DataFrame
            A row per step: `step`, `action`, `feature`, `score`, and for some selectors more columns.

        Examples
        --------
        >>> model = sparkfs.FilterSelector(labelCol="churned", k=2).fit(df)
        >>> model.steps()[["step", "action", "feature"]]
           step action feature
        0     1    add  tenure
        1     2    add    plan
        """
        return self.selection.steps.copy()

    def table(self, name: str) -> pd.DataFrame:
        """Return one of the selector's result tables.

        Parameters
        ----------
        name : str
            The table, such as "scores" or "bins". An unknown name raises an error that lists the tables.

        Returns
        -------
        pandas.DataFrame
            A copy of the table.

        Examples
        --------
        >>> model = sparkfs.FilterSelector(labelCol="churned", k=2).fit(df)
        >>> model.table("scores").loc["plan", "kind"]
        'categorical'
        """
        tables = self.selection.tables
        if name not in tables:
            remedy = f"It made {', '.join(map(repr, tables))}." if tables else "See summary() and steps()."
            raise SparkfsError(f"{self._selector_name} made no {name!r} table. {remedy}")
        return tables[name].copy()

    def matrix(self) -> pd.DataFrame:
        """Return the redundancy between features.

        Returns
        -------
        pandas.DataFrame
            A square matrix, labeled by feature.

        Examples
        --------
        >>> selector = sparkfs.CorrelationSelector(labelCol="churned", inputCols=["age", "tenure"])
        >>> selector.fit(df).matrix().shape
        (2, 2)
        """
        return self.table("matrix")

    def coefficients(self) -> pd.DataFrame:
        """Return the coefficients of the selector's linear model.

        Returns
        -------
        pandas.DataFrame
            A row per term of the model, with the intercept first.

        Examples
        --------
        >>> selector = sparkfs.SignificanceSelector(labelCol="churned", inputCols=["age", "noise"])
        >>> selector.fit(df).coefficients().index.tolist()
        ['(intercept)', 'age']
        """
        return self.table("coefficients")

    def subsets(self) -> pd.DataFrame:
        """Return the subsets that a wrapper search scored.

        Returns
        -------
        pandas.DataFrame
            A row per subset, best first: `features`, `size`, `score`, and `spread`, which is the standard
            deviation of the score across folds.

        Examples
        --------
        >>> selector = sparkfs.ForwardSelector(labelCol="churned", inputCols=["age", "tenure"], k=1)
        >>> selector.fit(df).subsets()["features"].tolist()
        [['tenure'], ['age'], []]
        """
        return self.table("subsets")

    def path(self) -> pd.DataFrame:
        """Return the regularization path of a `LassoSelector`.

        Returns
        -------
        pandas.DataFrame
            A row per penalty.

        Examples
        --------
        >>> selector = sparkfs.LassoSelector(labelCol="churned", inputCols=["age", "tenure"], k=1)
        >>> len(selector.fit(df).path()) > 1
        True
        """
        return self.table("path")

    def report(self, path: storage.AnyPath) -> None:
        """Write the selection and its evidence as one HTML file.

        Parameters
        ----------
        path : str or os.PathLike
            The file to write. A path with no scheme is on this machine.

        Examples
        --------
        >>> model = sparkfs.FilterSelector(labelCol="churned", k=2).fit(df)
        >>> model.report("selection.html")
        """
        storage.write_html(path, self.html())

    def html(self) -> str:
        """Render the page that `report` writes.

        Returns
        -------
        str
            A self-contained HTML document.

        Examples
        --------
        >>> model = sparkfs.FilterSelector(labelCol="churned", k=2).fit(df)
        >>> "tenure" in model.html()
        True
        """
        from sparkfs.report.page import render_page  # matplotlib is slow to import

        selection = self.selection
        title = "Feature selection"
        if "label" in selection.facts:
            title += f" for {selection.facts['label']}"
        return render_page(
            ReportContent(
                title,
                selection.summary,
                selection.steps,
                selection.tables,
                selection.warnings,
                selection.notes,
                selection.facts,
            )
        )

    def plot(self) -> "Figure":
        """Plot the scores of the leading features, with the selected ones first.

        Returns
        -------
        matplotlib.figure.Figure
            A bar chart.

        Examples
        --------
        >>> model = sparkfs.FilterSelector(labelCol="churned", k=2).fit(df)
        >>> model.plot().savefig("scores.png")
        """
        from sparkfs.report.plots import plot_ranking

        scores = sort_summary(self.selection.summary)["score"]
        return plot_ranking(scores, self.selection.facts.get("score") or "score", set(self.selectedFeatures))

    def __repr__(self) -> str:
        if self._selection is None:
            return self.uid
        names = self.selectedFeatures
        headline = f"SelectorModel: {format_headline(self.selection.summary).lower()}"
        if names:
            headline += ": " + ", ".join(map(repr, names[:_MAX_REPR_ITEMS]))
        if len(names) > _MAX_REPR_ITEMS:
            headline += ", ..."
        warnings = [f"Warning: {warning}" for warning in self.warnings[:_MAX_REPR_ITEMS]]
        return "\n".join([headline, *warnings])

    def _repr_html_(self) -> str | None:
        if self._selection is None:
            return None
        summary = self.selection.summary
        return render_notebook_table(format_headline(summary), sort_summary(summary), self.warnings)

    def _transform(self, dataset: DataFrame) -> DataFrame:
        validate_dataframe(self, dataset)
        selection = self.selection
        encoding = selection.encoding
        output_column = self.get_setting("outputCol")
        # Names match as Spark matches them, without regard to case.
        output_key = (output_column or "").lower()
        features_by_column = _group_by_column(dataset, encoding.features)
        candidate_columns = {name.lower() for name in selection.candidate_columns}
        if selection.vector_columns:
            slot_names = selection.summary.index.difference(selection.candidate_columns, sort=False)
            TransformSchema(dataset.schema).validate_slot_names(encoding.features, slot_names)
        # The output may replace a rejected column, or the vector that it is sliced from.
        scalar_columns = {name for name, features in features_by_column.items() if features[0].slot is None}
        if output_column and output_key not in candidate_columns - scalar_columns:
            validate_new_names(dataset, [output_column], "Choose another outputCol.")
        frame = _drop_columns(dataset, candidate_columns - features_by_column.keys())
        if output_column:
            frame = encoding.assemble_vector(frame, output_column)
        for name, features in features_by_column.items():
            if all(feature.slot is not None for feature in features) and name != output_key:
                frame = slice_vector(frame, features)
        return frame

    def _get_state(self) -> tuple[dict[str, Any], dict[str, Any]]:
        selection = self.selection
        metadata, items = selection.encoding.to_state()
        metadata["selected"] = metadata.pop("features")
        metadata |= {
            "candidate_columns": selection.candidate_columns,
            "vector_columns": selection.vector_columns,
            "warnings": selection.warnings,
            "notes": selection.notes,
            "facts": selection.facts,
        }
        items |= {"summary": selection.summary, "steps": selection.steps}
        items |= {_TABLE_KEY_PREFIX + name: table for name, table in selection.tables.items()}
        if selection.predictor is not None:
            try:
                items["predictor"] = self.pipeline
            except DataChangedError as error:
                log.warning("Saving the selection without model.pipeline. %s", error)
        return metadata, items

    def _set_state(self, metadata: dict[str, Any], items: dict[str, Any]) -> None:
        encoding = Encoding.from_state(metadata | {"features": metadata["selected"]}, items)
        self._selection = Selection(
            selected=[feature.name for feature in encoding.features],
            encoding=encoding,
            summary=items["summary"],
            steps=items["steps"],
            tables={
                name.removeprefix(_TABLE_KEY_PREFIX): table
                for name, table in items.items()
                if name.startswith(_TABLE_KEY_PREFIX)
            },
            predictor=items.get("predictor"),
            candidate_columns=metadata["candidate_columns"],
            vector_columns=metadata["vector_columns"],
            warnings=metadata["warnings"],
            notes=metadata["notes"],
            facts=metadata["facts"],
        )


def _group_by_column(dataset: DataFrame, selected: list[Feature]) -> dict[str, list[Feature]]:
    """Group features by lower-case column name, and validate that `dataset` has each column."""
    present = {name.lower() for name in dataset.columns}
    groups = defaultdict(list)
    for feature in selected:
        if feature.column.lower() not in present:
            raise SparkfsError(
                f"The data lacks the selected column {feature.column!r}. Add it, or fit again."
            )
        groups[feature.column.lower()].append(feature)
    return groups


def _drop_columns(dataset: DataFrame, rejected: set[str]) -> DataFrame:
    kept = [name for name in dataset.columns if name.lower() not in rejected]
    if len({name.lower() for name in kept}) < len(kept):  # select() rejects duplicate names, as after a join
        return dataset.drop(*rejected)
    # drop() compares every column with every name, which is slow on wide tables.
    return dataset.selectExpr(*map(quote_identifier, kept)) if kept else dataset.select()
