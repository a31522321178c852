import io
import zipfile

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sparkfs.errors import SparkfsError
from sparkfs.io import archive
from sparkfs.io.archive import pack_archive, unpack_archive

FRAME = pd.DataFrame(
    {
        "feature": [1.5, np.nan],
        "rank": pd.array([1, None], dtype="Int64"),
        "names": [["a", "b"], []],
        "reason": pd.Categorical(["kept", "constant"]),
    },
    index=pd.Index(["a", "é"], name="feature"),
)
ITEMS = {"a/b": np.arange(6).reshape(2, 3), "arrow": pa.table({"x": [1, None]}), "frame": FRAME}
PACKED = pack_archive("profile", 1, {"rows": np.int64(3), "edges": np.array([0.5, np.inf])}, ITEMS)


def test_round_trip():
    metadata, items, version = unpack_archive(PACKED, "profile", 2, "saved.zip")
    assert (metadata, version) == ({"rows": 3, "edges": [0.5, np.inf]}, 1)
    np.testing.assert_array_equal(items["a/b"], ITEMS["a/b"])
    assert items["arrow"].equals(ITEMS["arrow"])
    pd.testing.assert_frame_equal(items["frame"], FRAME)
    assert items["frame"]["names"].tolist() == [["a", "b"], []]


def test_a_column_of_mixed_values_is_saved_as_text():
    packed = pack_archive("x", 1, {}, {"t": pd.DataFrame({"group": [1, "a", None]})})
    _, items, _ = unpack_archive(packed, "x", 1, "saved.zip")
    assert items["t"]["group"].dropna().tolist() == ["1", "a"]


@pytest.mark.parametrize(
    ("data", "kind", "max_version", "message"),
    [
        (PACKED, "profile", 0, "saved.zip has format version 1.*Upgrade"),
        (PACKED, "model", 1, "saved.zip holds a saved profile, which does not load as model.*Profile.load"),
        (PACKED[:-30], "profile", 1, "saved.zip is damaged"),
        (b"a,b\n1,2\n", "profile", 1, "not a saved sparkfs profile"),
    ],
    ids=["newer", "other kind", "truncated", "foreign"],
)
def test_invalid_archive_is_rejected(data, kind, max_version, message):
    with pytest.raises(SparkfsError, match=message):
        unpack_archive(data, kind, max_version, "saved.zip")


@given(st.integers(0, len(PACKED) - 1), st.integers(1, 255))
def test_corrupt_byte_is_detected_or_has_no_effect(offset, mask):
    data = bytearray(PACKED)
    data[offset] ^= mask
    try:
        metadata, items, _ = unpack_archive(bytes(data), "profile", 1, "saved.zip")
    except SparkfsError:
        return
    assert metadata["rows"] == 3
    pd.testing.assert_frame_equal(items["frame"], FRAME)


def test_pickled_arrays_are_rejected():
    buffer = io.BytesIO()
    with (
        zipfile.ZipFile(io.BytesIO(pack_archive("x", 1, {}, {"a": np.zeros(1)}))) as original,
        zipfile.ZipFile(buffer, "w") as modified,
    ):
        modified.writestr("sparkfs.json", original.read("sparkfs.json"))
        with modified.open("0.npy", "w") as member:
            np.save(member, np.array([{}]), allow_pickle=True)
    with pytest.raises(SparkfsError, match="damaged"):
        unpack_archive(buffer.getvalue(), "x", 1, "saved.zip")


def test_size_limit_applies_to_packing_and_unpacking(monkeypatch):
    monkeypatch.setattr(archive, "MAX_UNPACKED_BYTES", 100)
    with pytest.raises(SparkfsError, match="limit"):
        unpack_archive(PACKED, "profile", 1, "saved.zip")
    with pytest.raises(SparkfsError, match="limit"):
        pack_archive("profile", 1, {}, ITEMS)


@pytest.mark.core
def test_text_keeps_its_dtype_and_its_missing_value():
    columns = {"objects": pd.Series(["a", None], dtype=object), "inferred": ["b", None]}
    frame = pd.DataFrame(columns).set_axis(pd.Index(["x", "y"], dtype=object, name="feature"))
    _, items, _ = unpack_archive(pack_archive("x", 1, {}, {"t": frame}), "x", 1, "saved.zip")
    pd.testing.assert_frame_equal(items["t"], frame)
    assert items["t"].loc["y", "objects"] is None
