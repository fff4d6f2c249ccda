from types import SimpleNamespace

import pytest

from streampca.io.runs import runs


@pytest.mark.parametrize(
    ("chunks", "start", "stop", "expected"),
    [
        (None, 0, 9, [(0, 4), (4, 8), (8, 9)]),
        ((2, 5), 3, 9, [(3, 4), (4, 8), (8, 9)]),
        ((2, 5), 4, 4, []),
        (((3, 1, 2, 0, 3), (5,)), 0, 9, [(0, 4), (4, 6), (6, 9)]),
        (((3, 3, 3), (5,)), 1, 7, [(1, 3), (3, 6), (6, 7)]),
    ],
)
def test_reads_end_only_where_chunks_do(chunks, start, stop, expected):
    assert runs(SimpleNamespace(chunks=chunks), start, stop, 4) == expected
