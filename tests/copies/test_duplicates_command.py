import csv
import json
import os
import shutil
import tarfile
from pathlib import Path

import fsspec
import numpy as np
import pytest
from click.testing import CliRunner
from PIL import Image, ImageDraw, ImageFilter, ImageFont, ImageOps
from PIL.PngImagePlugin import PngInfo
from skimage import data

import streampca
from streampca.errors import InputError
from streampca.recognition.copies import candidates, comparing, discard, pair_tasks, records
from streampca.sources.formats.tars import Tar
from streampca_cli.main import cli
from tests.copies import corpus


@pytest.fixture(scope="module")
def photo():
    return Image.fromarray(data.astronaut()).resize((320, 320))


@pytest.fixture
def folder(tmp_path, photo):
    """A photograph, a smaller copy of it, and another photograph."""
    (folder := tmp_path / "photos").mkdir()
    photo.resize((240, 240)).save(folder / "a-small.jpg", quality=80)
    photo.save(folder / "whole.jpg", quality=92)
    Image.fromarray(data.coffee()).save(folder / "other.jpg")
    return folder


def stored(folder, *sources):
    archive = streampca.Archive(folder.parent / "s", workers=1)
    archive.ingest(list(sources) or folder, size=(64, 64))
    return archive


def files(groups):
    return [[Path(name).name for name in group.names] for group in groups]


def listed(archive, **options):
    path = Path(archive.store.name).with_name("copies.txt")
    groups = archive.duplicates(discard=path, force=True, **options)
    lines = os.fsdecode(path.read_bytes()).split("\n")[:-1]
    assert lines == [name for group in groups for name in group.discardable]
    return sorted(Path(line).name for line in lines)


def run(archive, *words):
    return CliRunner().invoke(cli, ["duplicates", archive.store.name, *map(str, words)])


def invoice(number):
    page = Image.new("L", (500, 700), 255)
    pen, font = ImageDraw.Draw(page), ImageFont.load_default(18)
    rng = np.random.default_rng(number)
    pen.rectangle((30, 30, 470, 100), 60)
    for top in range(140, 640, 50):
        pen.line((30, top, 470, top), 0, 2)
        pen.text((40, top + 15), f"Item {rng.integers(10**6)}   {rng.integers(10**5)}.00", 0, font)
    return page


def test_the_answer_as_json_text_table_and_sheet(folder, photo, tmp_path):
    ImageOps.mirror(ImageOps.expand(photo, 30, "white")).save(folder / "framed.png")
    archive, table, sheet = stored(folder), tmp_path / "t.csv", tmp_path / "t.png"
    group = json.loads(run(archive, "--json", "-o", table, "--sheet", sheet).stdout)
    paths = [folder / name for name in ("whole.jpg", "framed.png", "a-small.jpg")]
    assert list(group) == ["names", "members"]
    assert group["names"] == list(map(str, paths))
    for member, path, side in zip(group["members"], paths, (320, 380, 240), strict=True):
        assert 0.7 < member.pop("similarity") <= 1
        sizes = {"width": side, "height": side, "bytes": path.stat().st_size}
        assert member == {"name": str(path), "confirmed": True} | sizes
    rows = list(csv.DictReader(table.read_text().splitlines()))
    assert [row["name"] for row in rows] == group["names"]
    assert [row["keep"].lower() for row in rows] == ["true", "false", "false"]
    assert Image.open(sheet).width // 136 == 3
    lines = run(archive, "-o", table).stdout.splitlines()
    assert [line.split()[:2] for line in lines[1::2]] == [
        ["keep", "320x320,"],
        ["copy", "240x240,"],
    ]
    assert listed(archive) == ["a-small.jpg", "framed.png"]


@pytest.mark.parametrize("n_members", [0, 2, 5])
def test_json_in_pieces_is_the_whole_json(monkeypatch, n_members):
    monkeypatch.setattr(records, "RUN", 2)
    members = [records.Member(f"[] {n}", 1.0, True, 4, 3, None) for n in range(n_members)]
    group = records.Group.of(members, [], "a [].png", 0.5)
    assert "".join(group.json_pieces()) == json.dumps(group.to_json())


LOSSES = {
    "colour": lambda photo: photo.convert("L"),
    "edges": lambda photo: photo.crop((12, 12, 308, 308)).resize(photo.size),
    "caption": lambda photo: corpus.captioned(photo, np.random.default_rng(1)),
}


@pytest.mark.parametrize("loss", LOSSES)
def test_a_copy_that_lacks_something_never_costs_the_original(folder, photo, loss):
    (folder / "a-small.jpg").unlink()
    lesser = LOSSES[loss](photo)
    for name in ("lesser.bmp", "twin.bmp"):  # They have more bytes than the original.
        lesser.save(folder / name)
    os.utime(folder / "whole.jpg", (1, 1))
    archive = stored(folder)
    # A caption is also something that the original lacks.
    assert listed(archive) == ([] if loss == "caption" else ["lesser.bmp", "twin.bmp"])
    assert listed(archive, keep="newest") == ["lesser.bmp"]
    photo.resize((240, 240)).save(folder / "whole.jpg", quality=92)
    archive = stored(folder)
    assert files(archive.duplicates()) == [["lesser.bmp", "twin.bmp", "whole.jpg"]]
    assert listed(archive) == ["twin.bmp"]


def test_an_original_is_not_given_up_for_a_poor_enlargement(folder, photo):
    photo.resize((400, 400)).save(folder / "blown.jpeg", quality=40)
    archive = stored(folder)
    assert files(archive.duplicates()) == [["blown.jpeg", "whole.jpg", "a-small.jpg"]]
    assert listed(archive) == ["a-small.jpg"]


@pytest.mark.parametrize(("side", "name"), [(400, "big.png"), (640, "big.jpg"), (1600, "big.jpg")])
def test_an_original_is_not_given_up_for_a_careful_enlargement(folder, side, name):
    large = Image.open(folder / "whole.jpg").resize((side, side), Image.Resampling.LANCZOS)
    large.save(folder / name, quality=97)
    archive = stored(folder)
    assert files(archive.duplicates())[0][0] == name
    assert listed(archive) == ["a-small.jpg"]


EDITS = {
    "mirrored": ImageOps.mirror,
    "turned": lambda photo: photo.rotate(90),
    "brighter": lambda photo: photo.point(lambda level: 1.15 * level),
    "flatter": lambda photo: photo.point(lambda level: 20 + 0.85 * level),
}


@pytest.mark.parametrize("edit", EDITS)
def test_an_edit_of_the_same_size_never_costs_the_original(folder, edit):
    EDITS[edit](Image.open(folder / "whole.jpg")).save(folder / "edit.png")
    Image.open(folder / "edit.png").save(folder / "edit.jpg", quality=70)
    archive = stored(folder)
    assert files(archive.duplicates())[0][0] == "edit.png"
    assert listed(archive) == ["a-small.jpg", "edit.jpg"]
    os.utime(folder / "whole.jpg", (1, 1))
    assert listed(archive, keep="oldest") == ["a-small.jpg", "edit.jpg", "edit.png"]


def test_an_original_is_not_given_up_for_a_softer_version_with_more_bytes(folder):
    Image.open(folder / "whole.jpg").filter(ImageFilter.GaussianBlur(0.4)).save(folder / "soft.png")
    archive = stored(folder)
    assert files(archive.duplicates()) == [["soft.png", "whole.jpg", "a-small.jpg"]]
    assert listed(archive) == ["a-small.jpg"]


def exif_with(tag, value):
    (exif := Image.Exif())[tag] = value
    return {"exif": exif}


def xmp_with(attributes="", elements=""):
    spaces = (
        'xmlns:r="http://www.w3.org/1999/02/22-rdf-syntax-ns#" '
        'xmlns:dc="http://purl.org/dc/elements/1.1/" xmlns:xmp="http://ns.adobe.com/xap/1.0/" '
        'xmlns:mm="http://ns.adobe.com/xap/1.0/mm/"'
    )
    inner = f"<r:RDF {spaces}><r:Description {attributes}>{elements}</r:Description></r:RDF>"
    return {"xmp": f'<x:xmpmeta xmlns:x="adobe:ns:meta/" x:xmptk="1">{inner}</x:xmpmeta>'.encode()}


def keywords(*words):
    items = "".join(f"<r:li>{word}</r:li>" for word in words)
    return xmp_with(elements=f"<dc:subject><r:Bag>{items}</r:Bag></dc:subject>")


def iptc_caption(text):
    record = b"\x1c\x02\x78" + len(text).to_bytes(2) + text
    block = b"Photoshop 3.0\08BIM\x04\x04\0\0" + len(record).to_bytes(4) + record + b"\0"
    return {"extra": b"\xff\xed" + (len(block) + 2).to_bytes(2) + block}


@pytest.mark.parametrize(
    ("kept", "own", "is_listed"),
    [
        ({}, exif_with(0x010E, "Our wedding"), False),
        ({}, exif_with(0x010E, "    "), True),
        (exif_with(0x013B, "Studio"), exif_with(0x013B, "Studio"), True),
        ({}, exif_with(0x0131, "An editor"), True),
        ({}, {"comment": "At the lake"}, False),
        ({}, {"comment": "CREATOR: gd-jpeg v1.0 (using IJG JPEG v62)"}, True),
        ({}, iptc_caption(b"At the lake"), False),
        (iptc_caption(b"At the lake"), iptc_caption(b"At the lake"), True),
        (keywords("lake"), keywords("lake", "1998"), False),
        (keywords("1998", "lake"), keywords("lake"), True),
        ({}, xmp_with('xmp:Rating="5"'), False),
        (xmp_with(elements="<xmp:Rating>5</xmp:Rating>"), xmp_with('xmp:Rating="5"'), True),
        ({}, xmp_with('xmp:CreatorTool="An editor" mm:InstanceID="7"'), True),
        ({}, {"xmp": b"<dc:title>Cut off"}, False),
    ],
)
def test_the_only_record_of_a_remark_is_not_listed(folder, photo, kept, own, is_listed):
    photo.save(folder / "whole.jpg", quality=92, **kept)
    photo.resize((240, 240)).save(folder / "a-small.jpg", **own)
    assert listed(stored(folder)) == ["a-small.jpg"] * is_listed


def test_the_text_of_a_png_is_not_lost(folder, photo):
    for keyword in ("Description", "Software", "XML:com.adobe.xmp"):
        (texts := PngInfo()).add_text(keyword, "Some words")
        photo.resize((200, 200)).save(folder / f"{keyword[:8]}.png", pnginfo=texts)
    assert listed(stored(folder)) == ["Software.png", "a-small.jpg"]


def test_a_deep_master_is_not_given_up_for_a_larger_jpeg(tmp_path, photo):
    (folder := tmp_path / "scans").mkdir()
    Image.fromarray(np.asarray(photo.convert("L"), np.uint16) * 257).save(folder / "master.png")
    photo.convert("L").resize((400, 400)).save(folder / "large.jpg", quality=92)
    archive = streampca.Archive(tmp_path / "s", workers=1)
    archive.ingest(folder, size=(64, 64))
    assert files(archive.duplicates()) == [["large.jpg", "master.png"]]
    assert listed(archive) == []


@pytest.mark.parametrize(
    ("kept", "own", "is_listed"),
    [("00", "00", True), ("00", None, True), ("00", "02", False), (None, "00", False)],
)
def test_the_only_record_of_a_shot_is_not_listed(folder, photo, kept, own, is_listed):
    for name, side, second in (("whole.jpg", 320, kept), ("a-small.jpg", 240, own)):
        exif = Image.Exif()
        if second:
            exif.get_ifd(0x8769)[0x9003] = f"2019:01:07 10:00:{second}"
        photo.resize((side, side)).save(folder / name, exif=exif)
    assert listed(stored(folder)) == ["a-small.jpg"] * is_listed


def test_the_oldest_or_the_newest_is_kept(folder):
    os.utime(folder / "a-small.jpg", (1, 1))
    archive = stored(folder)
    assert listed(archive, keep="oldest") == ["whole.jpg"]
    assert listed(archive, keep="newest") == ["a-small.jpg"]
    assert archive.duplicates(5, keep="newest")[0].positions == [2, 0]
    with pytest.raises(InputError, match="--keep"):
        archive.duplicates(keep="best")


@pytest.mark.parametrize("spoil", [Path.unlink, lambda path: invoice(0).save(path)])
def test_an_original_out_of_reach_is_unconfirmed_and_never_kept(folder, spoil):
    archive = stored(folder)
    spoil(folder / "whole.jpg")
    (group,) = archive.duplicates()
    assert files([group]) == [["a-small.jpg", "whole.jpg"]]
    assert [member.confirmed for member in group.members] == [True, False]
    assert listed(archive) == []


def test_links_and_other_spellings_never_cost_the_picture(folder):
    (folder / "0-link.jpg").symlink_to("whole.jpg")
    (folder / "1-link.jpg").symlink_to("a-small.jpg")
    (folder / "x-hard.jpg").hardlink_to(folder / "whole.jpg")
    archive = stored(folder)
    folder.rename(moved := folder.with_name("moved"))
    archive.ingest(moved)
    folder.symlink_to(moved)
    assert files(archive.duplicates())[0][0] == "whole.jpg"
    assert listed(archive) == ["1-link.jpg", "a-small.jpg"]


def test_only_whole_files_with_plain_names_are_listed(folder, photo):
    small, other = photo.resize((200, 200)), Image.fromarray(data.rocket()).resize((200, 200))
    for name in ("pages.tif", "frames.gif", "frames.png", "stereo.mpo"):
        small.save(folder / name, save_all=True, append_images=[other])
    for name in ("two\nlines.jpg", "whole.jpg "):
        small.save(folder / name, "JPEG")
    small.save(folder / "motion.jpg", xmp=b'<rdf:Description GCamera:MotionPhoto="1"/>')
    clear = small.convert("RGBA")
    clear.putpixel((0, 0), (0, 0, 0, 0))
    clear.save(folder / "clear.png")
    with tarfile.open(folder / "more.tar", "w") as tar:
        tar.add(folder / "a-small.jpg", "member.jpg")
    archive = stored(folder, *folder.iterdir())
    assert len(archive.duplicates()[0].names) == 9  # An animation is a copy only of its equal.
    assert listed(archive) == ["a-small.jpg"]


@pytest.mark.parametrize("name", ["whole.jpg", "a-small.jpg"])
@pytest.mark.parametrize("spoil", [Path.unlink, lambda path: path.write_bytes(b"")])
def test_a_file_that_changes_before_the_list_is_written(folder, monkeypatch, name, spoil):
    check = discard._still_copies
    monkeypatch.setattr(discard, "_still_copies", lambda *a: (check(*a), spoil(folder / name))[0])
    assert listed(stored(folder)) == []


def test_measurements_are_listed_only_if_their_files_are_identical(tmp_path):
    (folder := tmp_path / "frames").mkdir()
    frame = data.camera()[::8, ::8].astype(np.uint16) * 16
    for name, offset in (("a.png", 0), ("b.png", 0), ("c.png", 1)):
        Image.fromarray(frame + offset).save(folder / name)
        os.utime(folder / name, (ord(name[0]),) * 2)
    assert listed(stored(folder), keep="oldest") == ["b.png"]


@pytest.mark.parametrize("has_gaps", [False, True])
def test_frames_of_a_movie_are_not_aligned_but_a_rescaled_one_is_found(
    tmp_path, monkeypatch, has_gaps
):
    frames = np.random.default_rng(0).poisson(10.0 * data.camera()[::16, ::16], (200, 32, 32))
    frames = frames.astype(np.float32)
    frames[:, :4] = np.nan if has_gaps else frames[:, :4]
    frames[150] = 3 * frames[20] + 1000
    np.save(source := tmp_path / "movie.npy", frames)
    (archive := streampca.Archive(tmp_path / "s", workers=1)).ingest(source)
    counts, confirm = [], pair_tasks.confirm
    monkeypatch.setattr(pair_tasks, "confirm", lambda *a: counts.append(1) or confirm(*a))
    assert [group.positions for group in archive.duplicates()] == [[20, 150]]
    assert len(counts) < 100  # Each frame proposes three.


def test_what_is_refused(folder, tmp_path):
    shutil.copy(folder / "other.jpg", tmp_path / "bare")
    archive, mine = stored(folder, folder, tmp_path / "bare"), tmp_path / "mine.txt"
    mine.write_text("notes")
    for words, cause in (
        (["--discard", mine], "--force"),
        (["--discard", folder, "--force"], "cannot hold"),
        (["--discard", folder / "whole.jpg", "--force"], "cannot hold"),
        (["--discard", tmp_path / "bare", "--force"], "a source"),
        (["--discard", tmp_path / "s/list.txt"], "inside the store"),
        (["--discard", mine, "--force", "--threshold", 1], "confirmed"),
        (["--discard", mine, "--force", folder], "stored images"),
        (["--threshold", 1, folder], "match --within"),
    ):
        done = run(archive, *words)
        assert done.exit_code == 1
        assert cause in done.stderr
    assert mine.read_text() == "notes"


def test_a_crowd_of_invoices_holds_one_pair_and_takes_linear_work(tmp_path, monkeypatch):
    (folder := tmp_path / "pages").mkdir()
    for number in range(8):
        invoice(number).save(folder / f"{number}.png", compress_level=1)
    Image.open(folder / "7.png").save(folder / "copy.jpg", quality=60)
    calls, confirm = [], pair_tasks.confirm
    monkeypatch.setattr(pair_tasks, "confirm", lambda *a: calls.append(1) or confirm(*a))
    assert [sorted(group) for group in files(stored(folder).duplicates())] == [
        ["7.png", "copy.jpg"]
    ]
    assert len(calls) <= 4 * 9


def test_a_copy_is_found_among_forms_that_have_one_signature(tmp_path):
    (folder := tmp_path / "pages").mkdir()
    for number in range(12):
        page = corpus.invoice(20000 + 7 * number).crop((0, 0, 620, 400))
        page.save(folder / f"{number:02}.png", compress_level=1)
        if number > 8:
            page.save(folder / f"copy-{number:02}.jpg", quality=70)
    found = sorted(map(sorted, files(stored(folder).duplicates())))
    assert found == [[f"{n:02}.png", f"copy-{n:02}.jpg"] for n in (9, 10, 11)]


def test_a_stored_query_is_not_called_its_own_copy(folder):
    (link := folder.with_name("link.jpg")).symlink_to(folder / "whole.jpg")
    lines = run(stored(folder), link).stdout.splitlines()
    assert [line.split()[0] for line in lines[1:]] == ["itself", "copy"]


def test_shapes_on_transparency_are_no_copies(tmp_path):
    (folder := tmp_path / "glyphs").mkdir()
    for side in (20, 40, 60):
        glyph = Image.new("RGBA", (64, 64), (255, 255, 255, 0))
        ImageDraw.Draw(glyph).ellipse((0, 0, side, side), "white")
        glyph.save(folder / f"{side}.png")
    assert stored(folder).duplicates() == []


@pytest.mark.parametrize("shape", [(48,), (6, 6), (28, 28), (32, 32, 3)])
def test_rows_of_an_array(tmp_path, shape):
    rows = np.random.default_rng(0).integers(0, 256, (200, *shape), np.uint8)
    rows[100:140] = rows[7]
    rows[20:23] = 0
    archive = streampca.Archive(tmp_path / "s", workers=2)
    archive.ingest(rows)
    (group,) = archive.duplicates()
    assert group.positions == [7, *range(100, 140)]
    assert all(member.confirmed for member in group.members)
    assert listed(archive) == []
    (found,) = archive.duplicates(np.stack([255 - rows[5], rows[150]]))
    assert (found.query, found.positions) == ("array#1", [150])


def test_an_archive_is_walked_once(folder, monkeypatch):
    with tarfile.open(path := folder.with_name("photos.tar"), "w") as tar:
        for number in range(12):
            tar.add(folder / ("whole.jpg" if number == 5 else "a-small.jpg"), f"{number}.jpg")
    archive, walks, walk = stored(folder, path), [], Tar.members
    monkeypatch.setattr(Tar, "members", lambda tar: walks.append(1) or walk(tar))
    (group,) = archive.duplicates()
    assert (group.names[0], len(group.names), len(walks)) == (f"{path}#5.jpg", 12, 1)
    assert all(member.confirmed for member in group.members)


@pytest.mark.parametrize(
    ("side", "n_rows", "is_confirmed"), [(64, 20, True), (96, 3, True), (96, 20, False)]
)
def test_rows_that_can_only_be_read_in_order(tmp_path, photo, side, n_rows, is_confirmed):
    rows = np.stack([np.asarray(photo.resize((side, side)))] * n_rows)
    np.savez_compressed(path := tmp_path / "rows.npz", rows)
    (group,) = stored(tmp_path / "rows", path).duplicates()
    assert [member.confirmed for member in group.members] == [is_confirmed] * n_rows


def test_pictures_that_need_more_memory_wait_for_it(folder, photo, monkeypatch):
    monkeypatch.setattr(comparing, "_LEAST_CONFIRMING_BYTES", 1)
    photo.resize((800, 800)).save(folder / "large [1].png", compress_level=1)
    (group,) = (archive := stored(folder)).duplicates()
    assert [member.confirmed for member in group.members] == [True] * 3
    assert listed(archive) == ["a-small.jpg"]  # The keeper is an enlargement of whole.jpg.


def test_reverse_search(folder, photo, tmp_path):
    archive, table = stored(folder), tmp_path / "leaks.csv"
    (asked := tmp_path / "asked").mkdir()
    photo.rotate(90).crop((8, 0, 320, 310)).save(asked / "turned.jpg")
    Image.fromarray(data.rocket()).save(asked / "new.jpg")
    (asked / "broken.jpg").write_bytes(b"\xff\xd8")
    done = run(archive, asked, "--json", "-o", table, "--sheet", tmp_path / "leaks.png")
    found = json.loads(done.stdout)
    assert (done.exit_code, found["query"]) == (3, str(asked / "turned.jpg"))
    assert found["names"] == [str(folder / "whole.jpg"), str(folder / "a-small.jpg")]
    assert all(member["confirmed"] for member in found["members"])
    assert len(table.read_text().splitlines()) == 3
    for query in (photo, np.asarray(photo), (folder / "whole.jpg").read_bytes()):
        assert [one.confirmed for one in archive.duplicates(query)[0].members] == [True, True]


def test_reverse_search_leaves_no_signatures_behind(folder, photo):
    archive, n_held = stored(folder), len(candidates._searched)
    assert archive.duplicates(photo)
    assert len(candidates._searched) <= n_held


def test_a_remote_store_lists_local_files_alone(folder, s3):
    remote = f"{s3.url}/photos/again.jpg"
    with fsspec.open(remote, "wb", **s3.options) as file:
        file.write((folder / "whole.jpg").read_bytes())
    archive = streampca.Archive(f"{s3.url}/s", workers=1, storage_options=s3.options)
    archive.ingest([remote, folder], size=(64, 64))
    (group,) = archive.duplicates(discard=folder.with_name("copies.txt"))
    assert files([group]) == [["whole.jpg", "a-small.jpg", "again.jpg"]]
    assert all(member.confirmed for member in group.members)
    assert group.discardable == (str(folder / "a-small.jpg"),)


def test_on_a_cluster(folder, cluster):
    shutil.copy(folder / "whole.jpg", folder / "again.jpg")
    archive = stored(folder)
    with streampca.open(archive.store.name, scheduler=cluster.scheduler_address) as remote:
        assert remote.duplicates() == archive.duplicates()
        assert remote.duplicates(folder) == archive.duplicates(folder)
        assert listed(remote) == ["a-small.jpg", "whole.jpg"]


@pytest.mark.parametrize(
    ("side", "keeper"), [(280, "clean.jpg"), (320, "clean.jpg"), (400, "meme.png")]
)
def test_neither_an_original_nor_its_captioned_copy_is_given_up(tmp_path, side, keeper):
    photo = Image.fromarray(data.chelsea()).resize((320, 320))
    (folder := tmp_path / "photos").mkdir()
    photo.save(folder / "clean.jpg", quality=92)
    pen = ImageDraw.Draw(meme := photo.resize((side, side)))
    pen.rectangle((0, 0.88 * side, side, side), "black")
    pen.text((10, 0.9 * side), "Greetings from orbit", "white", ImageFont.load_default(side // 16))
    meme.save(folder / "meme.png")
    archive = stored(folder)
    assert [names[0] for names in files(archive.duplicates())] == [keeper]
    assert listed(archive) == []


@pytest.mark.parametrize(("seed", "angle"), [(3, 0), (14, 0), (22, 90)])
def test_another_time_stamp_in_a_small_copy_is_not_listed(tmp_path, seed, angle):
    """The comparison takes each of these for a copy. Equal pixels still are one."""
    photo = corpus.sample("chelsea.png").resize((320, 240))
    one, other = corpus.near_miss("time stamp", photo, np.random.default_rng(seed))
    (folder := tmp_path / "photos").mkdir()
    for name in ("one.bmp", "same.png"):
        one.rotate(angle, expand=True).save(folder / name)
    other.resize((144, 108)).rotate(angle, expand=True).save(folder / "other.jpg", quality=50)
    assert listed(stored(folder)) == ["same.png"]


def test_the_copy_of_a_document_is_listed(tmp_path):
    (folder := tmp_path / "pages").mkdir()
    corpus.invoice(20300).save(folder / "scan.bmp")
    corpus.invoice(20300).save(folder / "scan.jpg", quality=70)
    assert listed(stored(folder)) == ["scan.jpg"]
