"""Read the footers of Parquet files on the driver, from any file system that Spark can read."""

from __future__ import annotations

import os
from collections.abc import Iterator
from fnmatch import fnmatchcase
from functools import cached_property
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.parquet as pq
from pyspark.sql import SparkSession

from sparkfs.errors import SparkfsError
from sparkfs.io.filesystems import HadoopFileSystem, escape_glob
from sparkfs.io.locations import Location
from sparkfs.io.parquet.tasks.files import read_footer_bytes
from sparkfs.spark.errors import wrap_io_errors
from sparkfs.spark.sessions import is_classic
from sparkfs.threads import map_in_threads

_THREAD_COUNT = 16
_FOOTERS_IN_MEMORY = 256
#: Over Spark Connect, a task loads a whole file into memory to return its footer.
_MAX_CONNECT_FILE_BYTES = 1 << 28
#: The little-endian length that precedes the magic number.
_FOOTER_LENGTH_SQL = " + ".join(
    f"bigint(conv(hex(substring(content, {index - 8}, 1)), 16, 10)) * {256**index}" for index in range(4)
)


class FooterReader:
    """The footers of the files at `location` whose names match the glob `pattern`.

    Use only the schema and the key-value metadata: these footers are not checked for encryption.
    """

    def __init__(self, location: Location, pattern: str = "*") -> None:
        self._location = location
        self._pattern = pattern
        self.is_local = location.is_local

    @cached_property
    def files(self) -> list[str]:
        files = self._location.list_local_files() if self.is_local else self._location.iter_files()
        return [file for file in files if fnmatchcase(os.path.basename(file), self._pattern)]

    def read_first(self) -> pq.FileMetaData | None:
        """Return the first file's footer, or None if it is unreadable, which Spark's reader then reports."""
        try:
            return next((footer for _, footer in self._read_footers(self.files[:1])), None)
        except SparkfsError:
            return None

    def read_all(self) -> Iterator[tuple[str, pq.FileMetaData]]:
        """Yield each file's path and footer."""
        return self._read_footers(self.files)

    def _read_footers(self, files: list[str]) -> Iterator[tuple[str, pq.FileMetaData]]:
        if not files:
            return
        if self.is_local:
            for file in files:
                yield file, _parse_footer(file, _read_local_footer(file))
            return
        spark = self._location.spark
        read_remote_footers = _read_hadoop_footers if is_classic(spark) else _read_connect_footers
        with wrap_io_errors("read", self._location.path):
            for file, data in read_remote_footers(spark, files):
                yield file, _parse_footer(file, data)


def _parse_footer(file: str, data: bytes) -> pq.FileMetaData:
    try:
        footer = pq.read_metadata(pa.BufferReader(data))
        footer.schema.to_arrow_schema()
    except (OSError, pa.ArrowException) as error:
        cause = str(error).partition("\n")[0].rstrip(". ")
        raise SparkfsError(f"Cannot read {file}: {cause}. Restore or remove the file.") from None
    return footer


def _read_local_footer(file: str) -> bytes:
    with wrap_io_errors("read", file), pa.OSFile(file) as stream:
        return read_footer_bytes(stream.read_at, stream.size())


def _read_hadoop_footers(spark: SparkSession, files: list[str]) -> Iterator[tuple[str, bytes]]:
    filesystem = HadoopFileSystem(spark, files[0])

    def read_footer(file: str) -> bytes:
        with filesystem.open_random_access(file) as (read_at, file_size):
            return read_footer_bytes(read_at, file_size)

    for start in range(0, len(files), _FOOTERS_IN_MEMORY):
        chunk = files[start : start + _FOOTERS_IN_MEMORY]
        yield from zip(chunk, map_in_threads(read_footer, chunk, _THREAD_COUNT), strict=True)


def _read_connect_footers(spark: SparkSession, files: list[str]) -> Iterator[tuple[str, bytes]]:
    contents = spark.read.format("binaryFile").load([escape_glob(file) for file in files])
    footer_sql = f"substring(content, -int(least({_FOOTER_LENGTH_SQL} + 8, length)))"
    contents = contents.where(f"length BETWEEN 8 AND {_MAX_CONNECT_FILE_BYTES}")
    footer_count = 0
    for path, data in contents.selectExpr("path", footer_sql).toLocalIterator():
        footer_count += 1
        yield unquote(path), bytes(data)
    if footer_count < len(files):
        raise SparkfsError(
            f"Cannot check the column types of every file in {os.path.dirname(files[0])}: over Spark "
            f"Connect, each must have from 8 to {_MAX_CONNECT_FILE_BYTES:,} bytes. Write smaller files, or "
            "use only types that Spark supports."
        )
