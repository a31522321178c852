import json

import pyarrow as pa
import pyarrow.orc
import pyarrow.parquet as pq
import pytest

import sparkfs
from sparkfs.cli.main import main
from sparkfs.errors import SparkfsError
from sparkfs.io.formats import detect_format
from sparkfs.io.reading import read_frame

TABLE = pa.table({"x": [1.5, 2.5], "y": [0, 1]})


def write_parquet(file):
    file.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(TABLE, file)
    return file


def test_parquet_is_detected_for_a_file_directory_and_glob(spark, tmp_path):
    file = write_parquet(tmp_path / "t" / "day=1" / "part-0")
    (tmp_path / "t" / "_SUCCESS").touch()
    for path in (file, tmp_path / "t", tmp_path / "t" / "*", f"file://{file}", f"{tmp_path}/t/day={{1,2}}"):
        assert detect_format(spark, path) == "parquet"


@pytest.mark.parametrize(
    ("log_path", "format"),
    [
        ("_delta_log/0.json", "delta"),
        (".hoodie/hoodie.properties", "hudi"),
        ("metadata/v1.metadata.json", "iceberg"),
    ],
)
def test_files_under_a_transaction_log_are_not_plain_parquet(spark, tmp_path, log_path, format):
    root = tmp_path / "lake" / "t"
    write_parquet(tmp_path / "lake" / "a" / "plain.parquet")
    file = write_parquet(root / "day=1" / "part-0.parquet")
    (root / log_path).parent.mkdir()
    (root / log_path).write_text("{}")
    # Braces are a glob that only Spark expands, as it would on another file system.
    for part in (file, file.parent, root / "*" / "*.parquet", root.parent, f"{root}/day={{1,2}}"):
        assert detect_format(spark, part) == format
        with pytest.raises(SparkfsError, match="table's own path"):
            read_frame(spark, part, format="parquet")
    with pytest.raises(SparkfsError, match=f"lacks the {format} jars"):
        read_frame(spark, root)


def test_the_deleted_rows_of_a_real_delta_table_are_never_scored(spark, tmp_path, capsys):
    deltalake = pytest.importorskip("deltalake")
    root = tmp_path / "lake" / "orders"
    rows = pa.table({"x": [1.0, 2.0, 3.0, 4.0], "y": [0, 1, 0, 1], "day": [1, 1, 2, 2]})
    deltalake.write_deltalake(root, rows, partition_by=["day"])
    assert deltalake.DeltaTable(root).delete("x = 2")["num_deleted_rows"] == 1
    assert 2.0 in pq.read_table(root)["x"].to_pylist()  # a Parquet reader still sees the row

    write_parquet(root.parent / "archive" / "plain.parquet")
    (tmp_path / "link").symlink_to(root / "day=1")
    file = next((root / "day=1").glob("*.parquet"))
    parts = [file, file.parent, root / "day=*", root / "*" / "*.parquet", root.parent, root.parent / "*"]
    for part in (*parts, tmp_path / "link", f"file://{file.parent}", f"{root.parent}/{{archive,orders}}"):
        with pytest.raises(SparkfsError, match=r"part of the delta table \S+orders"):
            sparkfs.profile(part, "y")
    for table_path in (root, f"{root}/", root.parent / "ord*"):
        with pytest.raises(SparkfsError, match="lacks the delta jars"):
            sparkfs.FilterSelector(labelCol="y").fit(table_path)
    for options in ([], ["--input-format", "parquet"], ["--option", "mergeSchema=true"]):
        assert main(["score", str(root), "--label", "y", *options]) == 1
        assert "lacks the delta jars" in capsys.readouterr().err


@pytest.mark.core
def test_table_among_plain_directories_is_detected_on_remote_storage(spark, remote, tmp_path):
    write_parquet(tmp_path / "a" / "plain.parquet")
    write_parquet(tmp_path / "t" / "day=1" / "part-0.parquet")
    (tmp_path / "t" / "_delta_log").mkdir()
    assert detect_format(spark, f"{remote}/a") == "parquet"
    assert detect_format(spark, f"{remote}/*") == "delta"


@pytest.mark.core
def test_table_in_a_later_partition_is_detected_on_remote_storage(spark, remote, tmp_path):
    for shop in ("a", "b", "c, {d} [e]"):
        write_parquet(tmp_path / "year=1" / f"shop={shop}" / "part-0.parquet")
    assert detect_format(spark, remote) == "parquet"
    (tmp_path / "year=1" / f"shop={shop}" / "_delta_log").mkdir()
    with pytest.raises(SparkfsError, match=r"part of the delta table \S+shop=c"):
        read_frame(spark, remote)


def test_stream_output_reads_only_committed_files(spark, tmp_path):
    committed = write_parquet(tmp_path / "a.parquet")
    write_parquet(tmp_path / "abandoned.parquet")
    (tmp_path / "just begun.parquet").touch()
    entry = {"path": committed.as_uri(), "size": committed.stat().st_size, "isDir": False, "action": "add"}
    entry.update(modificationTime=0, blockReplication=1, blockSize=4096)
    (tmp_path / "_spark_metadata").mkdir()
    (tmp_path / "_spark_metadata" / "0").write_text("v1\n" + json.dumps(entry))
    assert detect_format(spark, tmp_path) == "stream"
    assert len(read_frame(spark, tmp_path).collect()) == 2


@pytest.mark.core
def test_other_formats_and_names_with_glob_characters_are_read(spark, tmp_path):
    pyarrow.orc.write_table(TABLE, tmp_path / "copy [2].orc")
    (tmp_path / "sparse.txt").write_text("1 2:0.5\n0 1:1\n")
    assert read_frame(spark, tmp_path / "copy [2].orc").toPandas().equals(TABLE.to_pandas())
    assert detect_format(spark, tmp_path / "sparse.txt") == "libsvm"
    assert read_frame(spark, tmp_path / "sparse.txt", options={"numFeatures": 2}).columns == [
        "label",
        "features",
    ]
    assert "content" in read_frame(spark, tmp_path, format="binaryFile").columns


@pytest.mark.core
def test_csv_is_read_through_a_hadoop_glob(spark, tmp_path):
    (tmp_path / "a.csv").write_text("x;y\n1,5;a\n")
    assert read_frame(spark, f"{tmp_path}/{{a,b}}.csv").collect() == [(1.5, "a")]


@pytest.mark.core
def test_catalog_table_is_read_and_a_typo_gets_a_suggestion(spark):
    spark.range(3).createTempView("customers")
    try:
        assert detect_format(spark, "customers") == "table"
        assert read_frame(spark, "customers").columns == ["id"]
        with pytest.raises(SparkfsError, match="Did you mean 'customers'"):
            read_frame(spark, "custmers")
    finally:
        spark.catalog.dropTempView("customers")


def test_mistyped_path_gets_a_suggestion(spark, tmp_path):
    file = write_parquet(tmp_path / "data" / "sales.parquet")
    with pytest.raises(SparkfsError, match=f"Did you mean '{file}'"):
        detect_format(spark, tmp_path / "dta" / "sale.parquet")
    with pytest.raises(SparkfsError, match="Did you mean 'parquet'"):
        read_frame(spark, file, format="parqet")
    (tmp_path / "empty").mkdir()
    with pytest.raises(SparkfsError, match="no data files"):
        detect_format(spark, tmp_path / "empty")
