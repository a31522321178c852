"""Apply a stage's settings to an existing profile, without reading any data."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from sparkfs.errors import SparkfsError
from sparkfs.profiling.binning import cast_constants
from sparkfs.profiling.collection import find_unresolved_quantiles
from sparkfs.profiling.profile import Profile
from sparkfs.stages.supervised import SupervisedStage

_PARAMS_FIXED_BY_SCAN = ("categoricalCols", "positiveLabel", "specialValues", "vocabulary")


def apply_settings_to_profile(stage: SupervisedStage, profile: Profile) -> tuple[Profile, np.ndarray]:
    """Return the profile with the stage's bins, and a mask of the stage's candidates in `unsorted_scores`."""
    target = profile.target
    profile_settings = {
        "labelCol": target.label and target.label.name,
        "weightCol": target.weight and target.weight.name,
        "task": target.task,
    }
    for name in (*profile_settings, *_PARAMS_FIXED_BY_SCAN):
        if stage.isSet(name) and stage.get_setting(name) not in (profile_settings.get(name), "auto"):
            raise SparkfsError(f"{name} was fixed when the profile was made. Unset it, or fit on the data.")
    original = profile
    if stage.isSet("bins") or stage.isSet("minBinShare"):
        profile = _rebin_profile(profile, stage)

    inputs, excluded = stage.get_setting("inputCols"), stage.get_setting("excludeCols") or []
    is_candidate = ~_mask_named_features(profile, excluded)
    if inputs is not None:
        is_candidate &= _mask_named_features(profile, inputs)
    if profile is not original:
        _validate_quantiles(profile, original, is_candidate)
    return profile, is_candidate


def _rebin_profile(profile: Profile, stage: SupervisedStage) -> Profile:
    original = profile.summaries.binning
    requested = cast_constants(stage.parse_binning(), profile.summaries.feature_set)
    binning = replace(
        requested if stage.isSet("bins") else replace(original, min_share=requested.min_share),
        special=original.special,
    )
    binning.validate_for_target(profile.target)
    _mask_named_features(profile, list(binning.rules))  # raises for an unknown name
    for name in binning.rules.keys() - profile.summaries.entry_indices.keys() - profile.skipped.keys():
        raise SparkfsError(f"The profile can't give the slot {name!r} bins of its own. Fit on the data.")
    for name, cutoffs in binning.cutoffs.items():
        if not set(cutoffs) <= set(original.cutoffs.get(name, ())):
            raise SparkfsError(
                f"The profile has no exact counts at these cut-offs of {name!r}. Fit on the data."
            )
    return Profile(replace(profile.summaries, binning=binning), profile.input_warnings)


def _validate_quantiles(profile: Profile, original: Profile, is_candidate: np.ndarray) -> None:
    """Raise if the new bins need quantiles that the scan, which refined only its own, did not resolve."""
    unresolved = (
        find_unresolved_quantiles(profile.summaries).keys()
        - find_unresolved_quantiles(original.summaries).keys()
    )
    names = profile.unsorted_scores.index[is_candidate]
    for name in names[names.isin([profile.summaries.get_feature(*key).name for key in unresolved])]:
        raise SparkfsError(f"The profile holds {name!r} too coarsely for these bins. Fit on the data.")


def _mask_named_features(profile: Profile, names: list[str]) -> np.ndarray:
    """Mask the features that `names` lists, singly or through their vector column."""
    scores, entries = profile.unsorted_scores, profile.summaries.feature_set.features
    columns = {entry.column for entry in entries} | profile.skipped.keys()
    features = profile.get_features([name for name in names if name not in columns])
    names = [*names, *(feature.name for feature in features)]  # a name may be the alias of a slot
    requested = set(names)
    is_named_column = np.array([entry.column in requested for entry in entries])
    return is_named_column[scores["entry_index"]] | scores.index.isin(names)
