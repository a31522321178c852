"""Inspect, validate and run the user's MLlib estimator and evaluator."""

from __future__ import annotations

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from pyspark.ml import Estimator, Model, Pipeline
from pyspark.ml.classification import DecisionTreeClassifier, LogisticRegression, NaiveBayes
from pyspark.ml.evaluation import (
    BinaryClassificationEvaluator,
    Evaluator,
    MulticlassClassificationEvaluator,
    RegressionEvaluator,
)
from pyspark.ml.functions import array_to_vector
from pyspark.ml.param import Params
from pyspark.ml.regression import LinearRegression
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from sparkfs.aggregates.target import Target
from sparkfs.engine.training.table import FEATURES, LABEL, WEIGHT, get_model_classes
from sparkfs.errors import SparkfsError
from sparkfs.spark.errors import extract_cause, is_spark_error

_UNSUPPORTED_INPUT_PARAMS = ("offsetCol", "censorCol", "validationIndicatorCol")
_MAX_LISTED_CLASSES = 12
_DEFAULT_OUTPUT_COLUMNS = {
    "predictionCol": "prediction",
    "probabilityCol": "probability",
    "rawPredictionCol": "rawPrediction",
}


def get_param_value(stage: Params | None, name: str, default: Any = None) -> Any:
    """Return a Param's value, else its MLlib default, else `default`."""
    if stage is None or not stage.hasParam(name) or not stage.isDefined(name):
        return default
    return stage.getOrDefault(name)


def get_explicit_param(stage: Params, name: str) -> Any:
    """Return a Param's value if the user set it, else None."""
    return stage.getOrDefault(name) if stage.hasParam(name) and stage.isSet(name) else None


def get_last_stage(estimator: Any) -> Any:
    """Return the last stage of a possibly nested pipeline or pipeline model, or `estimator` itself."""
    stages = estimator.getStages() if isinstance(estimator, Pipeline) else getattr(estimator, "stages", None)
    return get_last_stage(stages[-1]) if stages else estimator


def resolve_metric_label(evaluator: Evaluator | None, target: Target) -> int:
    """Return the model's class index for `metricLabel`: a class value, or a class index for string labels."""
    if not get_param_value(evaluator, "metricName", "").endswith("ByLabel"):
        return 0
    metric_label = get_param_value(evaluator, "metricLabel")
    classes = get_model_classes(target)
    valid_labels = [index if isinstance(value, str) else value for index, value in enumerate(classes)]
    if metric_label not in valid_labels:
        listed = ", ".join(f"{label:g}" for label in sorted(valid_labels)[:_MAX_LISTED_CLASSES])
        if len(valid_labels) > _MAX_LISTED_CLASSES:
            listed += ", ..."
        raise SparkfsError(f"The evaluator's metricLabel is {metric_label:g}. Set it to a class: {listed}.")
    return valid_labels.index(metric_label)


def infer_task_from_stages(estimator: Estimator | None, evaluator: Evaluator | None) -> str:
    """Return "classification" or "regression" from the estimator, else from the evaluator, else "auto"."""
    if estimator is not None:
        last_stage = get_last_stage(estimator)
        is_classifier = last_stage.hasParam("rawPredictionCol") or last_stage.hasParam("probabilityCol")
        return "classification" if is_classifier else "regression"
    if isinstance(evaluator, BinaryClassificationEvaluator | MulticlassClassificationEvaluator):
        return "classification"
    return "regression" if isinstance(evaluator, RegressionEvaluator) else "auto"


def is_linear(estimator: Estimator | None) -> bool:
    """Return whether `estimator` is a linear or logistic regression, as the default is."""
    return estimator is None or type(estimator) in (LinearRegression, LogisticRegression)


def validate_stages(
    estimator: Estimator | None, evaluator: Evaluator | None, weight_column: str | None
) -> None:
    """Raise `SparkfsError` for unsupported stages or Params. This needs no data."""
    if estimator is not None and not get_last_stage(estimator).hasParam("labelCol"):
        raise SparkfsError(
            "The estimator must be a classifier or regressor, "
            f"not {type(get_last_stage(estimator)).__name__}."
        )
    last_stages = [get_last_stage(stage) for stage in (estimator, evaluator) if stage is not None]
    for stage in last_stages:
        name = type(stage).__name__
        stage_weight_column = get_explicit_param(stage, "weightCol")
        if stage_weight_column and stage_weight_column != weight_column:
            raise SparkfsError(
                f"{name} has weightCol={stage_weight_column!r}. Set that weightCol on the selector."
            )
        if weight_column and not stage.hasParam("weightCol"):
            raise SparkfsError(
                f"{name} does not support weights, but weightCol={weight_column!r}. "
                "Unset weightCol, or choose a stage that supports it."
            )
        for param in _UNSUPPORTED_INPUT_PARAMS:
            column = get_explicit_param(stage, param)
            if column:
                raise SparkfsError(
                    f"{name} has {param}={column!r}, but models receive only the features. Unset {param}."
                )


def validate_stages_for_target(
    estimator: Estimator | None, evaluator: Evaluator | None, target: Target
) -> None:
    """Raise `SparkfsError` if the stages do not support the target's task or number of classes."""
    assert target.label is not None
    label = target.label.name
    class_count = len(target.classes)
    if class_count == 1:
        raise SparkfsError(f"The label {label!r} has only one class, so no model can be trained on it.")
    if estimator is not None and infer_task_from_stages(estimator, None) != target.task:
        raise SparkfsError(
            f"{type(get_last_stage(estimator)).__name__} does not support task={target.task!r}. "
            "Change the estimator or the task."
        )
    if (isinstance(evaluator, BinaryClassificationEvaluator) and class_count != 2) or (
        isinstance(evaluator, MulticlassClassificationEvaluator) and class_count == 0
    ):
        description = f"has {class_count} classes" if class_count else "is continuous"
        raise SparkfsError(
            f"{type(evaluator).__name__} does not support the label {label!r}, which {description}. "
            "Use another evaluator."
        )


class Learner:
    """A thread-safe estimator and evaluator that read the columns `FEATURES`, `LABEL` and `WEIGHT`."""

    def __init__(
        self,
        estimator: Estimator | None,
        evaluator: Evaluator | None,
        target: Target,
        seed: int,
        weight_scale: float = 1.0,
    ) -> None:
        if estimator is None:
            estimator = LinearRegression() if target.continuous else LogisticRegression()
        last_stage = get_last_stage(estimator)
        input_params = {"labelCol": LABEL}
        if target.weight:
            input_params["weightCol"] = WEIGHT

        estimator_params: dict[str, Any] = dict(input_params)
        if get_explicit_param(last_stage, "seed") is None:
            estimator_params["seed"] = seed  # PySpark's default differs between Python processes
        if last_stage is estimator:
            estimator_params["featuresCol"] = FEATURES
        self.estimator = _copy_with_params(estimator, estimator_params)
        self.output_columns = {
            param: get_param_value(last_stage, param, name) for param, name in _DEFAULT_OUTPUT_COLUMNS.items()
        }

        evaluator = evaluator or _create_default_evaluator(last_stage, target)
        evaluator_params = input_params | self.output_columns
        evaluator_params["metricLabel"] = float(resolve_metric_label(evaluator, target))
        probability_column = self.output_columns["probabilityCol"]
        requests_probability = (
            last_stage.hasParam("probabilityCol")
            and get_explicit_param(evaluator, "rawPredictionCol") == probability_column
        )
        # The raw prediction of a single tree or of naive Bayes does not rank rows as its probability does.
        if requests_probability or isinstance(last_stage, DecisionTreeClassifier | NaiveBayes):
            evaluator_params["rawPredictionCol"] = probability_column
        self.evaluator = _copy_with_params(evaluator, evaluator_params)

        self._weight_scale = weight_scale if self.metric_name == "r2" else 1.0
        self._is_regression = target.continuous
        self._thresholds = _get_class_thresholds(last_stage)
        self._has_intercept = get_explicit_param(last_stage, "fitIntercept") is not False
        self._thread_local = threading.local()
        self._jvm_params_lock = threading.Lock()

    @property
    def metric_name(self) -> str:
        return get_param_value(self.evaluator, "metricName", type(self.evaluator).__name__)

    def fit(self, frame: DataFrame, slot_count: int, features_column: str = FEATURES) -> Model:
        estimator = self._get_thread_copy("estimator")
        if features_column != FEATURES:
            estimator = _copy_with_params(estimator, {"featuresCol": features_column})
        layers = get_explicit_param(estimator, "layers")
        if layers:  # a multilayer perceptron's first layer must match its input
            estimator = _copy_with_params(estimator, {"layers": [slot_count, *layers[1:]]})
        with _translate_mllib_errors(f"{type(get_last_stage(estimator)).__name__} could not be trained"):
            return estimator.fit(frame)

    def score_model(self, model: Model, frame: DataFrame) -> float:
        with self._jvm_params_lock:  # several threads may score the same model
            predictions = model.transform(frame)
        return self._evaluate_predictions(predictions)

    def score_prior(self, prior: np.ndarray, frame: DataFrame) -> float:
        """Score the null model, which predicts `prior`: the label's mean or the class proportions."""
        if not self._has_intercept:
            prior = np.zeros(1) if self._is_regression else np.full(len(prior), 1 / len(prior))
        scaled_prior = prior / np.maximum(self._thresholds, 1e-300)
        prediction = F.lit(float(prior[0] if self._is_regression else scaled_prior.argmax()))
        probabilities = array_to_vector(F.array(*map(F.lit, prior.tolist())))
        columns = {
            name: prediction if param == "predictionCol" else probabilities
            for param, name in self.output_columns.items()
            if name
        }
        return self._evaluate_predictions(frame.withColumns(columns))

    def _evaluate_predictions(self, predictions: DataFrame) -> float:
        if self._weight_scale != 1:
            predictions = predictions.withColumn(WEIGHT, F.col(WEIGHT) * self._weight_scale)
        with _translate_mllib_errors(f"{type(self.evaluator).__name__} could not score the model"):
            return float(self._get_thread_copy("evaluator").evaluate(predictions))

    def _get_thread_copy(self, attribute: str) -> Any:
        """Return this thread's copy of a stage, since each use writes its Params to its JVM object."""
        if not hasattr(self._thread_local, attribute):
            with self._jvm_params_lock:
                setattr(self._thread_local, attribute, getattr(self, attribute).copy())
        return getattr(self._thread_local, attribute)


def create_log_loss_evaluator() -> Evaluator:
    # PySpark's type stubs omit "logLoss".
    return MulticlassClassificationEvaluator(metricName="logLoss")  # type: ignore[arg-type]


def _create_default_evaluator(estimator: Estimator, target: Target) -> Evaluator:
    if target.continuous:
        return RegressionEvaluator(metricName="rmse")
    if estimator.hasParam("probabilityCol"):
        return create_log_loss_evaluator()
    return BinaryClassificationEvaluator(numBins=0) if target.binary else MulticlassClassificationEvaluator()


def _get_class_thresholds(estimator: Estimator) -> list[float]:
    """Return the values by which MLlib divides the class probabilities before it takes the argmax."""
    if isinstance(estimator, LogisticRegression):
        threshold = get_explicit_param(estimator, "threshold")
        if threshold is not None:
            return [1 - threshold, threshold]
    return get_explicit_param(estimator, "thresholds") or [1.0]


def _copy_with_params(stage: Any, values: dict[str, Any]) -> Any:
    """Copy `stage`, and set those of the Params in `values` that its last stage has."""
    last_stage = get_last_stage(stage)
    return stage.copy(
        {last_stage.getParam(name): value for name, value in values.items() if last_stage.hasParam(name)}
    )


@contextmanager
def _translate_mllib_errors(message_prefix: str) -> Iterator[None]:
    """Convert an MLlib stack trace to a one-line `SparkfsError`."""
    try:
        yield
    except Exception as error:
        if not is_spark_error(error):
            raise
        raise SparkfsError(
            f"{message_prefix}: {extract_cause(error)}. Check its settings against the data."
        ) from error
