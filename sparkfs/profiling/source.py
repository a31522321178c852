"""The interface that profiling needs from a table: a Spark `Dataset`, or a batch on the driver."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Protocol

from sparkfs.aggregates.feature import Feature
from sparkfs.aggregates.target import Target
from sparkfs.aggregates.univariate.checksum import ScanChecksum
from sparkfs.engine.scanning.dataset import A


class ScanSource(Protocol):
    """Rows that can be scanned any number of times."""

    #: The row counts that every scan must reproduce, or None before the first scan.
    checksum: ScanChecksum | None
    #: The number of scans that have read features from storage.
    pass_count: int

    def scan(self, aggregate: A, features: Sequence[Feature], target: Target, description: str = ...) -> A:
        """Fill the empty `aggregate` from batches that hold `features` and the columns of `target`."""
        ...
