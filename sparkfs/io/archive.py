"""The saved form of profiles and stages: a zip of JSON, NumPy and Arrow members, with no pickle."""

import io
import json
import zipfile
import zlib
from collections.abc import Mapping
from typing import IO, Any

import numpy as np
import pandas as pd
import pyarrow as pa

from sparkfs import __version__
from sparkfs.errors import SparkfsError

MAX_UNPACKED_BYTES = 8 << 30
_HEADER_MEMBER = "sparkfs.json"
# What zipfile, json, NumPy and Arrow raise on corrupt input.
_CORRUPTION_ERRORS = (
    zipfile.BadZipFile,
    zlib.error,
    pa.ArrowException,
    EOFError,
    LookupError,
    MemoryError,
    OSError,
    RuntimeError,
    TypeError,
    ValueError,
)


def pack_archive(kind: str, version: int, metadata: Mapping[str, Any], items: Mapping[str, Any]) -> bytes:
    """Serialize JSON `metadata` and named `items`: NumPy arrays, Arrow tables and pandas DataFrames."""
    buffer = io.BytesIO()
    member_names = {}
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        for index, (name, item) in enumerate(items.items()):
            member_names[name] = f"{index}.{_get_extension(item)}"
            with archive.open(member_names[name], "w", force_zip64=True) as member:
                _write_member(member, item)
        header = {
            "kind": kind,
            "version": version,
            "sparkfs": __version__,
            "members": member_names,
            "meta": metadata,
        }
        archive.writestr(_HEADER_MEMBER, json.dumps(header, default=_to_json_value))
        _validate_size(archive, f"This {kind}")
    return buffer.getvalue()


def unpack_archive(
    data: bytes, kind: str, max_version: int, path: object
) -> tuple[dict[str, Any], dict[str, Any], int]:
    """Return the metadata, items and format version of an archive. `path` is used in error messages."""
    try:
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            _validate_size(archive, path)
            header = json.loads(archive.read(_HEADER_MEMBER))
            _validate_header(header, kind, max_version, path)
            # Reading a member in full verifies its CRC before anything parses it.
            items = {
                name: _read_member(member_name, archive.read(member_name))
                for name, member_name in header["members"].items()
            }
            return header["meta"], items, header["version"]
    except SparkfsError:
        raise
    except _CORRUPTION_ERRORS as error:
        raise build_corruption_error(path, kind) from error


def build_corruption_error(path: object, kind: str) -> SparkfsError:
    return SparkfsError(
        f"{path} is damaged, or is not a saved sparkfs {kind}. Check the path, or save it again."
    )


def _validate_header(header: Mapping[str, Any], kind: str, max_version: int, path: object) -> None:
    saved_kind = header["kind"]
    if saved_kind != kind:
        class_name = saved_kind[0].upper() + saved_kind[1:]
        raise SparkfsError(
            f"{path} holds a saved {saved_kind}, which does not load as {kind}. "
            f"Check the path, or use {class_name}.load."
        )
    if header["version"] > max_version:
        raise SparkfsError(
            f"{path} has format version {header['version']}, from sparkfs {header['sparkfs']}; "
            f"sparkfs {__version__} reads up to version {max_version}. Upgrade sparkfs."
        )


def _validate_size(archive: zipfile.ZipFile, description: object) -> None:
    byte_count = sum(member.file_size for member in archive.infolist())
    if byte_count > MAX_UNPACKED_BYTES:
        raise SparkfsError(
            f"{description} has {byte_count:,} bytes unpacked, which exceeds the limit of "
            f"{MAX_UNPACKED_BYTES >> 30} GiB. Use fewer features."
        )


def _to_json_value(value: Any) -> Any:
    """Convert a NumPy value to Python's types, and any other, such as a date or decimal, to a string."""
    return value.tolist() if isinstance(value, np.ndarray | np.generic) else str(value)


def _get_extension(item: Any) -> str:
    if isinstance(item, np.ndarray):
        return "npy"
    return "arrow" if isinstance(item, pa.Table) else "pandas.arrow"


def _write_member(member: IO[bytes], item: Any) -> None:
    if isinstance(item, np.ndarray):
        np.save(member, item, allow_pickle=False)
        return
    table = item if isinstance(item, pa.Table) else _from_pandas(item)
    with pa.ipc.new_stream(member, table.schema) as stream:
        stream.write_table(table)


def _from_pandas(frame: pd.DataFrame) -> pa.Table:
    """Convert `frame` to Arrow. Columns of mixed scalar types, which Arrow lacks, become strings."""
    frame = frame.copy(deep=False)
    for name, values in list(frame.items()):
        is_mixed = pd.api.types.infer_dtype(values).startswith("mixed")
        if is_mixed and not values.dropna().map(pd.api.types.is_list_like).all():
            frame[name] = values.map(str, na_action="ignore")
    return pa.Table.from_pandas(frame, nthreads=1)


def _read_member(member_name: str, data: bytes) -> Any:
    if member_name.endswith(".npy"):
        return np.load(io.BytesIO(data), allow_pickle=False)
    table = pa.ipc.open_stream(data).read_all()
    table.validate(full=True)
    return _to_pandas(table) if member_name.endswith(".pandas.arrow") else table


def _to_pandas(table: pa.Table) -> pd.DataFrame:
    """Convert `table` to pandas, and restore its object columns.

    Arrow would return NumPy arrays for lists and, on pandas 3, the dtype str for strings.
    """
    frame = table.to_pandas()
    metadata = table.schema.pandas_metadata
    for column in metadata["columns"]:
        name = column["field_name"]
        if column["numpy_type"] != "object":
            continue
        values = table[name].to_pylist()
        if metadata["index_columns"] == [name]:
            frame.index = pd.Index(values, dtype=object, name=frame.index.name)
        elif name in frame:
            frame[name] = pd.Series(values, frame.index, dtype=object)
    if [level["numpy_type"] for level in metadata["column_indexes"]] == ["object"]:
        frame.columns = frame.columns.astype(object)
    return frame
