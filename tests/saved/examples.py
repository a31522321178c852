"""One saved example of every stage, model and kind of profile, and a JSON description of its output.

To pin a release, run this file with that release's sparkfs on the oldest supported Spark, whose MLlib files
every later Spark reads: `python tests/saved/examples.py tests/saved/format_N`.
"""

import json
import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from pyspark.ml import Pipeline, PipelineModel
from pyspark.ml.classification import DecisionTreeClassifier, LogisticRegression
from pyspark.ml.evaluation import BinaryClassificationEvaluator
from pyspark.ml.feature import HashingTF, VectorAssembler
from pyspark.ml.linalg import Vector
from pyspark.ml.param import Params
from pyspark.sql import SparkSession

import sparkfs

ROW_COUNT = 400
OUTPUT_ROW_COUNT = 24
CANDIDATES = ["age", "income", "plan", "code", "joined", "pair"]


def make_customers(spark):
    """The same rows on every Spark version: each pseudorandom value is a hash of the row's id."""
    age, income, noise, other = (f"(pmod(xxhash64(id, {seed}), 1000) / 1000)" for seed in range(4))
    logit = f"3 * {age} + 2 * {income} + int(id % 3 = 1)"
    frame = spark.range(0, ROW_COUNT, 1, 1).selectExpr(
        "id",
        f"IF(id % 11 = 0, NULL, 20 + 50 * {age}) AS age",
        f"IF(id % 13 = 0, -999D, 1 + 9 * {income}) AS income",
        "IF(id % 17 = 0, NULL, array('basic', 'pro', 'its free')[int(id % 3)]) AS plan",
        "int(id % 4) AS code",
        "date_add(date'2024-01-01', int(id % 90)) AS joined",
        f"{other} AS first",
        f"{income} + {other} AS second",
        "array(string(id % 7), string(id % 2)) AS tokens",
        "concat('2024-0', 1 + id div 3 % 3) AS month",
        "1 + id % 4 / 2 AS weight",
        f"IF({logit} + 2 * {noise} > 3.8, 'yes', 'no') AS churned",
        f"ln(0.01 + {other}) * (1 + {age}) + {noise} / 5 + 2 * int(id % 3 = id div 3 % 3) AS amount",
        "transform(sequence(0, 31), sample -> sin(sample * (1 + id % 3)) + sample % 2) AS signal",
    )
    frame = VectorAssembler(inputCols=["first", "second"], outputCol="pair").transform(frame)
    return HashingTF(inputCol="tokens", outputCol="words", numFeatures=16).transform(frame).drop("tokens")


def make_images(spark):
    import cv2

    images = []
    for index in range(4):
        canvas = np.zeros((96, 96), np.uint8)
        canvas[20:32, 20 : 32 + index] = canvas[60 : 68 + 2 * index, 50:60] = 255
        images.append((index, bytearray(cv2.imencode(".png", canvas)[1].tobytes())))
    return spark.createDataFrame(images, "id int, content binary")


def make_input(spark, name):
    return make_images(spark) if name.startswith("Sift") else make_customers(spark)


def make_stages():
    common = {"labelCol": "churned", "inputCols": CANDIDATES, "categoricalCols": ["code"]}
    selector = common | {"outputCol": "features"}
    special = {"specialValues": {"income": [-999]}}
    tree = DecisionTreeClassifier(maxDepth=2, seed=1)
    stages = [
        sparkfs.FilterSelector(**selector, **special, k=5, bins={"age": [30, 50]}, weightCol="weight"),
        sparkfs.CorrelationSelector(**selector, threshold=0.6),
        sparkfs.SignificanceSelector(**selector, alpha=0.01),
        sparkfs.InformationSelector(**selector, **special, criterion="mrmr", k=3),
        sparkfs.ForwardSelector(**selector, k=3, forcedCols=["plan"]),
        sparkfs.BackwardSelector(**selector, k=4, evaluator=BinaryClassificationEvaluator()),
        sparkfs.RandomSelector(**selector, k=2, numTrials=3, estimator=LogisticRegression(regParam=0.1)),
        sparkfs.ExhaustiveSelector(**selector, k=2, scoring="bic"),
        sparkfs.LassoSelector(**selector | {"labelCol": "amount"}, k=2),
        sparkfs.ImportanceSelector(**selector, k=2, estimator=tree),
        sparkfs.AutoSelector(**selector, seed=3),
        sparkfs.Discretizer(
            **common | {"inputCols": [*CANDIDATES[:-1], "pair[1]"]}, **special, bins="monotone", output="woe"
        ),
        sparkfs.TransformSearch(labelCol="amount", inputCols=["age", "first"]),
        sparkfs.FeatureConstructor(labelCol="amount", inputCols=["age", "first", "plan", "month"], k=2),
        sparkfs.FourierFeatures(inputCol="signal", sampleRate=32, numPeaks=1, maxFrequency=8),
        sparkfs.BandPower(inputCols=["signal"], sampleRate=32, bands={"low": [1, 6], "high": [6, 12]}),
        sparkfs.SiftFeatures(numWords=2, seed=1),
    ]
    return {type(stage).__name__: stage for stage in stages}


def make_examples(spark):
    customers, stages = make_customers(spark), make_stages()
    examples = dict(stages)
    for name, stage in stages.items():
        if hasattr(stage, "fit"):
            examples[f"{name}-model"] = stage.fit(make_input(spark, name))
    pipeline = Pipeline(stages=[stages["FourierFeatures"], stages["ForwardSelector"]])
    examples["pipeline-model"] = pipeline.fit(customers)
    examples["predictor"] = examples["ForwardSelector-model"].pipeline
    settings = {"features": [*CANDIDATES, "words"], "special": {"income": [-999]}}
    examples["weighted-profile"] = sparkfs.profile(customers, "amount", weight="weight", **settings)
    examples["grouped-profile"] = sparkfs.profile(customers, "churned", by="month", **settings)
    examples["sparse-profile"] = sparkfs.profile(
        customers, "churned", features=["words"], weight="weight", by="month"
    )
    return examples


def to_json_value(value):
    if isinstance(value, pd.DataFrame):
        columns = {str(name): column.tolist() for name, column in value.items()}
        return to_json_value({"index": list(map(str, value.index)), "columns": columns})
    if isinstance(value, Params):
        return {"class": type(value).__name__, "params": describe_params(value)}
    if isinstance(value, Vector):
        return value.toArray().tolist()
    if isinstance(value, dict):
        return {key: to_json_value(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(to_json_value, value))
    if pd.isna(value):
        return None
    return value if isinstance(value, bool | int | float | str) else str(value)


def describe_params(stage):
    return {
        param.name: to_json_value(stage.getOrDefault(param)) for param in stage.params if stage.isSet(param)
    }


def describe_transform(transformer, frame):
    """The output's columns in order, and the values and slot names of those that the transform changed."""
    output = transformer.transform(frame.where(f"id < {OUTPUT_ROW_COUNT}"))
    changed = [field for field in output.schema if field not in frame.schema.fields]
    rows = output.orderBy("id").collect()
    attributes = {field.name: field.metadata.get("ml_attr", {}).get("attrs") for field in changed}
    values = {field.name: [row[field.name] for row in rows] for field in changed}
    return {"columns": output.columns, "attributes": attributes, "values": values}


def describe_profile(profile):
    description = {"rows": profile.rows, "groups": profile.groups, "scores": profile.scores()}
    description["tables"] = {name: profile.table(name) for name in profile.scores().index}
    if profile.groups:
        description["group_scores"] = profile.group_scores()[["count", "mutual_info", "iv", "psi"]]
    return description


def describe_stage(stage, frame):
    description = {"params": describe_params(stage)}
    if hasattr(stage, "transform"):
        description["transform"] = describe_transform(stage, frame)
    if hasattr(stage, "summary"):
        description["summary"] = stage.summary()
    if isinstance(stage, sparkfs.SelectorModel):
        description["selected"] = stage.selectedFeatures
        description["steps"] = stage.steps()
        description["warnings"] = stage.warnings
        description["tables"] = {name: stage.table(name) for name in stage.selection.tables}
        if stage.selection.predictor is not None:
            description["predictions"] = describe_transform(stage.pipeline, frame)
    if isinstance(stage, sparkfs.DiscretizerModel):
        description["tables"] = {name: stage.table(name) for name in ("age", "income", "plan")}
    if isinstance(stage, PipelineModel):
        description["stages"] = [
            describe_stage(part, frame) for part in stage.stages if hasattr(part, "selection")
        ]
    return description


def describe_example(spark, name, example):
    if isinstance(example, sparkfs.Profile):
        return to_json_value(describe_profile(example))
    return to_json_value(describe_stage(example, make_input(spark, name)))


def write_archive(spark, archive_name):
    with tempfile.TemporaryDirectory() as directory:
        expected = {}
        for name, example in make_examples(spark).items():
            example.save(f"{directory}/{name}")
            expected[name] = {
                "class": type(example).__name__,
                "output": describe_example(spark, name, example),
            }
        Path(directory, "expected.json").write_text(json.dumps(expected))
        shutil.make_archive(archive_name, "zip", directory)


if __name__ == "__main__":
    write_archive(SparkSession.builder.master("local[2]").getOrCreate(), sys.argv[1])
