"""A model's weights: read from safetensors files, checked against its config, and stacked."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np
from numpy.typing import DTypeLike

from minfer.models.llama.config import Config, read_json
from minfer.runtime.weights import read_weights

EMBEDDING, HEAD, FINAL_GAIN = "model.embed_tokens.weight", "lm_head.weight", "model.norm.weight"
_FLOATS = "float32", "float16", "bfloat16"


class Weights(NamedTuple):
    """Matrices are outputs × inputs, and gains 1 × width. The last six have an axis of layers."""

    embedding: Any
    head: Any  # the embedding itself, if the two are tied
    final_gain: Any
    attention_gain: Any
    qkv: Any  # products that share their input are one product
    output: Any
    mlp_gain: Any
    gate_up: Any
    down: Any

    def map(self, convert: Any) -> "Weights":
        """`convert` of each array, once for a tied embedding."""
        converted = {key: convert(array) for key, array in {id(x): x for x in self}.items()}
        return Weights(*(converted[id(array)] for array in self))

    @property
    def nbytes(self) -> int:
        return sum({id(array): array.nbytes for array in self}.values())


def rounded(array: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """The weights in a 16-bit type, which must have the range for them."""
    with np.errstate(over="ignore"):
        result = array.astype(dtype, copy=False)
    if result is not array and np.isinf(result).any():
        raise ValueError(f"some weights are too large for {dtype}: use NumPy (--backend numpy)")
    return result


def _layer(c: Config) -> dict[str, dict[str, tuple[int, ...]]]:
    """For each stacked field of `Weights`, the names and shapes of its parts in a checkpoint."""
    q, kv = (c.heads * c.head_size, c.width), (c.kv_heads * c.head_size, c.width)
    return {
        "attention_gain": {"input_layernorm": (c.width,)},
        "qkv": {"self_attn.q_proj": q, "self_attn.k_proj": kv, "self_attn.v_proj": kv},
        "output": {"self_attn.o_proj": q[::-1]},
        "mlp_gain": {"post_attention_layernorm": (c.width,)},
        "gate_up": {"mlp.gate_proj": (c.hidden, c.width), "mlp.up_proj": (c.hidden, c.width)},
        "down": {"mlp.down_proj": (c.width, c.hidden)},
    }


def _shapes(c: Config) -> Iterator[tuple[str, tuple[int, ...]]]:
    """All that a checkpoint must hold."""
    for name in [EMBEDDING] if c.tied else [EMBEDDING, HEAD]:
        yield name, (c.vocabulary, c.width)
    yield FINAL_GAIN, (c.width,)
    for i in range(c.layers):
        for parts in _layer(c).values():
            yield from ((f"model.layers.{i}.{name}.weight", shape) for name, shape in parts.items())


def stack(config: Config, arrays: dict[str, np.ndarray]) -> Weights:
    """The weights from a checkpoint's arrays, which are removed from `arrays` to save memory."""
    if config.tied and HEAD in arrays:  # some writers store both, or only the head
        head = arrays.pop(HEAD)
        if not np.array_equal(arrays.setdefault(EMBEDDING, head), head):
            raise ValueError(f"{HEAD} should be tied to the embedding, but differs from it")
    unused = {name for name in arrays if not name.endswith("rotary_emb.inv_freq")}
    for name, shape in _shapes(config):
        if name not in arrays:
            raise ValueError(f"{name} is missing")
        if arrays[name].shape != shape:
            raise ValueError(f"{name} has the shape {arrays[name].shape}, not {shape}")
        if arrays[name].dtype.name not in _FLOATS:
            raise ValueError(f"{name} is {arrays[name].dtype}, not one of {', '.join(_FLOATS)}")
        unused.remove(name)
    if unused:
        raise ValueError(f"the model has no place for {min(unused)}")

    fields = {}
    for field, parts in _layer(config).items():
        names = [f"model.layers.{i}.{part}.weight" for i in range(config.layers) for part in parts]
        rows = [np.atleast_2d(arrays.pop(name)) for name in names]
        mixed = np.float32 if len({row.dtype for row in rows}) > 1 else None
        fields[field] = np.concatenate(rows, dtype=mixed).reshape(
            config.layers, -1, rows[0].shape[1]
        )
    embedding = arrays.pop(EMBEDDING)
    return Weights(embedding, arrays.pop(HEAD, embedding), arrays.pop(FINAL_GAIN)[None], **fields)


def weight_files(folder: Path) -> list[Path]:
    if (single := folder / "model.safetensors").is_file():
        return [single]
    index = folder / "model.safetensors.index.json"
    if not index.is_file():
        raise ValueError(f"{folder} has no model.safetensors, and minfer never unpickles a .bin")
    places = read_json(index).get("weight_map")
    if not isinstance(places, dict) or not places:
        raise ValueError(f"{index} has no weight_map")
    files = sorted({folder / Path(str(name)).name for name in places.values()})
    for file in files:
        if not file.is_file():
            raise ValueError(f"{folder} lacks the shard {file.name}")
    return files


def read_arrays(folder: Path) -> dict[str, np.ndarray]:
    return {k: v for file in weight_files(folder) for k, v in read_weights(file).arrays.items()}


def load(folder: Path, config: Config) -> Weights:
    arrays = read_arrays(folder)
    try:
        return stack(config, arrays)
    except ValueError as error:
        raise ValueError(f"the weights in {folder} don't match its config.json: {error}") from None


def random_arrays(
    config: Config, seed: int = 0, dtype: DTypeLike = ml_dtypes.bfloat16
) -> dict[str, np.ndarray]:
    """A checkpoint of noise, scaled so that each product keeps the size of its input."""
    random, arrays = np.random.default_rng(seed), {}
    for name, shape in _shapes(config):
        noise = 2 * random.random(shape, np.float32) - 1
        scaled = 1 + noise / 2 if len(shape) == 1 else noise * (3 / shape[1]) ** 0.5
        arrays[name] = scaled.astype(dtype)
    return arrays
