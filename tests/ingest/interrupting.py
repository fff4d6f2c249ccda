"""Stopping an ingest between its commits."""

import pytest

from streampca.ingest import run


def interrupt(archive, source, n_commits):
    """Ingest `source`, and press Ctrl-C where the commit after the first `n_commits` would be."""
    real, calls = run.publish, iter(range(n_commits))

    def interrupted(*args, **options):
        if next(calls, None) is None:
            raise KeyboardInterrupt
        return real(*args, **options)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(run, "publish", interrupted)
        with pytest.raises(KeyboardInterrupt):
            archive.ingest(source)
