"""Adding a network to a store that has images."""

import os
import tarfile

import numpy as np
import pytest
from PIL import Image

import streampca
from streampca.errors import InputError, NetworkError
from streampca.ingest import job
from tests import oracles
from tests.networks.small import (
    Counting,
    assert_holds,
    network,
    other_network,
    vectors_of,
    write_photos,
)
from tests.oracles import crops

STACK = crops(50, 20, 28, seed=3)


@pytest.fixture
def plain(tmp_path, photos):
    archive = streampca.Archive(tmp_path / "plain.zarr", workers=1)
    archive.index(tmp_path / "photos", 6, size=8, transform="sqrt")
    return archive


@pytest.mark.parametrize("suffix", ["tar", "tar.gz"])
def test_it_reads_the_sources_again_and_keeps_names_labels_and_removals(
    plain, photos, tmp_path, suffix
):
    np.save(tmp_path / "stack.npy", STACK)
    members = write_photos(tmp_path / "members", 60, seed=4)
    with tarfile.open(shard := tmp_path / f"z.{suffix}", f"w:{suffix[4:]}") as tar:
        for number, path in enumerate(members):
            tar.add(path, f"{number:03}.png")
    plain.ingest([tmp_path / "stack.npy", shard], every=2)
    plain.ingest(labels={photos[0]: "mine", f"{shard}#007.png": "ours"})
    plain.remove([photos[1], f"{tmp_path}/stack.npy#2"])
    before, pixels, version = list(plain.catalogue()), plain.images.compute(), plain.info().version

    done = plain.index(embed=network)
    expected = vectors_of([photos[0], *photos[2:], STACK[0], *STACK[4::2], *members])
    assert done.ingested.embedded == len(expected)
    assert done.ingested.notes == [
        "The transform, mask and weights were for pixels, and are dropped."
    ]
    assert_holds(plain, expected)
    assert list(plain.catalogue()) == before
    np.testing.assert_array_equal(plain.images, pixels)
    assert done.model.n_components == 6
    oracles.assert_contract(done.model, oracles.spectrum(expected))
    assert plain.store.storage.names("scratch") == ["zarr.json"]
    assert not plain.index(embed=network).ingested.has_changes

    plain.rollback(version)
    assert plain.index(tmp_path / "stack.npy").model.shape == (8, 8, 3)


def test_after_an_interruption_the_store_answers_and_a_rerun_goes_on(plain, photos):
    answer = plain.match(STACK[0:1])
    with pytest.raises(KeyboardInterrupt):
        plain.index(embed=(first := Counting(24)))
    assert plain.match(STACK[0:1]) == answer
    streampca.open(plain.store.name, workers=2).index(embed=(second := Counting()))
    assert first.n_pictures + second.n_pictures == 40 + 2 * 4  # Each was probed with four.
    assert_holds(plain, vectors_of(photos))


def test_another_networks_saved_work_is_not_taken_up(plain, photos):
    with pytest.raises(KeyboardInterrupt):
        plain.index(embed=Counting(24))
    plain.index(embed=other_network)
    assert_holds(plain, vectors_of(photos)[:, ::-1])


def test_a_source_that_is_gone_or_changed_is_named_until_the_folder_is_indexed(
    plain, photos, tmp_path
):
    os.remove(photos[0])
    with pytest.raises(InputError, match=f"some are gone, such as {photos[0]}"):
        plain.index(embed=network)
    plain.remove(photos[0])
    Image.fromarray(STACK[0]).save(photos[1])
    with pytest.raises(InputError, match=f"{photos[1]} no longer gives the images"):
        plain.index(embed=network)
    assert plain.info().embed is None
    os.remove(photos[2])
    plain.index(tmp_path / "photos", embed=network, prune=True)
    assert_holds(plain, vectors_of([photos[1], *photos[3:]]))


def test_images_with_no_file_come_from_the_array_if_it_is_given_or_else_their_pixels(tmp_path):
    archive = streampca.Archive(tmp_path / "s.zarr")
    archive.ingest(STACK[:10], size=8)
    archive.ingest(STACK[10:15])
    before = dict(zip(archive.catalogue(), archive.images.compute(), strict=True))
    own = [image.name for image in archive.catalogue()]
    (note,) = archive.ingest(STACK[:10], embed=network).notes
    assert note.startswith("5 images were uploaded or given in memory")
    is_given = np.array([sum(o.split("#")[0] == n.split("#")[0] for o in own) == 10 for n in own])
    expected = vectors_of(before.values())
    expected[is_given] = vectors_of(STACK[:10])
    assert_holds(archive, expected)


def test_missing_pixels_are_refused_before_any_work(tmp_path):
    archive, gappy = streampca.Archive(tmp_path / "s.zarr"), STACK[..., 0].astype(np.float32)
    gappy[0, 0, 0] = np.nan
    archive.ingest(gappy)
    with pytest.raises(InputError, match="have missing pixels"):
        archive.ingest(embed=Counting(0))


def test_images_that_come_meanwhile_are_embedded_too(plain, photos, tmp_path):
    late = write_photos(tmp_path / "z", 4, seed=5)

    def racing(pictures):
        if pictures[0].width == 48:
            streampca.open(plain.store.name).ingest(late)
        return network(pictures)

    plain.index(embed=racing)
    assert_holds(plain, vectors_of(photos + late))


def test_an_ingest_that_a_network_overtakes_commits_no_image_without_its_embedding(
    plain, photos, tmp_path, monkeypatch
):
    late, run = write_photos(tmp_path / "z", 4, seed=5), job.Run.run

    def overtaken(self):
        monkeypatch.undo()
        plain.index(embed=network)
        run(self)

    monkeypatch.setattr(job.Run, "run", overtaken)
    with pytest.raises(NetworkError, match="give it again"):  # It began again, for the network.
        streampca.open(plain.store.name).ingest(late)
    assert_holds(plain, vectors_of(photos))
    assert plain.ingest(late).added == 4
    assert_holds(plain, vectors_of(photos + late))
