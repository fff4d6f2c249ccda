"""Writing codes as CSV against the table libraries: python benchmarks/export.py [table] [command]

Every contestant syncs its file, as `export` does.
"""

import os
import sys
from pathlib import Path

import harness  # isort: skip

import data
import numpy as np

from streampca.io.tables import writing_codes

OUTPUT = data.FOLDER / "codes.csv"
CASES = (
    ("50,000 x 100, crops", lambda: data.crops(50_000, 32), 100),
    ("100,000 x 30, grey crops", lambda: data.crops(100_000, 32, color=False), 30),
    ("5,000 x 400, crops", lambda: data.crops(5_000, 64, seed=5), 400),
)


def columns(names, labels, codes):
    return {"name": names, "label": labels} | {f"pc{n + 1}": c for n, c in enumerate(codes.T)}


def ours(names, labels, codes):
    with writing_codes(OUTPUT, None, ("name", "label"), codes.shape[1]) as add:
        add(list(zip(names, labels, strict=True)), codes)


def polars(*table):
    import polars

    polars.DataFrame(columns(*table)).write_csv(OUTPUT)


def pyarrow(*table):
    import pyarrow.csv

    pyarrow.csv.write_csv(pyarrow.table(columns(*table)), OUTPUT)


def pandas(*table):
    import pandas

    pandas.DataFrame(columns(*table)).to_csv(OUTPUT, index=False)


def synced(write, *table):
    OUTPUT.unlink(missing_ok=True)
    write(*table)
    with OUTPUT.open("rb") as file:
        os.fsync(file.fileno())


def export(store, output, repeats=1):
    command = (harness.STREAMPCA, "export", store, "--codes", output)
    return harness.run(*command, repeats=repeats, before=lambda: output.unlink(missing_ok=True))


def table(cases=CASES):
    harness.header("table", "ours, s", "polars", "pyarrow", "pandas", "times the fastest")
    for title, source, k in cases:
        export(data.store(source(), k), array := OUTPUT.with_suffix(".npy"))
        codes = np.load(array)
        names = [f"{source()}#{row}" for row in range(len(codes))]
        given = (names, [Path(name).parent.name for name in names], codes)
        times = [
            harness.seconds(lambda write=write, given=given: synced(write, *given), repeats)
            for write, repeats in ((ours, 7), (polars, 7), (pyarrow, 7), (pandas, 1))
        ]
        harness.row(title, *times, times[0] / min(times[1:]))


def command(cases=CASES):
    harness.header("whole command", "to .csv, s", "peak MB", "to .npy, s")
    for title, source, k in cases:
        store = data.store(source(), k)
        text, array = (export(store, OUTPUT.with_suffix(end), 5) for end in (".csv", ".npy"))
        harness.row(title, text.seconds, text.peak_mb, array.seconds)


if __name__ == "__main__":
    harness.describe_machine()
    for name in sys.argv[1:] or ("table", "command"):
        globals()[name]()
