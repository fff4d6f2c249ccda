"""Finding a pretrained model's files: in a folder, in the hub client's cache, or on the hub."""

import hashlib
import os
from pathlib import Path
from types import ModuleType
from typing import NamedTuple

from streampca.errors import NetworkError, require

SHORT_NAMES = {"dinov2": "facebook/dinov2-small"}
_SETTINGS = ("config.json", "preprocessor_config.json")
_WEIGHTS = "model*.safetensors"  # One file, or its shards.
# Neither code nor pickled weights are ever fetched.
_FETCHED = [*_SETTINGS, _WEIGHTS, "model.safetensors.index.json"]


class ModelFiles(NamedTuple):
    folder: Path
    revision: str | None  # The hub's commit.

    @property
    def weights(self) -> list[Path]:
        return sorted(self.folder.glob(_WEIGHTS))

    @property
    def weights_bytes(self) -> int:
        return sum(path.stat().st_size for path in self.weights)

    def digest(self) -> str:
        """SHA-256 of the weights' files, in the order of their names."""
        hashed = hashlib.sha256()
        for path in self.weights:
            with path.open("rb") as file:
                hashlib.file_digest(file, lambda: hashed)
        return hashed.hexdigest()

    def lacking(self) -> list[str]:
        return [name for name in (*_SETTINGS, _WEIGHTS) if not any(self.folder.glob(name))]


def required(module: str) -> ModuleType:
    return require(module, "embed", "Embedding with a pretrained model")


def full_name(model: str | os.PathLike[str]) -> str:
    """A folder's absolute path, or else a model's name on the hub."""
    name = os.fspath(model)
    if isinstance(model, str) and name in SHORT_NAMES:
        return SHORT_NAMES[name]
    is_path = not isinstance(model, str) or name.startswith((".", "~")) or os.path.isdir(name)
    return os.path.abspath(os.path.expanduser(name)) if is_path else name


def find(name: str, revision: str | None) -> ModelFiles:
    """The hub is asked only where its client's cache lacks the model."""
    if not os.path.isabs(name):
        files = _from_hub(name, revision)
    elif not (files := ModelFiles(Path(name), None)).folder.is_dir():
        raise NetworkError(f"There is no model at {name}. Give its folder with --embed.")
    if lacking := files.lacking():
        raise NetworkError(
            f"{name} has no {' and no '.join(lacking)}. An image model in the form that "
            "`transformers` saves is needed, with its weights as safetensors."
        )
    return files


def _from_hub(name: str, revision: str | None) -> ModelFiles:
    # The variable is for the client's compiled downloader, and the constant for the client itself.
    os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
    hub, constants, errors = (
        required(f"huggingface_hub{part}") for part in ("", ".constants", ".errors")
    )
    constants.HF_HUB_DISABLE_TELEMETRY = True  # type: ignore[attr-defined]

    def snapshot(*, from_cache: bool) -> ModelFiles:
        options = {"allow_patterns": _FETCHED, "local_files_only": from_cache}
        folder = Path(hub.snapshot_download(name, revision=revision, **options))
        return ModelFiles(folder, folder.name)

    try:
        try:
            if not (cached := snapshot(from_cache=True)).lacking():
                return cached
        except errors.LocalEntryNotFoundError:
            pass
        return snapshot(from_cache=False)
    except errors.HFValidationError as error:
        raise NetworkError(f"{name!r} is neither a folder nor a model's name.") from error
    except errors.RepositoryNotFoundError as error:
        raise NetworkError(
            f"There is no folder {name}, and the Hugging Face hub has no such model for you. Check "
            "the name, or for a private or gated model run `hf auth login`."
        ) from error
    except Exception as error:  # The client passes on the errors of its own HTTP library.
        pinned = f" --revision {revision}" if revision else ""
        raise NetworkError(
            f"{name} is not in the cache, and cannot be fetched from the Hugging Face hub. "
            "Check the name, and go online with HF_HUB_OFFLINE unset. Or elsewhere run "
            f"`hf download {name}{pinned} --local-dir FOLDER`, copy that folder here, and give "
            "`--embed FOLDER`."
        ) from error
