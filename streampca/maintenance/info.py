"""What a store holds, from its newest commit alone."""

from dataclasses import dataclass

from streampca.indexing import pending
from streampca.io.records import Record
from streampca.pca.model import Drift
from streampca.store import Snapshot
from streampca.store.commit import StoredTransform


@dataclass(frozen=True)
class Info(Record):
    store: str
    version: int
    format_version: int
    n_images: int
    shape: tuple[int, ...] | None
    dtype: str | None
    n_segments: int
    n_linked: int  # Rows whose pixels stay in the user's own arrays.
    size_bytes: int  # Of this version, before any compression.
    compressed: bool
    n_pending: int  # Images added or removed that the model has not taken in.
    n_components: int | None = None
    explained_variance_ratio: float | None = None
    estimated_error: float | None = None
    estimated_variance_error: float | None = None
    tol: float | None = None
    model_version: int | None = None
    index_version: int | None = None  # The model in which `--space subspace` answers.
    drift: Drift | None = None
    noise_floor: float | None = None  # A variance, where the spectrum shows one.
    center: bool = True  # Whether the mean is taken out.
    transform: str = "none"
    n_masked: int = 0  # Of an image's values.
    weighted: bool = False
    standardize: bool = False
    gap_share: float = 0.0  # Of the values that are not masked, that which was filled.
    embed: str | None = None  # The network's name, if the model is of embeddings.
    embed_digest: str | None = None  # Of its weights.
    n_embedding_values: int | None = None


def describe(snapshot: Snapshot) -> Info:
    commit, recipe, model = snapshot.commit, snapshot.commit.recipe, snapshot.commit.model
    prepared = commit.transform or StoredTransform()
    embedding = recipe.embedding if recipe else None
    metadata = model.metadata if model else {}
    return Info(
        snapshot.store.name,
        commit.version,
        commit.format,
        snapshot.n_images,
        recipe.shape if recipe else None,
        recipe.dtype if recipe else None,
        len(commit.segments),
        sum(segment.n_rows for segment in commit.segments if segment.images is None),
        sum(ref.n_bytes for ref in commit.arrays().values()),
        commit.compressed,
        pending.n_pending(snapshot),
        metadata.get("k"),
        metadata.get("explained"),
        metadata.get("error"),
        metadata.get("variance_error"),
        commit.target.get("tol"),
        model.version if model else None,
        commit.index.version if commit.index else None,
        Drift(**metadata["drift"]) if "drift" in metadata else None,
        metadata.get("noise_floor"),
        commit.target.get("center", True),
        prepared.function,
        prepared.n_masked,
        prepared.weights is not None,
        prepared.standardize,
        prepared.gap_share,
        *((embedding.model, embedding.digest, embedding.n_values) if embedding else ()),
    )
