"""Feature selection for big data on Apache Spark."""

from importlib import import_module
from typing import Any

__version__ = "0.2.0"

# Names load on first use, so that executors and `sparkfs --help` import neither Spark nor pandas.
_HOMES = {
    "SparkfsError": "errors",
    "read_frame": "io.reading",
    "profile": "profiling.api",
    "Profile": "profiling.profile",
    "correlations": "profiling.correlations",
    "SelectorModel": "selectors.model",
    "FilterSelector": "selectors.filter",
    "CorrelationSelector": "selectors.correlation",
    "SignificanceSelector": "selectors.significance",
    "InformationSelector": "selectors.information",
    "interactions": "selectors.interactions",
    "ForwardSelector": "selectors.forward",
    "BackwardSelector": "selectors.backward",
    "RandomSelector": "selectors.random",
    "ExhaustiveSelector": "selectors.exhaustive",
    "LassoSelector": "selectors.lasso",
    "ImportanceSelector": "selectors.importance",
    "AutoSelector": "selectors.auto",
    "Discretizer": "features.discretizer",
    "DiscretizerModel": "features.discretizer",
    "TransformSearch": "features.transform_search",
    "FeatureConstructor": "features.constructor",
    "FormulaModel": "features.formulas",
    "FourierFeatures": "features.fourier",
    "BandPower": "features.band_power",
    "SiftFeatures": "features.sift",
    "SiftModel": "features.sift",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'sparkfs' has no attribute {name!r}")
    return getattr(import_module(f"sparkfs.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
