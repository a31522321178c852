"""A labeled dataset of rows on the driver, so that code that scans a table can also scan a sample of it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from sparkfs.aggregates.batch import Batch
from sparkfs.aggregates.feature import Feature
from sparkfs.aggregates.target import Target
from sparkfs.aggregates.univariate.checksum import ScanChecksum
from sparkfs.engine.scanning.dataset import A
from sparkfs.engine.schemas.features import FeatureSet
from sparkfs.profiling.binning import Binning
from sparkfs.profiling.label import LabelSummary
from sparkfs.profiling.labeled_dataset import LabeledDataset, ProfileConfig


class InMemorySource:
    """A `ScanSource` over one batch."""

    def __init__(self, batch: Batch) -> None:
        self._batch = batch
        checksum = ScanChecksum()
        checksum.row_count = batch.size
        self.checksum: ScanChecksum | None = checksum
        self.pass_count = 0  # stays 0, since a scan reads nothing from storage

    def scan(self, aggregate: A, features: Sequence[Feature], target: Target, description: str = "") -> A:
        batch = replace(self._batch)
        batch.outcome = target.compute_outcome(batch)
        with np.errstate(over="ignore", invalid="ignore"):
            aggregate.update(batch)
        for part in aggregate.split().values():
            part.finalize()
        return aggregate


def build_in_memory_dataset(
    batch: Batch,
    features: Sequence[Feature],
    target: Target,
    special: Mapping[str, tuple[float, ...]] | None = None,
) -> LabeledDataset:
    """Wrap a `batch` that holds `features` and the target's columns, and only labeled rows of weight > 0."""
    assert target.label is not None
    outcome = target.compute_outcome(batch)
    weights = np.ones(batch.size) if outcome.weight is None else outcome.weight
    total_weight = float(weights.sum())
    label_summary = LabelSummary(
        target=target,
        row_count=batch.size,
        unlabeled_row_count=0,
        total_weight=total_weight,
        effective_row_count=total_weight**2 / float(weights @ weights),
        compute_class_weights=np.bincount(outcome.classes, weights, target.class_count).tolist,
    )
    config = ProfileConfig(target.label.name, binning=Binning(special=special or {}))
    return LabeledDataset(InMemorySource(batch), config, FeatureSet(list(features)), lambda: label_summary)
