"""Tasks unpack a DataFrame's Arrow stream into batches."""

import numpy as np
import pyarrow as pa
import pytest

from sparkfs.aggregates.feature import Feature
from sparkfs.engine.tasks import frame_reader
from sparkfs.engine.tasks.frame_reader import FrameReader
from sparkfs.engine.tasks.projection import Projection


@pytest.mark.parametrize("stream_batch_size", [1, 4])
def test_segments_of_a_row_may_span_record_batches(stream_batch_size):
    features = [*(Feature(name, name) for name in "abcde"), Feature("t", "t", "categorical", "string")]
    values = np.arange(42.0).reshape(7, 6)
    strings = [str(row // 3) if row % 3 == 2 else None for row in range(21)]
    lengths = pa.array([None if string is None else [1] for string in strings], pa.list_(pa.int32()))
    numbers = values.reshape(21, 2).tolist()
    stream = pa.table({"t": strings, "lengths": lengths, "numbers": numbers}).to_batches(stream_batch_size)
    reader = FrameReader(
        Projection.from_features(features), text_group_count=1, segment_count=3, supports_large_batches=False
    )
    [batch] = reader(iter(stream))
    np.testing.assert_array_equal(batch.build_matrix(features[:5]), values[:, :5])
    assert batch.text_columns["t"].to_pylist() == list("0123456")


def test_buffer_is_reused_unless_a_column_is_still_referenced(monkeypatch):
    monkeypatch.setattr(frame_reader, "choose_batch_size", lambda *_: 2)
    feature = Feature("x", "x")
    stream = [pa.record_batch([pa.array([[float(row)] for row in range(8)])], names=["c0"])]
    reader = FrameReader(
        Projection.from_features([feature]), text_group_count=0, segment_count=1, supports_large_batches=False
    )
    batches = reader(iter(stream))
    retained_column = next(batches).get_numbers(feature)
    addresses = {next(batches).get_numbers(feature).ctypes.data for _ in range(3)}
    assert retained_column.tolist() == [0, 1]
    assert len(addresses) == 1
