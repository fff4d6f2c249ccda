"""Choosing the storage for a location."""

from streampca.io import urls
from streampca.io.disk import DiskStorage
from streampca.io.remote import RemoteStorage
from streampca.io.storage import Storage


def open_storage(location: str, options: urls.Options = None) -> Storage:
    path = urls.local_path(location)
    return DiskStorage(path) if path is not None else RemoteStorage(location, options)
