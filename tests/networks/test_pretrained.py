"""The real model, which `make test-embed` runs. It is downloaded unless it is cached."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import skimage.data
from PIL import Image, ImageOps

import streampca
from streampca.errors import InputError, NetworkError
from streampca.networks import hub, transformer
from streampca.networks.pretrained import Pretrained
from tests.runtime import peaks

torch, transformers = transformer.torch, transformer.transformers
NAME = "facebook/dinov2-small"
PHOTOS = ("astronaut", "chelsea", "coffee", "rocket", "camera", "hubble_deep_field")


def reference(folder, paths, pooled=lambda output: output.pooler_output):
    """The model's own pipeline in float32, on the whole upright pictures."""
    processor = transformers.AutoImageProcessor.from_pretrained(folder)
    model = transformers.AutoModel.from_pretrained(folder).eval()
    pictures = [ImageOps.exif_transpose(Image.open(path)).convert("RGB") for path in paths]
    with torch.inference_mode():
        found = pooled(model(**processor(pictures, return_tensors="pt"))).flatten(1).numpy()
    return found / np.linalg.norm(found, axis=1, keepdims=True)


def cosines(archive, expected):
    found = archive.embeddings.compute()
    np.testing.assert_allclose(np.linalg.norm(found, axis=1), 1, rtol=1e-5)
    return np.vecdot(found, expected)


@pytest.fixture(scope="module")
def folder():
    return hub.find(NAME, None).folder


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    """Each photograph as a PNG, as a large JPEG that lies on its side, and as a thumbnail."""
    root, exif = tmp_path_factory.mktemp("photos"), Image.Exif()
    exif[0x0112] = 6
    for name in PHOTOS:
        (own := root / name).mkdir()
        picture = Image.fromarray(getattr(skimage.data, name)())
        picture.save(own / "0.png")
        large = picture.resize((5 * picture.width + 3, 5 * picture.height + 1))
        large.transpose(Image.Transpose.ROTATE_90).save(own / "1.jpg", exif=exif, quality=90)
        picture.resize((101, 75)).save(own / "2.jpg")
    return sorted(map(str, root.glob("*/*")))


@pytest.fixture(scope="module")
def expected(folder, photos):
    return reference(folder, photos)


@pytest.fixture(scope="module")
def archive(tmp_path_factory, photos):
    archive = streampca.Archive(tmp_path_factory.mktemp("store") / "s.zarr")
    archive.index(photos, 8, embed="dinov2")
    return archive


@pytest.fixture
def copied(folder, tmp_path):
    return shutil.copytree(folder, tmp_path / "model")


def test_the_vectors_are_those_of_the_models_own_pipeline(archive, expected):
    assert cosines(archive, expected).min() >= 0.999
    info = archive.info()
    assert (info.embed, info.n_embedding_values, len(info.embed_digest)) == (NAME, 384, 64)


@pytest.mark.parametrize("is_bfloat16", [False, True])
def test_in_either_precision_and_from_a_folder(
    archive, photos, expected, copied, tmp_path, monkeypatch, is_bfloat16
):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"avx512_bf16": is_bfloat16})
    own = streampca.Archive(tmp_path / "own.zarr", embed=copied, device="cpu")
    own.ingest(photos[:6])
    assert cosines(own, expected[:6]).min() >= (0.999 if is_bfloat16 else 0.9995)
    asking = streampca.open(archive.store.name, embed=copied)
    assert [(m.matches[0].name, m.matches[0].distance) for m in asking.match(photos)] == [
        (path, 0) for path in photos
    ]
    mirrored = ImageOps.mirror(Image.open(photos[0]))
    assert asking.classify(mirrored, n=3)[0].label == "astronaut"
    assert own.merge(archive).added == len(photos) - 6


def test_other_weights_or_other_preprocessing_are_refused(archive, photos, copied, tmp_path):
    stretching = shutil.copytree(copied, tmp_path / "stretching")
    settings = json.loads((stretching / "preprocessor_config.json").read_text())
    (stretching / "preprocessor_config.json").write_text(
        json.dumps(settings | {"do_normalize": False})
    )
    with open(copied / "model.safetensors", "r+b") as file:
        file.seek(-4, os.SEEK_END)
        file.write(bytes(4))
    for other in (copied, stretching):
        with pytest.raises(NetworkError, match="Vectors from two networks cannot be compared"):
            streampca.open(archive.store.name, embed=other).match(photos[0])
    theirs = streampca.Archive(tmp_path / "theirs.zarr")
    theirs.ingest(photos[:2], size=64, embed=copied)
    with pytest.raises(InputError, match=f"embeddings from {copied}"):
        theirs.merge(archive)


def test_no_code_and_no_pickle_in_a_models_folder_is_run(photos, copied, tmp_path):
    (copied / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    settings = json.loads((copied / "config.json").read_text())
    settings |= {"model_type": "own", "auto_map": {"AutoConfig": "own.A", "AutoModel": "own.B"}}
    (copied / "config.json").write_text(json.dumps(settings))
    archive = streampca.Archive(tmp_path / "s.zarr")
    with pytest.raises(NetworkError, match="Cannot load"):
        archive.ingest(photos[0], embed=copied)
    pickled = copied.rename(tmp_path / "pickled")
    (pickled / "model.safetensors").rename(pickled / "pytorch_model.bin")
    with pytest.raises(NetworkError, match="with its weights as safetensors"):
        archive.ingest(photos[0], embed=pickled)
    assert os.listdir(tmp_path) == ["pickled"]


@pytest.mark.parametrize("kind", ["ViTForImageClassification", "ResNetForImageClassification"])
def test_a_classifier_gives_the_features_before_its_head(photos, tmp_path, kind):
    torch.manual_seed(0)
    if kind.startswith("ViT"):  # It has no pooler, and its pictures are stretched.
        sizes = {"hidden_size": 32, "intermediate_size": 64, "num_attention_heads": 2}
        config = transformers.ViTConfig(num_hidden_layers=2, **sizes)
        processor, pooled = transformers.ViTImageProcessorPil(), lambda o: o.last_hidden_state[:, 0]
    else:  # Its way of resizing is its own, so it is given whole pictures.
        config = transformers.ResNetConfig(hidden_sizes=[16, 32], depths=[1, 1])
        processor, pooled = transformers.ConvNextImageProcessorPil(), lambda o: o.pooler_output
    getattr(transformers, kind)(config).save_pretrained(folder := tmp_path / "model")
    processor.save_pretrained(folder)
    archive = streampca.Archive(tmp_path / "s.zarr")
    archive.ingest(photos[:6], embed=folder)
    assert cosines(archive, reference(folder, photos[:6], pooled)).min() >= 0.9995


def run(*words, **variables):
    command = [Path(sys.executable).with_name("streampca"), *words]
    return subprocess.run(command, capture_output=True, text=True, env=os.environ | variables)


def test_offline(archive, photos, tmp_path):
    empty = {"HF_HUB_OFFLINE": "1", "HF_HUB_CACHE": str(tmp_path / "cache")}
    refused = run("index", tmp_path / "s.zarr", photos[0], "--embed", "dinov2", **empty)
    assert refused.returncode == 1
    assert f"hf download {NAME} --local-dir FOLDER" in refused.stderr
    assert not (tmp_path / "s.zarr").exists()
    # A stored image needs no model, and a new one finds it in the cache.
    assert photos[0] in run("match", archive.store.name, photos[0], "--json", **empty).stdout
    ImageOps.mirror(Image.open(photos[0])).save(new := tmp_path / "new.png")
    found = run("match", archive.store.name, new, "--json", HF_HUB_OFFLINE="1")
    assert (found.stderr, json.loads(found.stdout)["matches"][0]["label"]) == ("", "astronaut")


def test_the_hub_is_sent_no_telemetry(folder):
    from huggingface_hub.utils import build_hf_headers

    assert "torch" not in build_hf_headers()["user-agent"]


def test_a_device_that_is_not_there(photos, tmp_path):
    device = "mps" if torch.cuda.is_available() else "cuda"
    with pytest.raises(NetworkError, match=f"finds no {device} device"):
        streampca.Archive(tmp_path / "s.zarr").ingest(photos[0], embed="dinov2", device=device)


def test_a_process_loads_one_copy_whoever_asks(archive, photos, monkeypatch):
    monkeypatch.setattr(transformer, "_load", None)
    other = streampca.open(archive.store.name)
    assert other.match(ImageOps.flip(Image.open(photos[0])))


def test_cluster_workers(cluster, photos, expected, tmp_path):
    with streampca.Archive(tmp_path / "s.zarr", scheduler=cluster.scheduler_address) as archive:
        archive.ingest(photos, embed="dinov2")
        held = archive.compute.client.run(lambda: set(map(id, Pretrained._in_use.values())))
        assert [len(own) for own in held.values()] == [1, 1]
        assert cosines(archive, expected).min() >= 0.999


@peaks.linux_only
def test_the_memory_that_a_refusal_names_is_enough_and_holds(photos, tmp_path):
    ImageOps.mirror(Image.open(photos[1])).save(new := tmp_path / "new.jpg")
    Image.open(photos[0]).resize((4000, 1)).save(thin := tmp_path / "thin.png")
    store = tmp_path / "s.zarr"
    for words in (("index", store, *photos, thin, "--embed", "dinov2"), ("match", store, new)):
        asked_mb = peaks.run(*words, "--memory", "300MB").asked_mb
        done = peaks.run(*words, "--memory", f"{asked_mb}MB")
        assert done.status == 0, done.stderr
        assert done.peak_bytes <= asked_mb * 10**6
