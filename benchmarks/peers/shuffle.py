"""Rows of a label and base64, shuffled into 8 files."""

import random
import subprocess

RANKS = 8


def with_shuf(source, out):
    size = sum(path.stat().st_size for path in source.glob("part-*")) // RANKS + 65536
    script = 'cat "$0"/part-* | shuf | split -C "$2" - "$1"/rank_'
    subprocess.run(["sh", "-c", script, source, out, str(size)], check=True)


def with_python(source, out):
    rows = []
    for path in sorted(source.glob("part-*")):
        with open(path, "rb", buffering=1 << 20) as file:
            for line in file:
                label, _, data = line[:-1].partition(b"\t")
                rows.append(b"%s\t%s\n" % (data, label))
    random.Random(1).shuffle(rows)
    for rank in range(RANKS):
        with open(out / f"rank_{rank}", "wb", buffering=1 << 20) as file:
            file.writelines(rows[rank::RANKS])


def with_polars(source, out):
    import polars as pl

    schema = {"label": pl.String, "data": pl.String}
    rows = pl.read_csv(f"{source}/part-*", separator="\t", has_header=False, quote_char=None, schema=schema)
    rows = rows.select("data", "label").sample(fraction=1.0, shuffle=True, seed=1)
    for rank, part in enumerate(rows.iter_slices(-(-len(rows) // RANKS))):
        part.write_csv(out / f"rank_{rank}", separator="\t", include_header=False, quote_style="never")


def cp(source, out):
    """No shuffle, but the yardstick for one."""
    subprocess.run(["cp", "--reflink=never", *source.glob("part-*"), out], check=True)
