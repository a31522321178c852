"""Unoptimized reference implementations of the information criteria, which follow their formulas."""

from collections import Counter
from math import log2

import numpy as np


def compute_entropy(weight, *columns):
    totals = Counter()
    for row_weight, *key in zip(weight, *columns, strict=True):
        totals[tuple(key)] += row_weight
    total_weight = sum(totals.values())
    return -sum(total / total_weight * log2(total / total_weight) for total in totals.values())


def select_by_reference(columns, y, criterion, k, weight=None, forced=()):
    """Return the selected names and their scores. `columns` maps names to lists of codes."""
    weight = [1] * len(y) if weight is None else list(weight)
    named_columns = {**columns, None: list(y)}
    entropy_cache = {}

    def get_entropy(*names):
        key = frozenset(names)
        if key not in entropy_cache:
            entropy_cache[key] = compute_entropy(weight, *(named_columns[name] for name in key))
        return entropy_cache[key]

    def compute_information(a, b, given=()):
        return (
            get_entropy(*a, *given)
            + get_entropy(*b, *given)
            - get_entropy(*a, *b, *given)
            - get_entropy(*given)
        )

    def compute_score(x, selected):
        relevance = compute_information([x], [None])
        if not selected:
            return relevance
        redundancies = [compute_information([x], [s]) for s in selected]
        joint = [compute_information([x, s], [None]) for s in selected]
        return {
            "mrmr": lambda: relevance - np.mean(redundancies),
            "miq": lambda: relevance / (np.mean(redundancies) + 0.0001),
            "mifs": lambda: relevance - sum(redundancies),
            "jmi": lambda: np.mean(joint),
            "jmim": lambda: min(joint),
            "cmim": lambda: min(relevance, *(compute_information([x], [None], [s]) for s in selected)),
            "disr": lambda: np.mean(
                [compute_information([x, s], [None]) / get_entropy(x, s, None) for s in selected]
            ),
            "icap": lambda: (
                relevance
                - sum(
                    max(0, compute_information([x], [s]) - compute_information([x], [s], [None]))
                    for s in selected
                )
            ),
        }[criterion]()

    selected, scores = [], []
    for step in range(k):
        remaining = [name for name in columns if name not in selected]
        feature = (
            forced[step]
            if step < len(forced)
            else max(remaining, key=lambda x: round(compute_score(x, selected), 11))
        )
        scores.append(compute_score(feature, selected))
        selected.append(feature)
    return selected, scores


def select_by_reference_fcq(f, correlations, k):
    """Return the names that FCQ selects, from a Series of F statistics and a DataFrame of correlations."""
    selected = [f.idxmax()]
    while len(selected) < k:
        redundancy = correlations[selected].abs().fillna(0).clip(lower=0.001).mean(axis=1)
        selected.append((f / redundancy).drop(selected).idxmax())
    return selected
