"""Click logs to MultiSlot text with Polars, and a generator under Paddle's own runner."""

import runpy
import sys

CRITEO_MIN = [0, -3] + [0] * 11
CRITEO_SPAN = [20, 603, 100, 50, 64000, 500, 100, 50, 500, 10, 10, 10, 50]


def write_fields(rows, fields, out):
    rows = rows.select(field.alias(str(at)) for at, field in enumerate(fields))
    rows.sink_csv(out / "part-0", separator=" ", include_header=False, quote_style="never")


def write_criteo(rows, names, out):
    import polars as pl
    import polars_hash  # noqa: F401

    fields = [pl.lit("1"), pl.col(names[0])]
    for at in range(14, 40):
        fields += [pl.lit("1"), (pl.lit(str(at)) + pl.col(names[at]).fill_null("")).nchash.xxhash32() % 1000001]
    fields.append(pl.lit("13"))
    for at, (low, span) in enumerate(zip(CRITEO_MIN, CRITEO_SPAN, strict=True), start=1):
        fields.append(((pl.col(names[at]) - low) / span).fill_null(0.0).cast(pl.Float32))
    write_fields(rows, fields, out)


def with_polars(source, out):
    import polars as pl

    schema = {f"c{at}": pl.Int32 if at < 14 else pl.String for at in range(40)}
    write_criteo(
        pl.scan_csv(source, separator="\t", has_header=False, quote_char=None, schema=schema), list(schema), out
    )


def parquet_with_polars(source, out):
    import polars as pl

    rows = pl.scan_parquet(source)
    write_criteo(rows, rows.collect_schema().names(), out)


def shop_with_polars(source, out, *moments):
    """The spec of ``benchmarks/cases/slots.py``. It fits and keeps the vocabulary, and fits a mean unless given one."""
    import polars as pl
    import polars_hash  # noqa: F401

    def hashed(text):
        return text.nchash.xxhash32() % 10_000_000 + 1

    def one(value):
        return [pl.lit("1"), value]

    def several(values, pad):
        text = values.list.eval(pl.element().cast(pl.String)).list.join(" ")
        return [values.list.len().clip(1), pl.when(values.list.len() > 0).then(text).otherwise(pl.lit(str(pad)))]

    rows = pl.scan_parquet(source)
    counts = rows.group_by("item").len().filter(pl.col("len") >= 2).sort("len", descending=True)
    items = counts.select("item").with_row_index("item_id", 3).collect(engine="streaming")
    items.write_parquet(out / "items.parquet")
    price = pl.col("price").log1p()
    moments = moments or rows.select(mean=price.mean(), std=price.std(0)).collect(engine="streaming").row(0)
    mean, std = map(float, moments)
    age = sum((pl.col("age") >= edge).cast(pl.UInt8) for edge in (18, 25, 35, 50, 65)) + 1
    fields = [
        *one(pl.col("clicked")),
        *one(pl.col("user").nchash.xxhash64() % (2**63 - 1) + 1),
        *one(pl.col("item_id").fill_null(1)),
        *several(pl.col("tags").list.eval(hashed(pl.element())), pad=10_000_001),
        *several(pl.col("history").list.head(10), pad=2),
        *one(age),
        *one(hashed(pl.concat_str(age, "city", separator="\x1f"))),
        *one(hashed(pl.concat_str("user", "item", separator="\x1f"))),
        *one(((price - mean) / std).cast(pl.Float32)),
    ]
    write_fields(rows.join(items.lazy(), on="item", how="left", maintain_order="left"), fields, out)


def with_paddle(source, out, script):
    with open(source) as sys.stdin, open(out / "part-0", "w") as sys.stdout:
        runpy.run_path(script, run_name="__main__")
    sys.stdout = sys.__stdout__
