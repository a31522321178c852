"""The contract between the scan and the states that it computes."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Collection
from typing import Any

import numpy as np

from sparkfs.aggregates.batch import Batch


class Aggregate(ABC):
    """A state that is updated with batches of rows and merges with others of its type, in any order.

    The scan copies an empty aggregate to each task. A task's state is split into keyed parts, parts with
    equal keys are merged and finalized inside Spark, and the driver merges the finalized parts into one.
    """

    #: Whether columns are aggregated independently, so that a batch may hold a subset of them.
    by_column = False
    #: Whether `update` needs little memory beyond its batch, so that the scan may use larger, faster batches.
    supports_large_batches = False

    @abstractmethod
    def update(self, batch: Batch) -> None:
        """Add the rows of `batch`, which is never empty."""

    @abstractmethod
    def merge(self, other: Any) -> None:
        """Add another state or part. `other` may share its arrays, and must not be used afterwards."""

    def get_moment_columns(self) -> Collection[str]:
        """Return the numeric columns whose checksums the scan can derive from `get_column_moments`."""
        return ()

    def get_column_moments(self, column: str) -> np.ndarray:
        """Return the moments by stratum of one of `get_moment_columns`, after at least one row."""
        raise KeyError(column)

    def split(self) -> dict[int, Aggregate]:
        """Split the state into parts with non-negative keys, so that many tasks can merge a large one."""
        return {0: self}

    def finalize(self) -> None:  # noqa: B027
        """Shrink a part after it has been merged with every other part that has its key."""

    @property
    def nbytes(self) -> int:
        """The memory in use, for states that grow. Above a limit, a task emits its state and starts anew."""
        return 0

    def may_be_large(self) -> bool:
        """Return whether even a few tasks' unmerged states may be too large to collect on the driver."""
        return False


class CompositeAggregate(Aggregate):
    """Several aggregates that are computed in the same scan."""

    def __init__(self, *members: Aggregate) -> None:
        self.members = dict(enumerate(members))
        self.by_column = all(member.by_column for member in members)
        self.supports_large_batches = all(member.supports_large_batches for member in members)

    def update(self, batch: Batch) -> None:
        for member in self.members.values():
            member.update(batch)

    def merge(self, other: CompositeAggregate) -> None:
        merge_by_key(self.members, other.members)

    def get_moment_columns(self) -> Collection[str]:
        return {column for member in self.members.values() for column in member.get_moment_columns()}

    def get_column_moments(self, column: str) -> np.ndarray:
        for member in self.members.values():
            if column in member.get_moment_columns():
                return member.get_column_moments(column)
        raise KeyError(column)

    def split(self) -> dict[int, Aggregate]:
        parts: dict[int, Aggregate] = {}
        for index, member in self.members.items():
            for key, member_part in member.split().items():
                part = CompositeAggregate()
                part.members[index] = member_part
                parts[key * len(self.members) + index] = part
        return parts

    def finalize(self) -> None:
        for member in self.members.values():
            member.finalize()

    @property
    def nbytes(self) -> int:
        return sum(member.nbytes for member in self.members.values())

    def may_be_large(self) -> bool:
        return any(member.may_be_large() for member in self.members.values())


def merge_by_key(states: dict[Any, Any], other_states: dict[Any, Any]) -> None:
    """Merge each of `other_states` into the entry of `states` that has the same key."""
    for key, other in other_states.items():
        if key in states:
            states[key].merge(other)
        else:
            states[key] = other
