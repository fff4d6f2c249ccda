"""A scikit-learn estimator on the same solver. It needs no store."""

from streampca.errors import require

require("sklearn", "sklearn", "StreamPCA")

from streampca.estimator.pca import StreamPCA  # noqa: E402

__all__ = ["StreamPCA"]
