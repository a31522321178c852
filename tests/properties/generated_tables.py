"""Seeded tables with a known dominant feature, crossed with the traits that have misled selectors."""

from dataclasses import dataclass
from decimal import Decimal

import numpy as np
import pandas as pd

ROW_COUNT = 3000
DOMINANT, SECONDARY = "dominant", "secondary"
NOISE_NUMBERS = ["noise_a", "noise_b"]
PLACEHOLDER, OUTLIER = -999.0, 999999.0


@dataclass(frozen=True)
class Case:
    """`signal` is a key of `SIGNALS`, and `traits` are keys of `TRAITS`."""

    seed: int
    task: str
    signal: str
    traits: tuple[str, ...] = ()

    def __str__(self):
        return "-".join([self.task, self.signal, *self.traits])

    @property
    def settings(self):
        return {"labelCol": "y"} | ({"weightCol": "weight"} if "weights" in self.traits else {})


def make_number(random):
    values = random.normal(size=ROW_COUNT)
    return pd.Series(values), values


def make_float32(random):
    values, effect = make_number(random)
    return values.astype("float32"), effect


def make_decimal(random):
    values, effect = make_number(random)
    return values.map(lambda value: Decimal(f"{value:.4f}")), effect


def make_date(random):
    days = random.integers(0, 700, ROW_COUNT)
    return pd.Series((np.datetime64("2023-01-01") + days.astype("timedelta64[D]")).astype(object)), days


def make_unique_integer(random):
    ranks = random.permutation(ROW_COUNT)
    return pd.Series(ranks, dtype="Int64"), ranks


def make_rare_flag(random):
    flags = random.random(ROW_COUNT) < 0.03
    return pd.Series(flags, dtype="boolean"), flags


def make_categorical(random, level_count):
    codes = random.integers(0, level_count, ROW_COUNT)
    effects = random.permutation(np.linspace(-1, 1, level_count))
    return pd.Series([f"level {code}" for code in codes], dtype=object), effects[codes]


def make_sparse_reference(random):
    is_present = random.random(ROW_COUNT) < 0.3
    references = pd.Series([f"ref-{index}" for index in range(ROW_COUNT)], dtype=object)
    return references.where(is_present, None), is_present


#: Each returns the dominant column, and its effect on the label before scaling.
SIGNALS = {
    "number": make_number,
    "float32": make_float32,
    "decimal": make_decimal,
    "date": make_date,
    "unique_integer": make_unique_integer,
    "rare_flag": make_rare_flag,
    "few_levels": lambda random: make_categorical(random, 4),
    "many_levels": lambda random: make_categorical(random, 250),
    "sparse_reference": make_sparse_reference,
}


def list_float_columns(table):
    return [name for name in [DOMINANT, SECONDARY, *NOISE_NUMBERS] if table[name].dtype.kind == "f"]


def add_shared_nulls(table, random):
    is_null = random.random(ROW_COUNT) < 0.3
    for name in [DOMINANT, SECONDARY, *NOISE_NUMBERS]:
        table[name] = table[name].mask(is_null, None)


def add_placeholders(table, random):
    table.loc[random.random(ROW_COUNT) < 0.08, list_float_columns(table)] = PLACEHOLDER


def add_outliers(table, random):
    for name in list_float_columns(table):
        table.loc[random.integers(ROW_COUNT), name] = OUTLIER


def add_weights(table, random):
    table["weight"] = random.lognormal(sigma=0.5, size=ROW_COUNT) / 100


def add_noise_levels(table, random):
    table["noise_levels"] = make_categorical(random, 600)[0]


def add_noise_flag(table, random):
    table["noise_flag"] = random.random(ROW_COUNT) < 0.002


TRAITS = {
    "shared_nulls": add_shared_nulls,
    "placeholders": add_placeholders,
    "outliers": add_outliers,
    "weights": add_weights,
    "noise_levels": add_noise_levels,
    "noise_flag": add_noise_flag,
}


def make_table(case):
    """The dominant feature carries over 90% of the signal, and is neither the first column nor the last."""
    random = np.random.default_rng(case.seed)
    dominant, effect = SIGNALS[case.signal](random)
    first_noise, secondary, last_noise = random.normal(size=(3, ROW_COUNT))
    effect = (effect - effect.mean()) / effect.std()
    latent = 2 * effect + 0.4 * secondary + random.normal(size=ROW_COUNT)
    # A rare flag explains most of a class only if the class is about as rare.
    threshold = np.quantile(latent, 0.95 if case.signal == "rare_flag" else 0.7)
    label = latent if case.task == "regression" else (latent > threshold).astype(int)
    table = pd.DataFrame(
        {"noise_a": first_noise, SECONDARY: secondary, DOMINANT: dominant, "noise_b": last_noise, "y": label}
    )
    for trait in case.traits:
        TRAITS[trait](table, random)
    return table


def draw_cases(seed):
    """One case for each kind of signal, with a random task and a random half of the traits."""
    random = np.random.default_rng(seed)
    cases = []
    for signal in SIGNALS:
        traits = tuple(trait for trait in TRAITS if random.random() < 0.5)
        task = str(random.choice(["regression", "classification"]))
        cases.append(Case(int(random.integers(2**31)), task, signal, traits))
    return cases
