"""Large temporary files keep out of a folder that may be memory."""

import tempfile

import pytest

from streampca.io import scratch


@pytest.mark.parametrize(
    ("is_chosen", "has_disk", "expected"),
    [(False, True, "disk"), (True, True, "usual"), (False, False, "usual")],
)
def test_only_the_default_folder_is_passed_over(
    tmp_path, monkeypatch, is_chosen, has_disk, expected
):
    usual, disk = tmp_path / "usual", tmp_path / "disk"
    if has_disk:
        disk.mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(usual))
    monkeypatch.setattr(scratch, "_OFTEN_IN_MEMORY", str(usual))
    monkeypatch.setattr(scratch, "_ON_DISK", str(disk))
    monkeypatch.setenv("TMPDIR", str(usual) if is_chosen else "")
    assert scratch.scratch_folder() == str(tmp_path / expected)
