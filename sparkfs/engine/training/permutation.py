"""Compute a model's held-out loss with each feature permuted in turn, in one Spark job."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from pyspark.ml import Model
from pyspark.ml.functions import vector_to_array
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from sparkfs.engine.folds import Split
from sparkfs.engine.training.table import FEATURES, LABEL, WEIGHT
from sparkfs.engine.training.trainer import Trainer

BLOCK_COUNT = 64
_PRIOR_WEIGHT = 0.01  # of the prior in each probability, since a tree may predict a probability of 0
_MIN_PROBABILITY = 1e-15


class PermutedLosses(NamedTuple):
    """Weighted sums over one split's test rows."""

    increases: np.ndarray  # (features, blocks): the loss with the feature permuted, minus `loss`
    loss: float
    null_loss: float  # of the model with no features


def collect_permuted_losses(
    trainer: Trainer, model: Model, subset: Sequence[int], split: Split, permuted_frame: DataFrame
) -> PermutedLosses:
    """Evaluate `model`, which was trained on `subset` and `split.train`, on the test fold.

    `permuted_frame` is a result of `table.build_permuted_frame`.
    """
    table = trainer.table
    column_names = permuted_frame.columns
    rows = table.filter_folds(permuted_frame, [split.test])
    rows = rows.withColumn("block", F.monotonically_increasing_id() % BLOCK_COUNT)
    # Variant 0 is the original row. In variant i, the i-th feature of the subset is permuted.
    rows = rows.withColumn("variant", F.expr(f"explode(sequence(0, {len(subset)}))"))
    value_sqls = []
    for variant, index in enumerate(subset, 1):
        originals = _list_feature_columns(column_names, index)
        copies = _list_feature_columns(column_names, table.feature_count + index)
        for original, copy in zip(originals, copies, strict=True):
            value_sqls.append(f"IF(variant = {variant}, {copy}, {original}) AS {original}")
    # `encode_rows` drops other columns, so the grouping keys pass through it in the weight column.
    rows = rows.selectExpr("fold", LABEL, f"struct({WEIGHT}, variant, block) AS {WEIGHT}", *value_sqls)
    rows = table.encode_rows(subset, split.train, rows).select(FEATURES, LABEL, f"{WEIGHT}.*")
    predictions = model.transform(rows)
    loss, null_loss = _build_losses(trainer, predictions.columns, table.compute_prior(split.train))
    sums = predictions.groupBy("variant", "block").agg(
        F.sum(F.col(WEIGHT) * loss), F.sum(F.col(WEIGHT) * null_loss)
    )
    by_variant = np.array(sorted(sums.collect()), float).reshape(len(subset) + 1, -1, 4)
    losses = by_variant[:, :, 2]
    null_losses = by_variant[0, :, 3]
    return PermutedLosses(losses[1:] - losses[0], float(losses[0].sum()), float(null_losses.sum()))


def _list_feature_columns(column_names: list[str], index: int) -> list[str]:
    """Return the columns of feature `index`, whose names are one letter followed by the index."""
    return [name for name in column_names if name[1:] == str(index)]


def _build_losses(trainer: Trainer, column_names: list[str], prior: np.ndarray) -> tuple[Column, Column]:
    """Return the loss of the model and of `prior`: squared error, log loss, negated margin or 0-1 loss."""
    outputs = trainer.learner.output_columns
    label = F.col(LABEL)
    if trainer.table.target.continuous:
        return (F.col(outputs["predictionCol"]) - label) ** 2, (label - float(prior[0])) ** 2

    def select_true_class(array: Column) -> Column:
        return F.element_at(array, label.cast("int") + 1)

    if outputs["probabilityCol"] in column_names:
        clipped_prior = np.maximum(prior, _MIN_PROBABILITY).tolist()
        prior_probability = select_true_class(F.array(*map(F.lit, clipped_prior)))
        probability = select_true_class(vector_to_array(F.col(outputs["probabilityCol"])))
        smoothed_probability = (1 - _PRIOR_WEIGHT) * probability + _PRIOR_WEIGHT * prior_probability
        return -F.log(smoothed_probability), -F.log(prior_probability)
    if outputs["rawPredictionCol"] in column_names:
        loss = -select_true_class(vector_to_array(F.col(outputs["rawPredictionCol"])))
    else:
        loss = (F.col(outputs["predictionCol"]) != label).cast("double")
    return loss, loss
