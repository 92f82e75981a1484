"""An image-text model, such as CLIP or SigLIP, as a judge of frames. It runs on this machine."""

import importlib.util
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any

from ..errors import InputError

_BATCH = 16


def require_transformers() -> None:
    if not all(map(importlib.util.find_spec, ("transformers", "sentencepiece"))):
        problem = "An image-text model needs Transformers: pip install transformers sentencepiece protobuf"
        raise InputError("missing-extra", problem)


def likeness(name: str, frames: Sequence[Path], wanted: str, unwanted: str) -> list[float]:
    """For each frame, its cosine with the `wanted` sentence, less that with the `unwanted` one if there is one."""
    import torch
    from PIL import Image

    (model, processor), scores = _load(name), []
    for first in range(0, len(frames), _BATCH):
        images = [Image.open(path).convert("RGB") for path in frames[first : first + _BATCH]]
        options = {"padding": "max_length", "truncation": True, "return_tensors": "pt"}
        with torch.no_grad():
            seen = model(**processor(text=[wanted, unwanted], images=images, **options))
        cosines = seen.image_embeds @ seen.text_embeds.T
        scores += (cosines[:, 0] - bool(unwanted) * cosines[:, 1]).tolist()
    return scores


@cache
def _load(name: str) -> tuple[Any, Any]:
    transformers = importlib.import_module("transformers")
    try:
        return transformers.AutoModel.from_pretrained(name), transformers.AutoProcessor.from_pretrained(name)
    except (OSError, ValueError) as error:
        raise InputError("bad-model", f"The image-text model `{name}` cannot be loaded. {error}") from None
