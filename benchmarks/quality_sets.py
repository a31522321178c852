"""The data sets of the quality benchmark. Each is a table whose label is `y`."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from sklearn import datasets
from sklearn.feature_extraction.text import CountVectorizer

PUBLIC = Path(__file__).resolve().parents[2] / "shared" / "data"


class DataSet(NamedTuple):
    make: Callable[[int], pd.DataFrame]  # from a seed
    k: int
    regression: bool = False
    model: str = "boosting"  # or "forest", for small tables, many classes and words
    seeds: int = 3


def define_small_set(make, k, regression=False):
    """A table of under 1,000 rows, whose splits differ so much that it takes more of them."""
    return DataSet(make, k, regression, "forest", seeds=10)


def make_public_loader(file, label, drop=(), rows=None, **options):
    def make(seed):
        table = pd.read_csv(PUBLIC / file, skipinitialspace=True, **options).drop(columns=list(drop))
        table = table.dropna(subset=[label]).rename(columns={label: "y"})
        return table if rows is None else table.sample(rows, random_state=seed)

    return make


def build_table(x, y, seed):
    """With the columns shuffled, so that no tie is won by position."""
    table = pd.DataFrame(x).add_prefix("x")
    return table.sample(frac=1, axis=1, random_state=seed).assign(y=y)


def draw_labels(signal, random):
    return (signal + random.logistic(size=len(signal)) > 0).astype(int)


def make_linear(seed):
    random = np.random.default_rng(seed)
    x = random.normal(size=(5000, 60))
    return build_table(x, draw_labels(x[:, :10] @ np.linspace(1.2, 0.2, 10), random), seed)


def make_friedman(seed):
    return build_table(*datasets.make_friedman1(5000, 50, noise=1, random_state=seed), seed)


def make_xor(seed):
    random = np.random.default_rng(seed)
    x = random.normal(size=(5000, 50))
    signal = 2 * np.sign(x[:, 0] * x[:, 1]) + np.sign(x[:, 2] * x[:, 3]) + 0.7 * x[:, 4]
    return build_table(x, draw_labels(signal, random), seed)


def make_copies(seed):
    random = np.random.default_rng(seed)
    sources = random.normal(size=(5000, 6))
    x = np.repeat(sources, 8, axis=1) + random.normal(size=(5000, 48)) * np.tile(np.linspace(0, 0.7, 8), 6)
    y = draw_labels(sources @ np.linspace(2, 0.5, 6), random)
    return build_table(np.hstack([x, random.normal(size=(5000, 20))]), y, seed)


def make_rare_label(seed):
    random = np.random.default_rng(seed)
    x = random.normal(size=(25_000, 30))
    signal = x[:, :4] @ [1, 0.8, 0.6, 0.4] + 0.5 * x[:, 4] ** 2 - 6.5
    return build_table(x, draw_labels(signal, random), seed)


def make_mixed_types(seed):
    random, rows = np.random.default_rng(seed), 6000
    table = pd.DataFrame(random.normal(size=(rows, 15))).add_prefix("x")
    signal = table.x0 + np.sin(2 * table.x1)
    for place, levels in enumerate([3, 12, 80, 3, 12, 80, 500]):
        codes = random.integers(levels, size=rows)
        table[f"c{place}"] = pd.Series(codes).map("level {}".format)
        signal += (place < 3) * np.linspace(-1, 1, levels)[random.permutation(levels)][codes]
    gaps = random.random((3, rows)) < 0.2
    signal += 1.5 * gaps[2]
    for place, gap in enumerate(gaps):
        table.loc[gap, f"x{place}"] = np.nan
    return table.assign(y=draw_labels(signal, random))


def make_many_weak(seed):
    random = np.random.default_rng(seed)
    x = random.normal(size=(5000, 120)) + 0.5 * np.repeat(random.normal(size=(5000, 20)), 6, axis=1)
    return build_table(x, x[:, ::4] @ random.normal(size=30) + 3 * random.normal(size=5000), seed)


def make_near_duplicates(seed):
    """What matters most is the difference of two columns that correlate at 0.993."""
    random = np.random.default_rng(seed)
    x = random.normal(size=(5000, 20))
    signal = x[:, :6] @ [1, 2, 0.8, 0.5, 0.3, 0.2]
    x[:, 1] = x[:, 0] + 0.12 * x[:, 1]
    return build_table(x, draw_labels(signal, random), seed)


def make_spectrum(seed):
    """Four small peaks on a baseline that moves all 60 channels together."""
    random = np.random.default_rng(seed)
    baseline, amounts = random.normal(size=(4000, 1)), random.normal(size=(4000, 4))
    peaks = np.exp(-(((np.linspace(0, 1, 60) - np.c_[[0.2, 0.45, 0.6, 0.85]]) / 0.08) ** 2))
    x = baseline + 0.1 * amounts @ peaks + 0.003 * random.normal(size=(4000, 60))
    return build_table(x, amounts @ [0, 1, 0, -0.5] + 0.3 * (x[:, 0] + random.normal(size=4000)), seed)


def make_weak_features(seed):
    """Half of the columns matter, each about as much as a test can just detect."""
    random = np.random.default_rng(seed)
    x = random.normal(size=(3000, 200))
    return build_table(x, draw_labels(0.25 * x[:, :100].sum(axis=1), random), seed)


def make_clusters(seed):
    """The first 8 columns are the true ones."""
    settings = {"n_informative": 8, "n_redundant": 12, "n_repeated": 10, "n_clusters_per_class": 8}
    x, y = datasets.make_classification(30_000, 200, shuffle=False, random_state=seed, **settings)
    return build_table(x, y, seed)


def load_sms(seed):
    table = pd.read_csv(PUBLIC / "sms.csv.gz")
    words = CountVectorizer(max_features=1000).fit_transform(table.text.fillna(""))
    return build_table(words.toarray().astype(float), table.label, seed)


def load_mushroom(seed):
    x, y = datasets.load_svmlight_file(str(PUBLIC / "mushroom.libsvm.gz"))
    return build_table(x.toarray(), y.astype(int), seed)


def make_bundled_loader(load):
    return lambda seed: build_table(*load(return_X_y=True), seed)


#: AutoSelector was tuned on these.
TUNING = {
    "adult": DataSet(make_public_loader("adult.csv.gz", "income", rows=12_000, na_values="?"), 6),
    "bank": DataSet(make_public_loader("bank.csv", "y", sep=";"), 6),
    "hitters": define_small_set(make_public_loader("hitters.csv", "Salary", ["Unnamed: 0"]), 6, True),
    "diabetes": define_small_set(make_public_loader("diabetes.csv", "y"), 5, True),
    "colon": define_small_set(make_public_loader("colon.csv", "class"), 10),
    "madelon": DataSet(make_public_loader("madelon_binned.csv.gz", "Y"), 10, model="forest"),
    "sms": DataSet(load_sms, 30, model="forest"),
    "linear": DataSet(make_linear, 8),
    "non-linear": DataSet(make_friedman, 5, True),
    "xor": DataSet(make_xor, 5),
    "copies": DataSet(make_copies, 6),
    "rare label": DataSet(make_rare_label, 5),
    "mixed types": DataSet(make_mixed_types, 6),
    "near duplicates": DataSet(make_near_duplicates, 4),
    "spectrum": DataSet(make_spectrum, 5, True),
    "weak features": DataSet(make_weak_features, 30),
}
#: These were kept out of the tuning.
UNSEEN = {
    "saheart": define_small_set(make_public_loader("saheart.csv", "chd", ["row.names"]), 4),
    "prostate": define_small_set(make_public_loader("prostate.csv", "lpsa", ["id", "train"]), 3, True),
    "cars": define_small_set(make_public_loader("cars.csv", "origin", ["brand"]), 3),
    "lung": define_small_set(make_public_loader("lung.csv", "class"), 20),
    "leukemia": define_small_set(make_public_loader("leukemia_expression.csv.gz", "label"), 10),
    "eeg": DataSet(make_public_loader("eeg_eye_state.csv.gz", "eyeDetection", rows=8000), 7),
    "mushroom": DataSet(load_mushroom, 5),
    "digits": DataSet(make_bundled_loader(datasets.load_digits), 12, model="forest"),
    "breast cancer": define_small_set(make_bundled_loader(datasets.load_breast_cancer), 5),
    "many weak": DataSet(make_many_weak, 15, True),
}
SETS = TUNING | UNSEEN
CLUSTERS = DataSet(make_clusters, 8)
