import numpy as np
import pytest
from pyspark.ml.linalg import Vectors

from sparkfs.engine.folds import Folds
from sparkfs.engine.training.table import TrainingTable
from sparkfs.profiling.labeled_dataset import LabeledDataset, ProfileConfig
from sparkfs.selectors.encoding import build_profile_encoding


def make_table(frame, names, sort_edges=None, **settings):
    dataset = LabeledDataset.open(frame, ProfileConfig("y", exclude=["f"], **settings))
    encoding = build_profile_encoding(dataset.get_profile(), names)
    table = TrainingTable(
        frame, dataset.target, encoding, dataset.label_summary.row_count, Folds("f", 2, ""), sort_edges
    )
    table.collect_statistics()
    return table


@pytest.mark.core
def test_missing_values_are_imputed_from_the_training_folds_only(spark):
    rows = [
        (0, "no", 1.0, 1.0, "it's", 10_000_000, Vectors.dense(0, 4)),
        (0, "yes", 3.0, 5.0, "it's", 7, Vectors.sparse(2, {})),
        (1, "no", 1.0, None, None, 10_000_000, Vectors.dense(0, np.inf)),
        (1, "yes", 2.0, 100.0, "b", None, Vectors.sparse(2, {1: 9})),
        (1, None, 1.0, 7.0, "c", 7, Vectors.dense(0, 1)),
        (0, "no", 0.0, 50.0, "c", 7, Vectors.dense(0, 1)),
    ]
    frame = spark.createDataFrame(rows, ["f", "y", "label", "a.`b", "weight", "x0", "features"])
    table = make_table(
        frame, ["a.`b", "weight", "x0", "features[1]"], weight="label", categorical=["x0"], positive="no"
    )
    held_out = table.filter_folds(table.encode_rows(range(4), [0]), [1]).collect()
    assert sorted((row.label, row.weight, row.features.toArray().tolist()) for row in held_out) == [
        (0, 2, [100, 0, 0, 1, 0, 0, 0, 1, 9]),
        (1, 1, [4, 1, 0, 0, 1, 0, 1, 0, 1]),
    ]
    assert table.compute_prior([0]).tolist() == [0.75, 0.25]


def test_rows_are_sorted_by_fold_and_bin_independently_of_partitioning(spark):
    frame = spark.range(300).selectExpr(
        "int(id % 2) AS f", "id % 3 AS y", "sin(id) AS x", "string(id % 5) AS c"
    )
    rows, repartitioned_rows = (
        make_table(source, ["x", "c"], {1: [], 0: [-0.5, 0.5]}).frame.toPandas()
        for source in (frame, frame.repartition(3))
    )
    assert rows.equals(repartitioned_rows)
    sort_keys = list(zip(rows["fold"], rows["x1"], np.digitize(rows["x0"], [-0.5, 0.5]), strict=True))
    assert sort_keys == sorted(sort_keys)


def test_permuted_copies_are_independent_within_a_fold_despite_duplicate_rows(spark):
    frame = spark.range(2_000).selectExpr("int(id % 2) AS f", "id div 2 % 2 AS y", "id % 4 AS x")
    rows = make_table(frame, ["x"]).build_permuted_frame(seed=1, copy_count=2).toPandas()
    for copy_column in ("x1", "x2"):
        assert (rows[copy_column] % 2 == rows["fold"]).all()
        assert 0.45 < (rows[copy_column] == rows["x0"]).mean() < 0.55
