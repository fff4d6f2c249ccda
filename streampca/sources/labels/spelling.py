"""The one spelling of a label."""

from unicodedata import normalize


def normal_label(label: str | None) -> str:
    """In NFC, with single spaces and none at either end. Empty for no label."""
    return normalize("NFC", " ".join(label.split())) if label else ""
