"""Where a model's files are: in a folder, on the Hugging Face hub, or nowhere but for a config."""

import os
import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tilecast._errors import FileError
from tilecast._extras import needs_extra
from tilecast._files import read_json, read_text, reading

CONFIG = "config.json"
_HUB_NAME = re.compile(r"(\w[\w.-]*/)?\w[\w.-]*")
_NOT_CONFIGS = (".bin", ".gguf", ".onnx", ".pt", ".pt2", ".safetensors", ".tcast")


@dataclass(frozen=True)
class Source:
    name: str
    config: Path
    find: Callable[[str], Path | None]  # a file by its name; the hub's are downloaded

    def text(self, file: str) -> str | None:
        path = self.find(file)
        return None if path is None else read_text(path)

    def json(self, file: str) -> dict[str, Any]:
        """Empty if there is no such file."""
        path = self.find(file)
        return {} if path is None else read_json(path)


def open_source(name: str) -> Source:
    path = Path(os.path.expanduser(name))  # noqa: PTH111 (pathlib's raises for an unknown user)
    with reading(name):
        is_file, is_folder = path.is_file(), path.is_dir()
    if is_file and path.suffix in _NOT_CONFIGS:
        remedy = "open it with LLM.load" if path.suffix == ".tcast" else f"give a checkpoint's folder or its {CONFIG}"
        raise FileError(f"{name} is not a language model's config; {remedy}")
    if is_file:
        return Source(name, path, lambda _file: None)
    if is_folder:
        return _with_config(name, lambda file: path / file if (path / file).is_file() else None)
    if path.suffix == ".json" or not _HUB_NAME.fullmatch(name):
        raise FileError(f"there is no file or folder {name}, and it is not a Hugging Face name such as Qwen/Qwen3-4B")
    return _with_config(name, lambda file: _download(name, file))


def _with_config(name: str, find: Callable[[str], Path | None]) -> Source:
    config = find(CONFIG)
    if config is None:
        raise FileError(f"{name} has no {CONFIG}, so it is not a checkpoint in the Hugging Face layout")
    return Source(name, config, find)


def _download(name: str, file: str) -> Path | None:
    with needs_extra("llm", f"{name} is not a local folder, and downloading it"):
        from huggingface_hub import errors, hf_hub_download
    try:
        return Path(hf_hub_download(name, file))
    except errors.GatedRepoError:
        raise FileError(
            f"{name} is gated. Accept its licence on its Hugging Face page, then run `hf auth login` or set HF_TOKEN. "
            f"For an estimate, a copy of its {CONFIG} is enough"
        ) from None
    except (errors.RepositoryNotFoundError, errors.HFValidationError):
        raise FileError(
            f"{name} is neither a local folder nor a model on the Hugging Face hub. Check the spelling; "
            "a private model needs `hf auth login` or HF_TOKEN"
        ) from None
    except Exception as error:  # each version of the hub's client has other errors for a failed connection
        # Without a connection, a file that is not in the cache counts as absent, so that a cached model still opens.
        if isinstance(error, errors.EntryNotFoundError) and file != CONFIG:
            return None
        cause = str(error.__cause__ or error).strip().partition("\n")[0]
        raise FileError(
            f"{name} is not a local folder, and its {file} could not be had from the Hugging Face hub ({cause}). "
            "Check the spelling, your access to the model and the connection"
        ) from None
