"""A synthetic selection that fills every section of the report."""

import numpy as np
import pandas as pd

from sparkfs.aggregates.feature import Feature
from sparkfs.engine.encoding.assembly import Encoding
from sparkfs.selectors.selection import Selection

KEPT = ["tenure", "plan", "support_calls", "income", "days_since_login"]


def make_example_selection(special_names=()):
    random = np.random.default_rng(0)
    duplicates = ["tenure_months", "plan_price", "salary"]
    noise = [*special_names, *(f"sensor_{i}" for i in range(30 - len(special_names)))]
    names = [*KEPT, *duplicates, *noise, "country", "customer_id"]
    reasons = ["relevant"] * 5 + [f"redundant with {name} (correlation 0.97)" for name in KEPT[:3]]
    reasons += [f"irrelevant: p = {p:.2f}" for p in random.random(30)] + ["constant", "ID"]
    summary = pd.DataFrame(
        {
            "selected": np.arange(40) < 5,
            "rank": np.arange(1, 41),
            "score": [*(0.3 * 0.75 ** np.arange(38)), np.nan, np.nan],
            "reason": reasons,
        },
        index=pd.Index(names, name="feature"),
    )
    matrix_names = [*KEPT, *duplicates, *special_names]
    bins = [
        (name, f"[{10 * i}, {10 * i + 10})", 1000 + i, 0.1 + 0.3 * i / (j + 1) / 4)
        for j, name in enumerate([*KEPT[:4], *special_names])
        for i in range(6)
    ]
    bins += [("plan", name, 50, 0.2) for name in special_names]
    drift = [
        (name, f"2024-0{m}", random.random() * m / 20, random.random() / 3)
        for name in matrix_names
        for m in range(1, 7)
    ]
    tables = {
        "bins": pd.DataFrame(bins, columns=["feature", "bin", "rows", "label_rate"]),
        "matrix": pd.DataFrame(
            np.corrcoef(random.normal(size=(len(matrix_names), 9))), matrix_names, matrix_names
        ),
        "interactions": pd.DataFrame(
            {
                "first": KEPT[:2],
                "second": KEPT[2:4],
                "gain": [0.01, 0.04],
                "log10p": [-3.0, -40.0],
                "significant": True,
            }
        ),
        "drift": pd.DataFrame(drift, columns=["feature", "group", "psi", "score"]),
    }
    steps = pd.DataFrame(
        {
            "step": range(1, 6),
            "action": "add",
            "feature": KEPT,
            "score": [0.58, 0.5, 0.46, 0.445, 0.44],
            "spread": 0.008,
        }
    )
    facts = {
        "selector": "AutoSelector",
        "settings": {"labelCol": "churned", "fdr": 0.012345678, "excludeCols": ["month"]},
        "label": "churned",
        "task": "classification",
        "rows": 2_000_000,
        "score": "log loss",
        "label_rate": "share of churned = 1",
        "versions": {"sparkfs": "0.1.0", "spark": "4.0.0"},
    }
    return Selection(
        list(KEPT),
        encoding=Encoding([Feature(name, name) for name in KEPT], {}, [], {}),
        summary=summary,
        steps=steps,
        tables=tables,
        warnings=["tenure is a likely leak: it predicts churned almost perfectly alone.", *special_names],
        notes=["Sizes were compared on a seeded sample of 200,000 rows."],
        facts=facts,
    )
