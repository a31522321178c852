"""Read batches from the Arrow stream of a DataFrame that `build_frame_input` packed into a few columns."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sparkfs.aggregates.batch import Batch
from sparkfs.aggregates.feature import StorageType
from sparkfs.engine.tasks.projection import BATCH_VALUES, Projection, choose_batch_size

_TILE_ROWS = 512
_MAX_UNCOPIED_COLUMNS = 8
_MAX_SHARED_DICTIONARY_SIZE = 4096
_MAX_NON_NUMERIC_BYTES = 6 * BATCH_VALUES  # of the vectors and strings in one batch


@dataclass(frozen=True)
class FrameReader:
    """Unpacks the stream into batches.

    The stream's columns are the vectors, `text_group_count` concatenated strings, as many arrays of string
    lengths, and the arrays of numbers. A wide row may arrive as `segment_count` consecutive rows, each with
    an equal number of the zero-padded numbers. The last of them has the non-numeric columns.
    """

    projection: Projection
    text_group_count: int
    segment_count: int
    supports_large_batches: bool

    def __call__(self, stream: Iterator[pa.RecordBatch]) -> Iterator[Batch]:
        capacity = choose_batch_size(self.projection.width, self.supports_large_batches)
        numbers = np.empty((len(self.projection.get_columns("number")), capacity))
        base_reference_count = sys.getrefcount(numbers)
        non_numeric_chunks: list[list[pa.Array]] = []
        non_numeric_bytes = 0
        row_count = 0
        for rows in self._align_segments(stream):
            while len(rows):
                added_count = min(capacity - row_count, len(rows) // self.segment_count)
                stream_count = added_count * self.segment_count
                non_numeric_chunks.append(
                    self._unpack_rows(
                        rows.slice(0, stream_count), numbers[:, row_count : row_count + added_count]
                    )
                )
                non_numeric_bytes += sum(array.nbytes for array in non_numeric_chunks[-1])
                row_count += added_count
                rows = rows.slice(stream_count)
                if row_count == capacity or non_numeric_bytes > _MAX_NON_NUMERIC_BYTES:
                    yield self._build_batch(numbers[:, :row_count], non_numeric_chunks)
                    non_numeric_chunks = []
                    non_numeric_bytes = 0
                    row_count = 0
                    # Page faults cost as much as the copy, so the buffer is reused unless it has a view.
                    if sys.getrefcount(numbers) > base_reference_count:
                        numbers = np.empty_like(numbers)
        if row_count:
            yield self._build_batch(numbers[:, :row_count], non_numeric_chunks)

    def _align_segments(self, stream: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        """Rebatch `stream` so that all the segments of a row are in the same record batch."""
        partial_row: list[pa.RecordBatch] = []
        for rows in stream:
            if partial_row:
                missing_count = self.segment_count - sum(map(len, partial_row))
                partial_row.append(rows.slice(0, missing_count))
                if len(rows) < missing_count:
                    continue
                yield from pa.Table.from_batches(partial_row).combine_chunks().to_batches()
                rows = rows.slice(missing_count)
            aligned_count = len(rows) // self.segment_count * self.segment_count
            partial_row = (
                [rows.take(np.arange(aligned_count, len(rows)))] if aligned_count < len(rows) else []
            )
            yield rows.slice(0, aligned_count)

    def _unpack_rows(self, rows: pa.RecordBatch, output: np.ndarray) -> list[pa.Array]:
        """Copy the numbers into the (columns, rows) array `output`, and return the non-numeric arrays."""
        non_numeric_count = len(self.projection.get_columns("vector")) + 2 * self.text_group_count
        row_count = output.shape[1]
        arrays = [
            packed.flatten().to_numpy(zero_copy_only=False).reshape(row_count, self.segment_count, -1)
            for packed in rows.columns[non_numeric_count:]
        ]
        first_column = 0
        for segment in range(self.segment_count):
            for array in arrays:
                columns = output[first_column : first_column + array.shape[2]]  # excludes the padding
                first_column += array.shape[2]
                for start in range(0, row_count, _TILE_ROWS):  # a tile fits in the CPU cache
                    tile = slice(start, start + _TILE_ROWS)
                    columns[:, tile] = array[tile, segment, : len(columns)].T
        non_numeric_arrays = rows.columns[:non_numeric_count]
        if self.segment_count == 1 and first_column <= _MAX_UNCOPIED_COLUMNS:
            return non_numeric_arrays
        # A copy, unlike a slice, lets the memory of the numbers be freed.
        last_segments = np.arange(self.segment_count - 1, len(rows), self.segment_count)
        return [array.take(last_segments) for array in non_numeric_arrays]

    def _build_batch(self, numbers: np.ndarray, non_numeric_chunks: list[list[pa.Array]]) -> Batch:
        arrays = [pa.concat_arrays(chunks) for chunks in zip(*non_numeric_chunks, strict=True)]
        vector_count = len(arrays) - 2 * self.text_group_count
        first_lengths = vector_count + self.text_group_count
        text_columns: list[pa.DictionaryArray] = []
        for concatenated, lengths in zip(
            arrays[vector_count:first_lengths], arrays[first_lengths:], strict=True
        ):
            text_columns += _decode_text_columns(concatenated, lengths)
        columns_by_type: dict[StorageType, Any] = {
            "number": numbers,
            "text": text_columns,
            "vector": arrays[:vector_count],
        }
        batch = Batch(numbers.shape[1])
        for storage_type, columns in columns_by_type.items():
            names = [feature.column for feature in self.projection.get_columns(storage_type)]
            batch.get_columns(storage_type).update(zip(names, columns, strict=True))
        return batch


def _decode_text_columns(concatenated: pa.Array, lengths: pa.ListArray) -> Iterator[pa.DictionaryArray]:
    """Dictionary-encode a group of columns at once. They share the dictionary unless it is large."""
    encoded = pc.dictionary_encode(_split_strings(concatenated.cast(pa.string()), lengths.flatten()))
    codes_by_column = encoded.indices.fill_null(-1).to_numpy().reshape(len(concatenated), -1).T
    for codes in codes_by_column:
        codes = np.ascontiguousarray(codes)
        indices = pa.array(codes, mask=codes < 0 if encoded.null_count else None)
        dictionary = encoded.dictionary
        if len(dictionary) > _MAX_SHARED_DICTIONARY_SIZE:
            compacted = pc.dictionary_encode(indices)
            indices = compacted.indices
            dictionary = dictionary.take(compacted.dictionary)
        yield pa.DictionaryArray.from_arrays(indices, dictionary, safe=False)


def _split_strings(concatenated: pa.StringArray, lengths: pa.Int32Array) -> pa.StringArray:
    """Split `concatenated` into strings of the given `lengths`, without copying. A null length gives null."""
    _, offset_buffer, data = concatenated.buffers()
    offsets = np.full(len(lengths) + 1, np.frombuffer(offset_buffer, np.int32)[concatenated.offset])
    offsets[1:] += np.cumsum(lengths.fill_null(0).to_numpy(), dtype=np.int32)
    validity = lengths.is_valid().buffers()[1] if lengths.null_count else None
    return pa.Array.from_buffers(pa.string(), len(lengths), [validity, pa.py_buffer(offsets), data])
