from contextlib import ExitStack
from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd
import pytest
from pyspark.ml.classification import LogisticRegression
from pyspark.ml.evaluation import (
    BinaryClassificationEvaluator,
    MulticlassClassificationEvaluator,
    RegressionEvaluator,
)
from pyspark.ml.regression import LinearRegression

from sparkfs import BackwardSelector, ExhaustiveSelector, FilterSelector, ForwardSelector
from sparkfs.engine.folds import FoldPlan
from sparkfs.engine.training.estimators import Learner
from sparkfs.selectors.candidates import Candidates
from sparkfs.selectors.exact_scoring import collect_exact_scorer
from sparkfs.selectors.wrapping.mllib_scoring import MllibScorer, open_request_trainer
from sparkfs.selectors.wrapping.subset_scoring import ScoringRequest
from tests.linear_tables import (
    FEATURES,
    force_distributed_fit,
    load_published_result,
    make_mixed_table,
    to_spark_frame,
)

TABLE = make_mixed_table()
MIXED_SUBSET = np.array([[0, 1, 4]])  # strong, gappy and colour


@pytest.fixture(scope="module")
def frame(spark):
    return to_spark_frame(spark, TABLE.eval("fold = fold % 2"))


def create_request(frame, label, estimator=None, evaluator=None, scoring="cv", weight="w", inputs=FEATURES):
    data = FilterSelector(labelCol=label, inputCols=inputs, weightCol=weight).open_dataset(frame)
    plan = FoldPlan(fold=data.schema.resolve_column("fold", "fold"))
    return ScoringRequest(Candidates(data), estimator, evaluator, scoring, plan)


@pytest.fixture(scope="module")
def get_trainer(frame):
    """Yield a function from a label to its trainer, which encodes and caches the rows once."""
    with ExitStack() as stack:
        yield cache(
            lambda label: stack.enter_context(open_request_trainer(create_request(frame, label), None, True))
        )


def assert_parity(request, trainer, rtol):
    if request.scoring == "cv":
        learner = Learner(request.estimator, request.evaluator, request.candidates.labeled_data.target, 0)
        trainer = replace(trainer, learner=learner)
    exact, mllib = collect_exact_scorer(request), MllibScorer(request, trainer)
    assert exact.metric == mllib.metric
    for subset in (MIXED_SUBSET[:, :0], MIXED_SUBSET):
        np.testing.assert_allclose(exact.score(subset), mllib.score(subset), rtol=rtol)


@pytest.mark.parametrize(
    ("settings", "metric", "rtol"),
    [
        ({"regParam": 0.7}, "r2", 1e-9),
        ({"regParam": 0.7, "standardization": False}, "mse", 1e-9),
        ({"regParam": 0.7, "solver": "l-bfgs", "tol": 1e-12}, "rmse", 1e-7),
    ],
)
def test_linear_scores_match_mllib(frame, get_trainer, settings, metric, rtol):
    request = create_request(
        frame, "amount", LinearRegression(**settings), RegressionEvaluator(metricName=metric)
    )
    assert_parity(request, get_trainer("amount"), rtol)


@pytest.mark.parametrize(
    ("settings", "create_evaluator", "rtol"),
    [
        pytest.param({}, lambda: None, 1e-5, marks=pytest.mark.core),
        ({"regParam": 0.1, "tol": 1e-10}, lambda: None, 2e-6),
        ({"regParam": 0.1, "standardization": False}, lambda: BinaryClassificationEvaluator(numBins=0), 1e-3),
    ],
)
@pytest.mark.slow
def test_logistic_scores_from_passes_match_mllib(frame, get_trainer, settings, create_evaluator, rtol):
    request = create_request(frame, "event", LogisticRegression(**settings), create_evaluator())
    with force_distributed_fit():
        assert_parity(request, get_trainer("event"), rtol)


def test_logistic_predictions_and_criteria_match_mllib(frame, get_trainer):
    estimator = LogisticRegression(threshold=0.6, regParam=0.01)
    request = create_request(frame, "event", estimator, MulticlassClassificationEvaluator())
    assert_parity(request, get_trainer("event"), 1e-9)
    request = create_request(frame, "event", scoring="bic")
    with open_request_trainer(request, None, False) as trainer:
        assert_parity(request, trainer, 1e-6)


@pytest.mark.slow
def test_a_linear_search_matches_mllib_in_one_pass(frame):
    selector = ForwardSelector(labelCol="amount", inputCols=["gappy", "colour", "noise"], k=2, foldCol="fold")
    exact, mllib = selector.fit(frame), selector.setSolver("mllib").fit(frame)
    assert exact.selectedFeatures == mllib.selectedFeatures == ["gappy", "colour"]
    pd.testing.assert_frame_equal(exact.subsets(), mllib.subsets(), rtol=1e-5)
    assert exact.selection.facts["passes"] == 1


def test_unsupported_settings_have_no_exact_scorer(frame):
    linear, logistic = create_request(frame, "amount"), create_request(frame, "event")
    for request, estimator, evaluator in [
        (linear, LinearRegression(regParam=0.1, elasticNetParam=0.5), None),
        (linear, LinearRegression(loss="huber"), None),
        (linear, LinearRegression(fitIntercept=False), None),
        (linear, None, RegressionEvaluator(metricName="mae")),
        (logistic, LogisticRegression(maxIter=3), None),
        (logistic, LogisticRegression(family="multinomial"), None),
        (logistic, LogisticRegression(thresholds=[0.2, 0.8]), None),
        (create_request(frame, "colour", inputs=["strong"]), None, None),
    ]:
        assert collect_exact_scorer(ScoringRequest(request.candidates, estimator, evaluator)) is None
        assert request.candidates.pass_count == 0


@pytest.mark.parametrize("label", ["amount", "event"])
def test_separable_and_collinear_columns_finish_with_finite_scores(spark, label):
    table = TABLE[["strong", "noise", label, "fold"]]
    table = table.assign(copy=table.strong, leak=table.noise.mask(TABLE.event == 1), same=table[label])
    model = BackwardSelector(labelCol=label, k=1, foldCol="fold", task="auto").fit(
        to_spark_frame(spark, table)
    )
    assert model.selectedFeatures in (["same"], ["leak"])
    assert np.isfinite(model.subsets()["score"]).all()


@pytest.fixture(scope="module")
def hitters(spark, shared_data):
    table = pd.read_csv(shared_data / "hitters.csv", index_col=0)
    published_names = {"Division": "DivisionW", "League": "LeagueN", "NewLeague": "NewLeagueN"}
    return to_spark_frame(spark, table.rename(columns=published_names))


def test_hitters_forward_and_backward(hitters, shared_data):
    forward = ForwardSelector(labelCol="Salary", scoring="rss", k=19).fit(hitters)
    assert forward.selectedFeatures == load_published_result(shared_data, "hitters_forward")["entry_order"]
    backward = BackwardSelector(labelCol="Salary", scoring="rss", k=1).fit(hitters)
    removed = list(backward.steps().query("action == 'remove'")["feature"])
    order = load_published_result(shared_data, "hitters_backward")["removal_order_last_is_survivor"]
    assert removed + backward.selectedFeatures == order


def test_hitters_best_subsets_and_size_selected_by_bic(hitters, shared_data):
    expected = load_published_result(shared_data, "hitters_best_subset")
    model = ExhaustiveSelector(labelCol="Salary", scoring="bic").fit(hitters)
    subsets_by_size = model.table("curve").set_index("size")["features"]
    for size, features in expected["subset_by_size"].items():
        assert set(subsets_by_size[int(size)]) == set(features)
    expected_features = set(expected["subset_by_size"][str(expected["size_chosen_by"]["bic"])])
    assert set(model.selectedFeatures) == expected_features
    assert (
        set(ForwardSelector(labelCol="Salary", scoring="bic").fit(hitters).selectedFeatures)
        == expected_features
    )
