"""The names of sparkfs's stages and output formats in commands and configs."""

from typing import Any

# Duplicated from `sparkfs.search`, which imports NumPy and would slow down --help.
_CRITERIA = ("mrmr", "miq", "fcq", "mifs", "jmi", "jmim", "cmim", "disr", "icap")

# Each name maps to the name of a public class and to preset Params.
SELECTORS: dict[str, tuple[str, dict[str, Any]]] = {
    "auto": ("AutoSelector", {}),
    "filter": ("FilterSelector", {}),
    "correlation": ("CorrelationSelector", {}),
    "significance": ("SignificanceSelector", {}),
    "forward": ("ForwardSelector", {}),
    "backward": ("BackwardSelector", {}),
    "random": ("RandomSelector", {}),
    "exhaustive": ("ExhaustiveSelector", {}),
    "lasso": ("LassoSelector", {}),
    "importance": ("ImportanceSelector", {}),
    "information": ("InformationSelector", {}),
    **{criterion: ("InformationSelector", {"criterion": criterion}) for criterion in _CRITERIA},
}
STAGES = {
    **SELECTORS,
    "discretizer": ("Discretizer", {}),
    "transform_search": ("TransformSearch", {}),
    "constructor": ("FeatureConstructor", {}),
    "fourier": ("FourierFeatures", {}),
    "band_power": ("BandPower", {}),
    "sift": ("SiftFeatures", {}),
}
REDUCED_FORMATS = ("parquet", "orc", "json")
