"""The photo tutorial with its search by meaning, which `make test-embed` runs."""

from tests.project import tutorials


def test_the_photo_tutorial_with_a_pretrained_model(tmp_path):
    tutorials.check("photos", tmp_path, pretrained=True)
