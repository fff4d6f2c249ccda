"""Parquet files with an encoded image in each row."""

import json
import sys

import fsspec
import numpy as np
import pyarrow as pa
import pytest
from PIL import Image
from pyarrow import parquet

import streampca
from streampca.errors import InputError
from streampca.recipe import Recipe
from streampca.sources import Listing, Queries, into_pieces, read
from streampca.sources.changes import Change
from tests.sources.helpers import encoded, noise, put, take

PICTURES = noise(12, 6, 9, 3)
CELLS = [encoded(picture) for picture in PICTURES]
IMAGE = pa.struct([("bytes", pa.binary()), ("path", pa.string())])


def write(path, columns, features=None, **settings):
    metadata = features and {"huggingface": json.dumps({"info": {"features": features}})}
    path.parent.mkdir(parents=True, exist_ok=True)
    parquet.write_table(pa.table(columns, metadata=metadata), path, **settings)
    return path.as_posix()


def structs(cells):
    return pa.array([{"bytes": cell, "path": "a.png"} for cell in cells], IMAGE)


def test_hugging_face_shards_give_pixels_and_class_names(tmp_path):
    features = {"img": {"_type": "Image"}, "kind": {"_type": "ClassLabel", "names": ["cat", "dog"]}}
    shards = [
        write(
            tmp_path / "data" / f"train-{n}.parquet",
            {"img": structs(CELLS[6 * n : 6 * n + 6]), "kind": [0, 1, 1, 0, -1, None]},
            features,
            row_group_size=4,
        )
        for n in range(2)
    ]
    write(tmp_path / "data" / "scores.parquet", {"score": [1.5], "md5": [b"0" * 16]})
    taken = take(tmp_path)
    assert np.array_equal(taken.pixels, PICTURES)
    assert taken.names == [f"{shard}#{row}" for shard in shards for row in range(6)]
    assert taken.labels == ["cat", "dog", "dog", "cat", None, None] * 2
    assert (taken.ignored, taken.skipped) == (1, {})


@pytest.mark.parametrize(
    "kind", [pa.binary(), pa.large_binary(), pa.dictionary(pa.int32(), pa.binary())]
)
def test_a_plain_column_is_found_by_its_content(tmp_path, kind):
    columns = {"md5": [b"BM" * 8] * 12, "jpg": pa.array(CELLS, kind), "Label": [3.0] * 12}
    path = write(tmp_path / "a.parquet", columns)
    taken = take([path, f"{path}#jpg"])
    assert np.array_equal(taken.pixels, PICTURES)
    assert (taken.names[11], taken.labels) == (f"{path}#11", ["3"] * 12)


def test_a_converted_webdataset_keeps_its_labels(tmp_path):
    taken = take(write(tmp_path / "a.parquet", {"0.jpg": structs(CELLS), "cls": range(12)}))
    assert taken.labels == list(map(str, range(12)))


def test_one_of_several_columns_has_to_be_named(tmp_path):
    path = write(
        tmp_path / "set" / "a.parquet",
        {"left": CELLS, "right": structs(CELLS[::-1]), "n": range(12)},
    )
    with pytest.raises(InputError, match=r"\(left, right\); name one, as in a.parquet#left"):
        take(path)
    with pytest.raises(InputError, match="no column up, only left, right, n"):
        take(f"{path}#up")
    with pytest.raises(InputError, match="column n does not hold"):
        take(f"{path}#n")
    for source in (f"{path}#right", f"{tmp_path}/set/*.parquet#right"):
        taken = take(source)
        assert np.array_equal(taken.pixels, PICTURES[::-1])
        assert (taken.names[2], taken.labels[2]) == (f"{path}#right#2", "set")
    (batch,) = Queries(taken.names[2], taken.recipe).batches(9)
    assert np.array_equal(batch.pixels, PICTURES[9].reshape(1, -1))


def test_the_name_of_a_row_or_of_its_page_is_a_query(tmp_path):
    pages = encoded(
        PICTURES[5], "TIFF", save_all=True, append_images=[Image.fromarray(PICTURES[6])]
    )
    path = write(tmp_path / "a.parquet", {"image": [*CELLS[:5], pages]}, row_group_size=2)
    taken = take(path)
    assert taken.names[4:] == [f"{path}#4", f"{path}#5#0", f"{path}#5#1"]
    (batch,) = Queries(taken.names[::-1], taken.recipe).batches(99)
    assert batch.names == taken.names[::-1]
    assert np.array_equal(batch.pixels, PICTURES[6::-1].reshape(7, -1))
    with pytest.raises(InputError, match="no row 6, only 0 to 5"):
        list(Queries(f"{path}#6", taken.recipe).batches(1))


def test_bad_cells_are_skipped_one_by_one_and_no_path_is_followed(tmp_path):
    outside = str(put(tmp_path / "outside.png", CELLS[0]))
    rows = [
        None,
        {"path": outside},
        *({"bytes": b} for b in (CELLS[2], b"", CELLS[4][:60], CELLS[5])),
    ]
    path = write(tmp_path / "a.parquet", {"image": pa.array(rows, IMAGE)})
    taken = take(path)
    assert np.array_equal(taken.pixels, PICTURES[[2, 5]])
    assert list(taken.skipped) == [f"{path}#{row}" for row in (0, 1, 3, 4)]
    assert "not followed" in taken.skipped[f"{path}#1"]
    with pytest.raises(InputError, match="paths in it are not followed"):
        take(write(tmp_path / "b.parquet", {"image": pa.array(rows[:2], IMAGE)}))


def test_a_damaged_row_group_loses_only_its_rows(tmp_path):
    path = write(
        file := tmp_path / "a.parquet", {"image": CELLS}, row_group_size=4, write_page_checksum=True
    )
    data = bytearray(file.read_bytes())
    data[parquet.read_metadata(path).row_group(1).column(0).dictionary_page_offset + 99] ^= 1
    taken = take(put(file, bytes(data)))
    assert np.array_equal(taken.pixels, PICTURES[[0, 1, 2, 3, 8, 9, 10, 11]])
    assert list(taken.skipped) == [f"{path}#{row}" for row in range(4, 8)]
    with pytest.raises(InputError, match="not a Parquet file, or it is truncated"):
        take(put(file, bytes(data[:-20])))


def test_cells_are_selected_from_and_their_losses_are_counted(tmp_path):
    clear = encoded(np.dstack([PICTURES[1], np.zeros((6, 9), np.uint8)]))
    path = write(tmp_path / "a.parquet", {"image": [CELLS[0], clear], "label": ["a", "b"]})
    taken = take(path, select=("y=2:5",))
    assert np.array_equal(taken.pixels, [PICTURES[0, 2:5], np.full((3, 9, 3), 255)])
    assert (taken.names, taken.labels) == ([f"{path}#0", f"{path}#1"], ["a", "b"])
    rows = read(Listing(path, recipe=taken.recipe), taken.recipe)
    assert [Change.FLATTENED in run.changes for run in rows] == [False, True]


def test_large_photographs_are_shrunk_as_files_are(tmp_path):
    path = write(tmp_path / "a.parquet", {"image": [encoded(noise(260, 300), "JPEG")] * 2})
    assert take(path).recipe.shape == (64, 64)


@pytest.mark.parametrize("every", [1, 5])
@pytest.mark.parametrize("row_group_size", [2, 12])
def test_pieces_give_what_the_whole_file_gives(tmp_path, row_group_size, every):
    path = write(tmp_path / "a.parquet", {"image": CELLS}, row_group_size=row_group_size)
    (part,) = Listing(path, every=every)
    pieces = list(into_pieces(part, 3, 3))
    assert len(pieces) == 3
    for parts in ([part], pieces):
        rows = list(read(parts, Recipe((6, 9, 3), "uint8")))
        assert [run.index for run in rows] == list(range(0, 12, every))
        assert np.array_equal([run.pixels[0] for run in rows], PICTURES[::every])
    assert [name for piece in pieces for name in piece.piece.names] == [str(r.index) for r in rows]


def test_a_remote_file_is_read(tmp_path):
    write(file := tmp_path / "a.parquet", {"image": structs(CELLS)}, row_group_size=5)
    url = f"memory://{tmp_path.name}/a.parquet"
    with fsspec.open(url, "wb") as remote:
        remote.write(file.read_bytes())
    taken = take(url)
    assert np.array_equal(taken.pixels, PICTURES)
    (batch,) = Queries(taken.names[7], taken.recipe).batches(9)
    assert np.array_equal(batch.pixels, PICTURES[7].reshape(1, -1))


def test_one_giant_row_group_is_held_a_page_at_a_time(tmp_path):
    cells = [b"P5 250 200 255\n" + noise(200, 250, seed=seed).tobytes() for seed in range(8)] * 100
    settings = {"use_dictionary": False, "write_batch_size": 8, "compression": "none"}
    path = write(tmp_path / "a.parquet", {"image": cells}, **settings)  # 40 MB
    before = pa.total_allocated_bytes()
    held = [pa.total_allocated_bytes() for _ in read(Listing(path), Recipe((200, 250), "uint8"))]
    assert len(held) == 800
    assert max(held) - before < 10e6


def test_an_ingest_takes_a_label_a_row_and_does_not_repeat_itself(tmp_path):
    path = write(tmp_path / "a.parquet", {"image": CELLS})
    archive = streampca.open(tmp_path / "store.zarr", create=True)
    assert archive.ingest(path, every=2, labels=list("abcdefghijkl")).added == 6
    assert archive.ingest(path, every=2).unchanged == 6
    with pytest.raises(InputError, match="cannot be linked"):
        streampca.open(tmp_path / "linked.zarr", create=True).ingest(path, link=True)


def test_a_missing_library_is_named(tmp_path, monkeypatch):
    path = write(tmp_path / "a.parquet", {"image": CELLS})
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    with pytest.raises(InputError, match=r"streampca\[parquet\]"):
        take(path)
