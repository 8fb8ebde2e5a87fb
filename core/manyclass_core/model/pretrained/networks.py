"""Runs an encoder as its authors meant it to be run, on a GPU if there is one."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch
from transformers.utils import logging

from manyclass_core.data.images import decoded
from manyclass_core.errors import InputError
from manyclass_core.numerics.arrays import Array
from manyclass_core.process import threads_each

type Network = Callable[[Sequence[bytes]], Array]

_SAFELY: dict[str, Any] = {"local_files_only": True, "trust_remote_code": False}
# A batch's activations should stay within a processor's cache, and should fill a GPU.
_CPU_CHARACTERS, _CPU_IMAGES, _GPU_FACTOR = 4096, 4, 16


def load_network(folder: Path, takes: str) -> Network:
    logging.disable_progress_bar()  # type: ignore[no-untyped-call]
    logging.set_verbosity_error()  # type: ignore[no-untyped-call]
    torch.set_num_threads(threads_each())  # PyTorch heeds no container's quota.
    device = torch.accelerator.current_accelerator(check_available=True) or torch.device("cpu")
    network = (_for_images if takes == "image" else _for_text)(folder, device)
    # Without a CPU's own instructions for it, bfloat16 is slower than float32.
    halved = device.type == "cpu" and torch.cpu.get_capabilities().get("avx512_bf16", False)
    halved = halved or (device.type == "cuda" and torch.cuda.is_bf16_supported(False))

    def run(inputs: Sequence[bytes]) -> Array:
        with torch.inference_mode(), torch.autocast(device.type, torch.bfloat16, halved):
            return network(inputs).float().cpu().numpy()

    return run


def _for_text(folder: Path, device: torch.device) -> Callable[[Sequence[bytes]], torch.Tensor]:
    from sentence_transformers import SentenceTransformer

    exact = {"dtype": torch.float32}
    model = SentenceTransformer(str(folder), device=str(device), model_kwargs=exact, **_SAFELY)
    names = model.default_prompt_name, "classification", "Classification", "query"
    prompt = next(filter(None, (model.prompts.get(name or "") for name in names)), None)

    def run(inputs: Sequence[bytes]) -> torch.Tensor:
        factor = 1 if device.type == "cpu" else _GPU_FACTOR
        size = min(max(factor * _CPU_CHARACTERS // max(1, *map(len, inputs)), 4), 128 * factor)
        texts = [text.decode() for text in inputs]
        return model.encode(
            texts, prompt=prompt, batch_size=size, convert_to_tensor=True, show_progress_bar=False
        )

    return run


def _for_images(folder: Path, device: torch.device) -> Callable[[Sequence[bytes]], torch.Tensor]:
    from transformers import AutoModel
    from transformers.models.auto.image_processing_auto import AutoImageProcessor

    # By name, since the other backend resizes differently, and is chosen wherever it is installed.
    prepare = AutoImageProcessor.from_pretrained(folder, backend="pil", **_SAFELY)
    model, loaded = AutoModel.from_pretrained(
        folder, dtype=torch.float32, output_loading_info=True, **_SAFELY
    )
    # A classifier's checkpoint has no pooler, which would be left random. Its head reads token 0.
    if missing := [key for key in loaded["missing_keys"] if not key.startswith("pooler.")]:
        raise InputError(f"lacks weights, such as {min(missing)}")
    forward = getattr(model.to(device).eval(), "get_image_features", model)

    def run(inputs: Sequence[bytes]) -> torch.Tensor:
        size, vectors = _CPU_IMAGES * (1 if device.type == "cpu" else _GPU_FACTOR), []
        for start in range(0, len(inputs), size):
            images = [decoded(image) for image in inputs[start : start + size]]
            found = forward(**prepare(images, return_tensors="pt").to(device))
            pooled = None if loaded["missing_keys"] else found.get("pooler_output")
            vectors.append(found.last_hidden_state[:, 0] if pooled is None else pooled.flatten(1))
        return torch.cat(vectors)

    return run
