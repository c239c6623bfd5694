"""Real sentences and photos with no data set: from Python's help, and from packages' samples."""

import importlib.resources
import random
import re
from pathlib import Path
from pydoc_data.topics import topics

import numpy as np
from huggingface_hub import hf_hub_download
from PIL import Image
from tokenizers import Tokenizer

TOKENS = 32
_PHOTOS = {
    "skimage.data": (
        *("astronaut.png", "brick.png", "camera.png", "chelsea.png", "clock_motion.png"),
        *("coffee.png", "coins.png", "motorcycle_left.png", "rocket.jpg"),
    ),
    "sklearn.datasets.images": ("china.jpg", "flower.jpg"),
}


def sentences(repository: str, folder: Path, **counts: int) -> dict[str, Path]:
    """Write an .npz file of so many tokenized sentences for each name. They share no sentence."""
    parts = (re.split(r"(?<=\.)\s+", " ".join(text.split())) for text in topics.values())
    found = sorted(
        {s for part in parts for s in part if re.fullmatch(r"[A-Z][A-Za-z ,-]{30,200}\.", s)}
    )
    random.Random(0).shuffle(found)
    text = Path(hf_hub_download(repository, "tokenizer.json")).read_text(encoding="utf-8")
    tokenizer = Tokenizer.from_str(text).compile()
    rows = [[*tokenizer.encode(s, padding=None).ids, *[0] * TOKENS][:TOKENS] for s in found]
    ids = np.array(rows, np.int64)
    arrays = {"input_ids": ids, "attention_mask": np.minimum(ids, 1), "token_type_ids": 0 * ids}
    return _written(arrays, folder / "text", counts)


def photos(
    mean: tuple[float, ...], std: tuple[float, ...], folder: Path, **counts: int
) -> dict[str, Path]:
    """Write an .npz file of so many random crops for each name, with the channels first."""
    files = [importlib.resources.files(p) / name for p, names in _PHOTOS.items() for name in names]
    images, rng, crops = (
        [Image.open(str(file)).convert("RGB") for file in files],
        random.Random(0),
        [],
    )
    for number in range(sum(counts.values())):
        image = images[number % len(images)]
        side = int(min(image.size) * rng.uniform(0.55, 1))
        left, top = (rng.randint(0, size - side) for size in image.size)
        crop = image.resize(
            (224, 224), Image.Resampling.BILINEAR, (left, top, left + side, top + side)
        )
        crops.append(((np.asarray(crop) / 255 - mean) / std).astype(np.float32).transpose(2, 0, 1))
    return _written({"x": np.stack(crops)}, folder / "photos", counts)


def _written(arrays: dict[str, np.ndarray], stem: Path, counts: dict[str, int]) -> dict[str, Path]:
    paths, first = {}, 0
    for name, count in counts.items():
        paths[name] = stem.with_name(f"{stem.name}_{name}.npz")
        part = {key: array[first : first + count] for key, array in arrays.items()}
        np.savez(paths[name], allow_pickle=False, **part)
        first += count
    return paths
