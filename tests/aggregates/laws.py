"""The laws that every aggregate obeys, checked without Spark."""

import pickle
from collections import defaultdict

import numpy as np
import pyarrow as pa
from pyspark.ml.linalg import DenseVector, SparseVector

from sparkfs.aggregates.batch import Batch

VECTOR_TYPE = pa.struct(
    [
        ("type", pa.int8()),
        ("size", pa.int32()),
        ("indices", pa.list_(pa.int32())),
        ("values", pa.list_(pa.float64())),
    ]
)


def to_vector_array(vectors):
    """Convert MLlib vectors to their Arrow representation."""
    rows = [None if vector is None else vector.__UDT__.serialize(vector) for vector in vectors]
    return pa.array(rows, VECTOR_TYPE)


def make_batch(columns, target):
    """Build a batch from columns of numbers, strings and MLlib vectors. Every row must have a label."""
    batch = Batch(len(next(iter(columns.values()))))
    for name, values in columns.items():
        if isinstance(values, pa.Array):
            batch.get_columns("vector" if pa.types.is_struct(values.type) else "text")[name] = values
        elif any(isinstance(value, DenseVector | SparseVector) for value in values):
            batch.vector_columns[name] = to_vector_array(values)
        elif any(isinstance(value, str) for value in values):
            batch.text_columns[name] = pa.array(list(values), pa.string(), from_pandas=True)
        else:
            batch.number_columns[name] = np.array(values, float)
    batch.outcome = target.compute_outcome(batch)
    return batch


def split_batch(batch, target, sizes):
    """Split `batch` into consecutive batches of these sizes, and one of the remaining rows."""
    batches = [batch.take(rows) for rows in np.split(np.arange(batch.size), np.cumsum(sizes)) if len(rows)]
    for part in batches:
        part.outcome = target.compute_outcome(part)
    return batches


def compute_state(make_state, batches):
    """Update a new state with every batch, as one task does."""
    state = make_state()
    with np.errstate(over="ignore", invalid="ignore"):
        for batch in batches:
            state.update(batch)
    return state


def merge_task_states(make_state, states):
    """Combine `states` as the scan does: split, pickle, merge by key, finalize, and merge the parts."""
    parts_by_key = defaultdict(list)
    for state in states:
        for key, part in state.split().items():
            parts_by_key[key].append(pickle.loads(pickle.dumps(part)))
    result = make_state()
    for key in sorted(parts_by_key):
        merged, *others = parts_by_key[key]
        for other in others:
            merged.merge(other)
        merged.finalize()
        result.merge(pickle.loads(pickle.dumps(merged)))
    return result


def assert_nested_close(actual, expected):
    """Compare arrays in nested dicts, lists and tuples. Only floats have a tolerance."""
    if isinstance(expected, dict):
        assert actual.keys() == expected.keys()
        for key in expected:
            assert_nested_close(actual[key], expected[key])
    elif isinstance(expected, list | tuple):
        for actual_item, expected_item in zip(actual, expected, strict=True):
            assert_nested_close(actual_item, expected_item)
    elif np.asarray(expected).dtype.kind == "f":
        np.testing.assert_allclose(actual, expected, rtol=1e-9, atol=1e-9)
    else:
        np.testing.assert_array_equal(actual, expected)


def check_laws(make_state, batches, get_result):
    """Check that merging is commutative and associative, with an empty state as its identity.

    `make_state()` returns an empty aggregate, and `get_result(state)` its result as arrays in lists or dicts.
    """

    def compute_batch_states():
        return [compute_state(make_state, [batch]) for batch in batches]

    def fold_left(states):
        for state in states[1:]:
            states[0].merge(state)
        return states[0]

    def fold_right(states):
        for index in reversed(range(1, len(states))):
            states[index - 1].merge(states[index])
        return states[0]

    def assert_merges_to_expected(states):
        assert_nested_close(get_result(merge_task_states(make_state, states)), expected)

    expected = get_result(merge_task_states(make_state, [compute_state(make_state, batches)]))
    assert_merges_to_expected([compute_state(make_state, batches[::-1])])  # rows in any order
    assert_merges_to_expected(compute_batch_states())  # one task for each batch
    assert_merges_to_expected(compute_batch_states()[::-1])  # commutativity
    assert_merges_to_expected([fold_left(compute_batch_states())])  # associativity
    assert_merges_to_expected([fold_right(compute_batch_states())])
    assert_merges_to_expected([fold_left([make_state(), *compute_batch_states(), make_state()])])  # identity
