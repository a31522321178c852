"""InformationSelector on categoricals with more levels than its pair tables hold."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import mutual_info_score

from sparkfs import InformationSelector
from tests.selectors.small_tables import write_parquet


def make_merchants(task, level_count, row_count):
    """Make a table where the merchant has three times the effect of the number, and return that effect."""
    random = np.random.default_rng(0)
    merchant, unrelated = random.integers(level_count, size=(2, row_count))
    effect, number = 0.9 * random.normal(size=level_count)[merchant], random.normal(size=row_count)
    latent = effect + 0.3 * number + random.logistic(size=row_count)
    label = {"binary": latent > 0.5, "multiclass": np.digitize(latent, [-1, 1]), "regression": latent}[task]
    columns = {"number": number, "unrelated": unrelated.astype(str), "merchant": merchant.astype(str)}
    table = pd.DataFrame(columns | {"noise": random.normal(size=row_count), "y": label})
    return table, effect


@pytest.mark.core
def test_merchant_ranks_first_with_no_more_information_than_its_true_effect(spark, tmp_path):
    table, effect = make_merchants("binary", 2000, 120_000)
    model = InformationSelector(labelCol="y", k=2).fit(write_parquet(tmp_path, table))
    assert model.selectedFeatures == ["merchant", "number"]
    true_information = mutual_info_score(pd.qcut(effect, 30, labels=False), table.y) / np.log(2)
    assert 0.8 * true_information < model.summary().loc["merchant", "score"] < true_information
    assert "'merchant' were counted in 11 clusters" in " ".join(model.selection.notes)


@pytest.mark.parametrize(
    ("task", "criterion", "level_count"), [("multiclass", "mrmr", 80), ("regression", "cmim", 300)]
)
def test_weighted_table_with_missing_levels(spark, tmp_path, task, criterion, level_count):
    table, _ = make_merchants(task, level_count, 9000)
    table["merchant"] = table["merchant"].where(table.index % 10 > 0, None)
    table["weight"] = 1 + table.index % 3
    selector = InformationSelector(labelCol="y", weightCol="weight", criterion=criterion, k=1)
    assert selector.fit(write_parquet(tmp_path, table)).selectedFeatures == ["merchant"]
    assert "merchant" in selector.setK(3).fit(spark.createDataFrame(table)).selectedFeatures


def test_unrelated_levels_cost_no_pass(spark, tmp_path):
    table, _ = make_merchants("binary", 300, 9000)
    path = write_parquet(tmp_path, table.drop(columns="merchant"))
    model = InformationSelector(labelCol="y", k=1).fit(path)
    assert (model.selectedFeatures, model.selection.facts["passes"]) == (["number"], 1)
