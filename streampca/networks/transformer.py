"""Running an image model of `transformers` in PyTorch. Nothing else imports either."""

import functools
from collections.abc import Iterator, Sequence
from concurrent import futures
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
import transformers

from streampca.arrays import Array
from streampca.errors import NetworkError
from streampca.networks.base import Runners, as_pictures, checked_vectors
from streampca.runtime.read_ahead import in_order

# On a processor, larger batches fall out of the cache and run no faster.
_CPU_BATCH, _GPU_BATCH = 4, 32
_GPU_RUNNERS = 4  # They prepare their next batches while the GPU works on one.

_MOST_ASPECT = 8
_PLAIN_MODELS = ("dinov2", "vit")  # Their attention has no mask and no bias.


class Transformer:
    """An image's embedding is the model's pooled output, at unit length."""

    def __init__(self, name: str, folder: Path, device: str | None) -> None:
        self._name, self._device = name, _checked_device(device)
        self._processor, self._model = _load(name, folder)
        size = self._processor.to_dict().get("size") or {}
        self._size = {key: side for key, side in size.items() if side}
        if _is_faster_in_bfloat16(self._device):
            _multiply_in_bfloat16(self._model)
        if attention := _attention_for(self._model, self._device):
            self._model.set_attn_implementation(attention)
        self._model.to(self._device)
        torch.get_num_threads()  # This thread settles on its count before any runner sets its own.

    def first_step(self) -> dict[str, Any]:
        """The fields of `Embedding` that say how the model resizes, if it does so plainly.

        Pictures are then shrunk as they are decoded. Any other model is given them whole.
        """
        settings, size = self._processor.to_dict(), self._size
        if not settings.get("do_resize") or "crop_pct" in settings or "resample" not in settings:
            return {}
        resample = {"resample": int(settings["resample"])}
        if size.keys() == {"shortest_edge"}:
            return resample | {"shortest_side": size["shortest_edge"]}
        if size.keys() == {"width", "height"}:
            return resample | {"size": (size["width"], size["height"])}
        return {}

    def batches(self, inputs: Sequence[Array], runners: Runners) -> Iterator[Array]:
        """A batch for each core is faster than one batch on all of them, if there are so many."""
        step = _CPU_BATCH
        if self._device != "cpu":
            step, runners = _GPU_BATCH, Runners(min(runners.n_threads, _GPU_RUNNERS))
        elif len(inputs) <= step:
            runners = Runners(1, runners.n_threads * runners.cores_each)
        batches = (inputs[first : first + step] for first in range(0, len(inputs), step))
        return in_order(_pool(runners).submit, self._embed, batches, 2 * runners.n_threads)

    def _embed(self, inputs: Sequence[Array]) -> Array:
        if "shortest_edge" in self._size:
            inputs = list(map(_middle, inputs))
        prepared = self._processor(images=as_pictures(inputs), return_tensors="pt")
        with torch.inference_mode():
            output = self._model(**prepared.to(self._device))
            pooled = output.get("pooler_output")
            if pooled is None:  # The first token stands for the whole picture.
                pooled = output.last_hidden_state[:, 0]
            vectors = torch.nn.functional.normalize(pooled.flatten(1).float())
        return checked_vectors(vectors.cpu().numpy(), len(inputs), self._name)


def _middle(picture: Array) -> Array:
    """A thin strip without its far ends, which the model would enlarge only to crop them away."""
    most = _MOST_ASPECT * min(picture.shape[:2])
    top, left = (max(side - most, 0) // 2 for side in picture.shape[:2])
    return picture[top : picture.shape[0] - top, left : picture.shape[1] - left]


@functools.cache
def _pool(runners: Runners) -> futures.ThreadPoolExecutor:
    def start() -> None:
        torch.get_num_threads()  # A thread's first use would undo the next line.
        torch.set_num_threads(runners.cores_each)

    return futures.ThreadPoolExecutor(runners.n_threads, "network", start)


def _checked_device(device: str | None) -> str:
    present = {"cuda": torch.cuda.is_available(), "mps": torch.mps.is_available(), "cpu": True}
    if device and not present[device]:
        raise NetworkError(
            f"This PyTorch, {torch.__version__}, finds no {device} device. Drop --device, or "
            "install a build that is made for it."
        )
    return device or next(name for name, is_there in present.items() if is_there)


@contextmanager
def _quietly() -> Iterator[None]:
    """Without the library's bar, and its report of the classifier's weights that go unused."""
    logs = transformers.utils.logging
    level, has_bars = logs.get_verbosity(), logs.is_progress_bar_enabled()
    logs.set_verbosity_error()
    logs.disable_progress_bar()
    try:
        yield
    finally:
        logs.set_verbosity(level)
        if has_bars:
            logs.enable_progress_bar()


def _load(name: str, folder: Path) -> tuple[Any, Any]:
    """The preprocessing and the model, from that folder alone. No code in it is run."""
    safely: dict[str, Any] = {"local_files_only": True, "trust_remote_code": False}
    try:
        with _quietly():
            # On Pillow, so that the vectors do not depend on whether torchvision is installed.
            processor = transformers.AutoImageProcessor.from_pretrained(
                folder, backend="pil", **safely
            )
            model, report = transformers.AutoModel.from_pretrained(
                folder,
                use_safetensors=True,
                attn_implementation="eager",  # The model's own settings might name remote kernels.
                dtype=torch.float32,
                output_loading_info=True,
                **safely,
            )
    except Exception as error:  # The library has no class of its own for a model it cannot use.
        cause = str(error).strip().partition("\n")[0]
        raise NetworkError(f"Cannot load {name} as an image model: {cause}") from error
    if any(not key.startswith("pooler.") for key in report["missing_keys"]):
        raise NetworkError(f"{name} lacks weights for {min(report['missing_keys'])}.")
    if report["missing_keys"]:  # A classifier has no pooler, and the library made a random one.
        model.pooler = None
    return processor, getattr(model, "vision_model", model).eval()  # Such as CLIP has two halves.


def _attention_for(model: Any, device: str) -> str | None:
    """The fastest kind that is known to suit the model, if that is not its plainest."""
    features = torch.cpu.get_capabilities()
    is_slow = device == "cpu" and features.get("avx512_bf16") and not features.get("amx_bf16")
    if is_slow and model.config.model_type in _PLAIN_MODELS:
        transformers.AttentionInterface.register("streampca", _centred_attention)
        return "streampca"
    return "sdpa" if getattr(model, "_supports_sdpa", False) else None


def _centred_attention(
    _layer: Any, queries: Any, keys: Any, values: Any, _mask: None, scaling: float, **_: Any
) -> tuple[Any, None]:
    """Attention on (batch, head, token, value) by plain products in bfloat16.

    Without AMX, these take half the time of PyTorch's fused kernel. They round the scores, so the
    keys are centred first: that makes the scores small, and the softmax is the same.
    """
    keys = keys - keys.mean(dim=2, keepdim=True)
    weights = torch.softmax((queries * scaling) @ keys.transpose(2, 3), dim=-1)
    return (weights @ values).transpose(1, 2), None


def _is_faster_in_bfloat16(device: str) -> bool:
    if device == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    features = torch.cpu.get_capabilities()
    return device == "cpu" and any(features.get(name) for name in ("avx512_bf16", "amx_bf16"))


def _multiply_in_bfloat16(model: Any) -> None:
    """Only the linear layers change. They are most of the work, and lose the least.

    With the patches and the residual stream in bfloat16 too, DINOv2's cosine to its float32 vectors
    falls from 0.9997 to 0.998.
    """
    for layer in model.modules():
        if type(layer) is torch.nn.Linear:
            layer.to(torch.bfloat16)
            layer.register_forward_pre_hook(lambda _, given: given[0].bfloat16())
