"""The generated tables that several benchmarks read."""

from itertools import cycle, islice

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyspark.ml.linalg import VectorUDT
from pyspark.sql.types import StructType

from benchmarks.harness import write_parquet_table


def make_doubles(rows, columns, files):
    """Normal columns `x0`... and a 0/1 `label` that the first ten help to predict."""

    def make(number):
        random = np.random.default_rng([rows, columns, number])
        values = random.normal(size=(columns, rows // files))
        signal = np.linspace(1, 0.1, 10) @ values[:10]
        label = (signal + random.logistic(size=len(signal)) > 0).astype(np.int32)
        return {"label": label} | {f"x{place}": column for place, column in enumerate(values)}

    return write_parquet_table(f"doubles-{rows}x{columns}-{files}", files, make)


def _add_label(random, columns):
    """With a 0/1 `label` and a continuous `amount` that the ranks of the first five columns predict."""
    signal = sum(pc.rank(column).to_numpy() / len(column) - 0.5 for column in columns[:5])
    amount = 3 * signal + random.logistic(size=len(signal))
    features = {f"x{place}": column for place, column in enumerate(columns)}
    return {"label": (amount > 0).astype(np.int32), "amount": amount} | features


#: Ways to draw a column, which a table takes in turn.
DRAWS = {
    "nulls": [lambda random, n: pa.array(random.normal(size=n), mask=random.random(n) < 0.3)],
    "mixed": [
        lambda random, n: random.normal(100, 15, n).astype(np.float32),
        lambda random, n: random.integers(10**6, size=n),
        lambda random, n: random.poisson(3, n).astype(np.int8),
        lambda random, n: random.random(n) < 0.2,
        lambda random, n: pa.array(random.normal(size=n), mask=random.random(n) < 0.05),
        lambda random, n: pa.array([f"kind {kind}" for kind in range(8)]).take(random.integers(8, size=n)),
        lambda random, n: pa.array(random.integers(18_000, 20_000, n, np.int32), pa.date32()),
        lambda random, n: pa.array(random.lognormal(3, 1, n).round(2)).cast(pa.decimal128(12, 2), safe=False),
    ],
    "skewed": [
        lambda random, n: random.lognormal(0, 3, n),
        lambda random, n: random.zipf(1.5, n),
        lambda random, n: random.lognormal(3, 1, n) * (random.random(n) < 0.1),
        lambda random, n: random.standard_cauchy(n),
    ],
}


def make_awkward_table(kind, rows, columns, files):
    def make(number):
        random = np.random.default_rng([rows, columns, number])
        draws = islice(cycle(DRAWS[kind]), columns)
        return _add_label(random, [pa.array(draw(random, rows // files)) for draw in draws])

    return write_parquet_table(f"{kind}-{rows}x{columns}-{files}", files, make)


def make_strings(rows, columns, files):
    """Text columns with 2 to 1,000 skewed levels, and a 0/1 `label` that the first five predict."""

    def make(number):
        random = np.random.default_rng([rows, columns, number])
        sizes = np.geomspace(2, 1000, columns).astype(int)
        codes = [(size * random.random(rows // files) ** 2).astype(np.int32) for size in sizes]
        signal = sum(code % 2 - 0.5 for code in codes[:5])
        label = (signal + random.logistic(size=len(signal)) > 0).astype(np.int32)
        levels = pa.array([f"level-{level}" for level in range(sizes[-1])])
        return {"label": label} | {f"x{place}": levels.take(code) for place, code in enumerate(codes)}

    return write_parquet_table(f"strings-{rows}x{columns}-{files}", files, make)


def make_word_counts(rows, size, per_row, files):
    """A sparse `features` vector of small counts, and a 0/1 `label`."""

    def make(number):
        random = np.random.default_rng([rows, size, number])
        count, band = rows // files, size // per_row
        slots = np.arange(per_row) * band + random.integers(band, size=(count, per_row))
        label = (random.random(count) < 0.3 + 0.4 * (slots[:, 0] < band / 10)).astype(np.int32)
        offsets = pa.array(np.arange(count + 1) * per_row, pa.int32())
        parts = {
            "type": np.zeros(count, np.int8),
            "size": np.full(count, size, np.int32),
            "indices": pa.ListArray.from_arrays(offsets, slots.ravel().astype(np.int32)),
            "values": pa.ListArray.from_arrays(offsets, random.geometric(0.8, slots.size).astype(float)),
        }
        table = pa.table(
            {"label": label, "features": pa.StructArray.from_arrays(list(parts.values()), list(parts))}
        )
        schema = StructType().add("label", "integer").add("features", VectorUDT())
        return table.replace_schema_metadata({"org.apache.spark.sql.parquet.row.metadata": schema.json()})

    return write_parquet_table(f"words-{rows}x{size}-{files}", files, make)
