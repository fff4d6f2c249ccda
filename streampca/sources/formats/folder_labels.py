"""The label that an image takes from its folder, on a disk, on a server or in an archive."""

_PLAIN_FOLDERS = ("images", "imgs", "img")  # Their names say nothing of a class.


def folder_label(path: str) -> str | None:
    """The name of the file's folder. A plain folder passes the turn to its own parent, if any."""
    grandparent, parent = f"//{path}".rsplit("/", 3)[-3:-1]
    return (grandparent if parent.lower() in _PLAIN_FOLDERS else parent) or None
