"""A split of a data set, the fixed model that scores a selection on it, and the peers' selections."""

import warnings
from functools import cached_property

import numpy as np
import pandas as pd
from sklearn import ensemble, feature_selection, linear_model, metrics
from sklearn.model_selection import train_test_split


class Trial:
    """70% of the rows select and train, and the others score. `x` holds the features as numbers."""

    def __init__(self, data_set, seed):
        self.k, self.regression, self._model = data_set.k, data_set.regression, data_set.model
        self.seed = seed
        table = data_set.make(seed).reset_index(drop=True)
        self.train, test = train_test_split(
            table, test_size=0.3, random_state=seed, stratify=None if self.regression else table.y
        )
        y = table.y if self.regression else table.y.astype("category").cat.codes
        x = table.drop(columns="y")
        self.y, self._test_y = y[self.train.index], y[test.index]
        # Levels are numbered in the order of their mean label, which suits trees and linear peers alike.
        for name in x.columns[[not pd.api.types.is_numeric_dtype(kind) for kind in x.dtypes]]:
            x[name] = x[name].map(self.y.groupby(self.train[name]).mean().rank(method="first"))
        self.x, self._test_x = x.loc[self.train.index], x.loc[test.index]
        self._scores = {}

    def _fitted(self, names):
        kind = {"boosting": "HistGradientBoosting", "forest": "RandomForest"}[self._model]
        model = getattr(ensemble, kind + ("Regressor" if self.regression else "Classifier"))
        names = sorted(names)
        return model(random_state=0).fit(self.x[names], self.y), self._test_x[names]

    def score(self, names):
        """Held-out R², or AUC: with many classes, the mean of each against the rest."""
        names = frozenset(names)
        if names not in self._scores:
            self._scores[names] = self._score(names)
        return self._scores[names]

    def _score(self, names):
        if not len(names):
            return 0.0 if self.regression else 0.5
        model, x = self._fitted(names)
        if self.regression:
            return metrics.r2_score(self._test_y, model.predict(x))
        chances = model.predict_proba(x)
        return metrics.roc_auc_score(
            self._test_y, chances[:, 1] if chances.shape[1] == 2 else chances, multi_class="ovr"
        )

    def accuracy(self, names):
        model, x = self._fitted(names)
        return model.score(x, self._test_y)

    @cached_property
    def filled(self):
        """For the peers, which take no missing values: those lie below all others."""
        x = self.x.fillna(self.x.min() - self.x.std()) if self.x.isna().any(axis=None) else self.x
        return x.loc[:, x.std() > 0].astype(float)

    def top(self, scores):
        return list(self.filled.columns[np.argsort(-np.nan_to_num(scores), kind="stable")[: self.k]])


def _rank_by_mllib(trial, spark, x, feature_type, y, label_type):
    from pyspark.ml.feature import UnivariateFeatureSelector
    from pyspark.ml.functions import array_to_vector

    rows = pd.DataFrame(
        {"label": np.asarray(y, float), "values": [row.tolist() for row in x.to_numpy(float)]}
    )
    frame = spark.createDataFrame(rows).select("label", array_to_vector("values").alias("features"))
    selector = UnivariateFeatureSelector(outputCol="kept").setSelectionThreshold(trial.k)
    model = selector.setFeatureType(feature_type).setLabelType(label_type).fit(frame.coalesce(1))
    return list(x.columns[model.selectedFeatures])


def rank_by_mllib_f(trial, spark):
    label_type = "continuous" if trial.regression else "categorical"
    return _rank_by_mllib(trial, spark, trial.filled, "continuous", trial.y, label_type)


def rank_by_mllib_chi2(trial, spark):
    def deciles(values):
        return (values.rank(method="max", pct=True) * 10 - 1e-9) // 1

    x = trial.filled
    x = x.where(np.broadcast_to(x.nunique() <= 10, x.shape), deciles(x))
    y = deciles(trial.y) if trial.regression else trial.y
    return _rank_by_mllib(trial, spark, x, "categorical", y, "categorical")


def mrmr_selection(trial, spark):
    """With its default F statistic and correlation, but worked out for all the columns at once."""
    import mrmr

    test = feature_selection.f_regression if trial.regression else feature_selection.f_classif
    select = mrmr.mrmr_regression if trial.regression else mrmr.mrmr_classif
    x = trial.filled
    standard = (x - x.mean()) / x.std(ddof=0)

    def redundancy(target_column, features, X):
        return standard[features].T @ standard[target_column] / len(X)

    def relevance(X, y):
        return pd.Series(test(X, y)[0], X.columns)

    return select(x, trial.y, trial.k, relevance, redundancy, show_progress=False)


def rank_by_mutual_information(trial, spark):
    x = trial.filled
    if trial.regression:
        return trial.top(feature_selection.mutual_info_regression(x, trial.y, random_state=0))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # that whole numbers are held as floats
        discrete = (x.nunique() <= 20).to_numpy()
        found = feature_selection.mutual_info_classif(x, trial.y, discrete_features=discrete, random_state=0)
    return trial.top(found)


def rank_by_l1(trial, spark):
    """The largest coefficients, at the strongest penalty that leaves k."""
    x = trial.filled
    x = ((x - x.mean()) / x.std()).to_numpy()
    for penalty in np.geomspace(0.4, 1e-4, 30):
        if trial.regression:
            model = linear_model.Lasso(penalty * trial.y.std(), max_iter=5000)
            sizes = np.abs(model.fit(x, trial.y).coef_)
        else:
            from sklearn.multiclass import OneVsRestClassifier

            model = linear_model.LogisticRegression(
                C=1 / (penalty * len(x)), l1_ratio=1, solver="liblinear", random_state=0
            )
            fits = OneVsRestClassifier(model).fit(x, trial.y).estimators_
            sizes = np.abs([fit.coef_[0] for fit in fits]).sum(axis=0)
        if np.count_nonzero(sizes) >= trial.k:
            break
    return trial.top(sizes)


def rank_by_forest(trial, spark):
    if trial.regression:
        model = ensemble.RandomForestRegressor(max_features=1 / 3, min_samples_leaf=5, random_state=0)
    else:
        model = ensemble.RandomForestClassifier(random_state=0)
    model.set_params(max_samples=min(len(trial.y), 5000))
    return trial.top(model.fit(trial.filled, trial.y).feature_importances_)


PEERS = {
    "MLlib F": rank_by_mllib_f,
    "MLlib χ²": rank_by_mllib_chi2,
    "mRMR": mrmr_selection,
    "MI": rank_by_mutual_information,
    "L1": rank_by_l1,
    "forest": rank_by_forest,
}
