"""How well InformationSelector's picks predict under each binning, on real continuous data.

python -m benchmarks.binning PUBLIC_DATA_FOLDER

The tables are small, so this runs the selector's own bin cutters and greedy loop in memory, without Spark.
"""

import sys
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.stats import rankdata
from sklearn import datasets
from sklearn.ensemble import ExtraTreesClassifier, ExtraTreesRegressor
from sklearn.metrics import r2_score, roc_auc_score
from sklearn.model_selection import train_test_split

from sparkfs.profiling.binning import DEFAULT_BINS
from sparkfs.search.information import CRITERIA, PairInformation, iter_greedy_steps
from sparkfs.selectors.information import choose_bin_count
from sparkfs.stats.binning.quantiles import find_quantile_bin_starts
from sparkfs.stats.binning.supervised import find_mdlp_bin_starts
from sparkfs.stats.information import compute_entropy
from sparkfs.stats.tables import ContingencyTables

RULES = (2, 3, 5, 10, 20, "mdlp", "default")
SPLITS = 8


def load_tables(directory):
    """Name, features, label, whether it is a regression, training rows and k."""

    def read(name, label):
        table = pd.read_csv(directory / name).dropna(subset=label)
        return table.drop(columns=label).select_dtypes("number").to_numpy(float), table[label].to_numpy()

    digits, eyes = datasets.load_digits(return_X_y=True), read("eeg_eye_state.csv.gz", "eyeDetection")
    yield "leukemia", *read("leukemia_expression.csv.gz", "label"), False, 48, 5
    yield "wine", *datasets.load_wine(return_X_y=True), False, 100, 3
    yield "hitters", *read("hitters.csv", "Salary"), True, 170, 4
    yield "diabetes", *read("diabetes.csv", "y"), True, 300, 4
    yield "breast cancer", *datasets.load_breast_cancer(return_X_y=True), False, 350, 4
    yield from (("digits", *digits, False, rows, 8) for rows in (200, 1200))
    yield from (("eye state", *eyes, False, rows, 5) for rows in (300, 2000, 10_000))


def bin_values(values, rule, classes):
    distinct, cell = np.unique(values, return_inverse=True)
    width = classes.max() + 1
    counts = np.bincount(cell * width + classes, minlength=len(distinct) * width).reshape(-1, width)
    cuttable = np.ones(len(distinct), bool)
    if rule == "default":
        rule = DEFAULT_BINS if len(distinct) <= DEFAULT_BINS else choose_bin_count(len(values), width)
    if rule == "mdlp":
        return np.cumsum(find_mdlp_bin_starts(counts.astype(float), None, cuttable))[cell] - 1
    return np.cumsum(find_quantile_bin_starts(ContingencyTables.stack([counts]), rule, cuttable))[cell] - 1


class InMemoryPairCounter:
    def __init__(self, codes, classes):
        self.codes, self.classes = codes, classes
        self.own, self.label = self.compute_entropies(0 * classes), compute_entropy(np.bincount(classes))
        self.relevance = self.own + self.label - self.compute_entropies(classes)

    def compute_entropies(self, other):
        """Of each feature together with another column of codes."""
        joint = self.codes * (other.max() + 1) + other
        cells = joint.max() + 1
        index = joint + cells * np.arange(len(joint))[:, None]
        return compute_entropy(np.bincount(index.ravel(), minlength=cells * len(joint)).reshape(-1, cells))

    def measure_pairs(self, likely, remaining_count):
        pick = int(likely[0])
        pair = self.compute_entropies(self.codes[pick])
        triple = self.compute_entropies(self.codes[pick] * (self.classes.max() + 1) + self.classes)
        return {pick: PairInformation(self.own + self.own[pick] - pair, pair + self.label - triple, triple)}


def compute_held_out_scores(x, y, regression, rows, k, seed):
    """AUC or R squared of extra trees on the picks, by criterion and rule."""
    x = rankdata(x, axis=0)  # extra trees split uniformly within a range, which one spike would spoil
    sizes = {"train_size": rows, "test_size": min(len(y) - rows, 2000)}
    x, x_test, y, y_test = train_test_split(
        x, y, random_state=seed, stratify=None if regression else y, **sizes
    )
    classes = np.unique(y, return_inverse=True)[1]
    classes = bin_values(y, DEFAULT_BINS, 0 * classes) if regression else classes

    @cache
    def score(picks):
        kind = ExtraTreesRegressor if regression else ExtraTreesClassifier
        model = kind(30, min_samples_leaf=3, random_state=0).fit(x[:, picks], y)
        if regression:
            return r2_score(y_test, model.predict(x_test[:, picks]))
        shares = model.predict_proba(x_test[:, picks])
        return roc_auc_score(y_test, shares[:, 1] if shares.shape[1] == 2 else shares, multi_class="ovr")

    for rule in RULES:
        overlaps = InMemoryPairCounter(
            np.array([bin_values(column, rule, classes) for column in x.T]), classes
        )
        for criterion in ("jmi", "mrmr"):
            steps = iter_greedy_steps(CRITERIA[criterion], overlaps.relevance, overlaps, k)
            yield criterion, str(rule), score(tuple(sorted(step.feature for step in steps)))


def main():
    results = pd.DataFrame(
        [
            (f"{name}, {rows:,} rows", *result)
            for name, x, y, regression, rows, k in load_tables(Path(sys.argv[1]))
            for seed in range(SPLITS)
            # A seeded 1,000 of leukemia's genes keep the run short.
            for genes in [np.sort(np.random.default_rng(seed).permutation(x.shape[1])[:1000])]
            for result in compute_held_out_scores(x[:, genes], y, regression, rows, k, seed)
        ],
        columns=["table", "criterion", "bins", "score"],
    )
    for criterion, some in results.groupby("criterion"):
        means = some.pivot_table("score", "table", "bins", sort=False)
        means.loc["mean"] = means.mean()
        print(f"\n{criterion}\n{means.round(3).to_string()}")


if __name__ == "__main__":
    main()
