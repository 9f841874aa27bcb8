"""Finds a model's folder: on disk, in Hugging Face's cache, or by downloading it."""

import contextlib
import os
import re
from collections.abc import Iterator
from pathlib import Path

from minfer.models.llama.config import read_config
from minfer.models.llama.weights import weight_files

_TOKENIZER = ["tokenizer.json", "tokenizer_config.json"]
_SMALL_FILES = [*_TOKENIZER, "config.json", "generation_config.json", "chat_template.jinja"]
_WEIGHTS = ["model.safetensors", "model.safetensors.index.json", "model-*.safetensors"]


def locate(model: str | os.PathLike[str]) -> Path:
    """The folder of a model. One that is in the cache is used without asking the network."""
    path = Path(model).expanduser()
    if path.is_dir():
        return path
    if path.exists():
        raise ValueError(f"{model} is a file: name the model's folder, which holds config.json")
    if not isinstance(model, str) or not re.fullmatch(r"(\w[\w.-]*/)?\w[\w.-]*", model):
        raise ValueError(f"there is no folder {os.fspath(model)!r}")
    with naming_the_repair(model):
        return _cached(model) or _download(model)


@contextlib.contextmanager
def naming_the_repair(model: str | os.PathLike[str]) -> Iterator[None]:
    """A plain `hf download` takes a damaged file in its cache for a whole one."""
    try:
        yield
    except ValueError as error:
        if Path(model).expanduser().is_dir() or not re.search("is (.*damaged|empty)", str(error)):
            raise
        raise ValueError(f"{error}. To fetch it: hf download {model} --force-download") from None


def _cached(name: str) -> Path | None:
    from huggingface_hub import try_to_load_from_cache

    config = try_to_load_from_cache(name, "config.json")
    if not isinstance(config, str):
        return None
    folder = Path(config).parent
    read_config(folder)  # an unsupported model stays so, with or without a network
    try:
        weight_files(folder)
    except ValueError:
        return None
    return folder if all((folder / file).is_file() for file in _TOKENIZER) else None


def _download(name: str) -> Path:
    from huggingface_hub import errors, hf_hub_download, model_info, snapshot_download

    try:
        model_info(name, timeout=30)  # without a network this fails, where a download retries
        # The weights come last: an unsupported model costs no large download, and a folder
        # that has its weights has everything.
        folder = Path(hf_hub_download(name, "config.json")).parent
        read_config(folder)
        for patterns in _SMALL_FILES, _WEIGHTS:
            snapshot_download(name, revision=folder.name, allow_patterns=patterns)
        return folder
    except errors.GatedRepoError:
        raise OSError(f"{name} is gated: accept its licence, then run `hf auth login`") from None
    except errors.RepositoryNotFoundError:
        raise OSError(f"{name} is neither a folder nor a public model on Hugging Face") from None
    except Exception as error:  # the client's own errors, and those of its HTTP library
        if type(error) is ValueError:
            raise
        if isinstance(error, OSError) and error.filename:  # the disk's fault, not the network's
            where = f"{error.filename} ({error.strerror})"
            raise OSError(f"can't store {name} in {where}: HF_HOME moves the cache") from error
        cause = error.__cause__ or error
        reason = (str(cause).strip() or type(cause).__name__).splitlines()[0]
        raise OSError(
            f"can't download {name} ({reason}): check the name and the network, or name a folder"
        ) from error
