import csv
import io

import numpy as np
import pytest
from pyarrow import parquet

from streampca.io import tables


def written(path, rows, codes):
    with tables.writing_codes(path, None, ("name", "label"), codes.shape[1]) as add:
        add(rows, codes)
    return path.read_bytes()


def test_every_float64_reads_back_exactly(tmp_path):
    bits = np.random.default_rng(0).integers(0, 2**64, (700, 50), np.uint64)
    codes = np.nan_to_num(bits.view(np.float64))
    codes[0, :6] = -0.0, 5e-324, 1e-5, 1e16, 3, np.finfo(float).max
    codes[-1, :3] = np.inf, -np.inf, np.nan
    text = written(tmp_path / "a.csv", [(str(row), None) for row in range(700)], codes)
    header, *rows = csv.reader(io.StringIO(text.decode()))
    assert header == ["name", "label", *(f"pc{number}" for number in range(1, 51))]
    assert [row[:2] for row in rows] == [[str(row), ""] for row in range(700)]
    assert np.array([list(map(float, row[2:])) for row in rows]).tobytes() == codes.tobytes()


@pytest.mark.parametrize(
    ("cell", "expected"),
    [
        ("007", b"007"),
        ("é \udcff", b"\xc3\xa9 \xff"),
        ("a,b", b'"a,b"'),
        ('a"b', b'"a""b"'),
        ("a\r\n", b'"a\r\n"'),
        ("=1+1", b"'=1+1"),
        (" @a", b"' @a"),
        ("-1.5", b"-1.5"),
        (0.25, b"0.25"),
    ],
)
def test_cells_are_quoted_and_never_run_as_formulas(tmp_path, cell, expected):
    text = written(tmp_path / "a.csv", [("a", None), ("b", cell)], np.array([[1.0], [2.5]]))
    assert text == b"name,label,pc1\r\na,,1.0\r\nb,%b,2.5\r\n" % expected


@pytest.mark.parametrize("n_rows", [0, 5])
def test_a_table_keeps_its_types_in_parquet(tmp_path, monkeypatch, n_rows):
    monkeypatch.setattr("streampca.io.parquet._GROUP_BYTES", 800)
    columns = {"name": str, "rank": int, "distance": float, "confirmed": bool}
    rows = [(None, None, None, None)] * 2 + [("=é\udcff", 1, 2, True), ("007", 2, 0.5, False)] * 2
    for name in ("a.parquet", "a.csv"):
        with tables.writing_table(tmp_path / name, None, columns) as add:
            for row in rows[:n_rows]:
                add([row])
    found = parquet.ParquetFile(tmp_path / "a.parquet")
    assert found.num_row_groups == -(-n_rows // 2)
    assert found.schema_arrow.types == ["string", "int64", "double", "bool"]
    expected = [("=é\\xff", *row[1:]) if row[1] == 1 else row for row in rows[:n_rows]]
    table = parquet.read_table(tmp_path / "a.parquet")
    assert [tuple(row.values()) for row in table.to_pylist()] == expected
    lines = (tmp_path / "a.csv").read_bytes().splitlines()
    assert (lines[0], len(lines)) == (b"name,rank,distance,confirmed", 1 + n_rows)
