import gzip
import pickle

import numpy as np
import pytest

from streampca.errors import InputError
from streampca.sources import Labels
from tests.sources.helpers import idx, put

NAMES = ["/data/s1/a.png", "/data/s2/b c.png"]


@pytest.mark.parametrize(
    "text",
    [
        "s1/a.png,Zoë\ns2/b c.png,007\n",
        "\ufeffName;Label\r\n\r\ns1\\a.png;Zoë\r\n;\r\n.\\s2\\b c.png;007",
        "Faces, spring\n\nFile name\tCLASS\na.png\tZoë\nb c.png\t007\n",
        "sep=;\nDatei;Wer\n/data/s1/a.png ; Zoë\n/data/s2/b c.png ; 007\n",
        ',label,age,path\n0,"Zoë",3,"a.png"\n1,007,4,b c.png\n',
        "Zoë,a.png,,\n007,b c.png,,\n",
        "id,label\na,Zoë\nb c,007\n",
        "file,name\na.png,Zoë\nb c.png,007\n",
        "a.png,Zoe\u0308\xa0\nb c.png,007\n",
        "s1/a.png Zoë\ns2/b c.png 007\n",
        "From faces.zip\nname,age,label\na.png,3,Zoë\nb c.png,4,007\n",
        "a|Zoë\nb c|007\n",
        "id,photo,class\n1,a.png,Zoë\nid,photo,class\n2,b c.png,007\n",
        "Faces, by size\na.png;Zoë\nb c.png;007\n",
        "name,label,tags\na.png,Zoë,x;y\nb c.png,007,x;z\n",
    ],
)
def test_tables_as_people_write_them(tmp_path, text):
    labels = pickle.loads(pickle.dumps(Labels.load(put(tmp_path / "t.csv", text.encode()))))
    labels.check(NAMES)
    assert (labels.by_row, len(labels)) == (False, 2)
    assert [labels.get(name) for name in [*NAMES, "/data/xa.png"]] == ["Zoë", "007", None]


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "no labels"),
        (b"name,label\n", "no labels"),
        (b"label\n", "no labels"),
        (b"name\na.png\nb.png\n", "names but no labels"),
        (b"a.png,1\na.png,2\n", "both '1' and '2'"),
        (b"a.png,1,2\nb.png,3,4\n", "which column"),
        (b"name,label\na.png,Smith, J\n", "line 2"),
        (b"a.png,\nb.png,\n", "names but no labels"),
        (b'name,label\na.png,"x\nb.png,y\n', "quote"),
        ("a.png,Zoë".encode("cp1252"), "UTF-8"),
        ("a.png,x".encode("utf-16"), "UTF-8"),
    ],
)
def test_unusable_tables_name_the_cause(tmp_path, data, cause):
    with pytest.raises(InputError, match=cause):
        Labels.load(put(tmp_path / "t.csv", data))


@pytest.mark.parametrize(
    ("cells", "expected"),
    [("3.0 -10.0", "3 -10"), ("3.0 3.5", "3.0 3.5"), ("1.000 2.000", "1.000 2.000")],
)
def test_only_a_column_of_whole_floats_loses_its_points(tmp_path, cells, expected):
    text = "a.png,{}\nb c.png,{}\n".format(*cells.split())
    labels = Labels.load(put(tmp_path / "t.csv", text.encode()))
    assert list(map(labels.get, NAMES)) == expected.split()


def test_the_most_exact_name_wins():
    labels = Labels.load({"x.npy": "all", "x.npy#3": 3, "in/a.png": "a", "4": "four", "t.tar": "t"})
    names = ["x.npy#3", "x.npy#4", "x.npy#3#9", "t.tar#in/a.png", "t.tar#b.png", "t.tar#4.png"]
    assert [labels.get(f"/d/{name}") for name in names] == ["3", "all", "3", "a", "t", "four"]
    labels.check(f"/d/{name}" for name in names)


def test_ambiguous_or_foreign_names_are_refused():
    with pytest.raises(InputError, match=r"could be /s1/1\.pgm or /s2/1\.pgm"):
        Labels.load({"1.pgm": "a"}).check(["/s1/1.pgm", "/s2/1.pgm"])
    with pytest.raises(InputError, match="No name"):
        Labels.load({"x.pgm": "a"}).check(NAMES)


def test_one_label_a_row(tmp_path):
    values = np.array([3, 0, 9], np.uint8)
    np.save(tmp_path / "y.npy", values.astype(float)[:, None])
    np.savez(tmp_path / "y.npz", y=values.astype("S"))
    np.savetxt(tmp_path / "numpy.txt", values)
    sources = [
        *(values, [3, "0", 9], tmp_path / "y.npy", f"{tmp_path}/y.npz#y"),
        put(tmp_path / "y-idx1-ubyte.gz", gzip.compress(idx(values))),
        put(tmp_path / "y.txt", b"label\n3\n0\n9\n"),
        put(tmp_path / "pandas.csv", b"label\n3.0\n0.0\n9.0\n"),
        tmp_path / "numpy.txt",
    ]
    for source in sources:
        labels = Labels.load(source)
        assert (labels.by_row, len(labels), labels.rows(1, 3)) == (True, 3, ["0", "9"])
    with pytest.raises(InputError, match="3 labels"):
        labels.rows(2, 4)
    with pytest.raises(InputError, match="one label a row"):
        Labels.load(np.eye(3))


@pytest.mark.parametrize(
    "text",
    [
        "thumb,orig,label\n,a.png,x\nt.png,b c.png,y\n",
        "photo,label,mask\na.png,x,m.png\nb c.png,y,n.png\nd,z,o.png\n",
        "name,label,related\na.png,x,p.png|q.png|none\nb c.png,y,r.png|s.png|none\n",
    ],
)
def test_other_columns_of_file_names_do_not_mislead(tmp_path, text):
    labels = Labels.load(put(tmp_path / "t.csv", text.encode()))
    assert list(map(labels.get, NAMES)) == ["x", "y"]


def test_bars_between_file_names_do_not_beat_the_delimiter_of_the_headings(tmp_path):
    rows = "".join(f"{n},x,p{n}.png|q{n}.png|none\n" for n in range(4))
    with pytest.raises(InputError, match="No name"):  # The column `related` is not split up.
        Labels.load(put(tmp_path / "t.csv", f"id,label,related\n{rows}".encode())).check(
            ["/p0.png"]
        )
    assert Labels.load(tmp_path / "t.csv").get("/d/3.png") == "x"


def test_a_label_further_down_a_column_is_not_its_heading(tmp_path):
    words = [*["cat", "dog"] * 5, "category", "cat"]
    assert Labels.load(put(tmp_path / "y.txt", "\n".join(words).encode())).rows(0, 12) == words
