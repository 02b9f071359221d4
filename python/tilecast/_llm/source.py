"""Where a model's files are: in a folder, on the Hugging Face hub, or nowhere but for a config."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from tilecast._errors import FileError
from tilecast._files import read_json, reading
from tilecast._hub import Repository, is_repository_name
from tilecast._wording import printable

CONFIG = "config.json"
_NOT_CONFIGS = (".bin", ".gguf", ".onnx", ".pt", ".pt2", ".safetensors", ".tcast")


@dataclass(frozen=True)
class Source:
    name: str
    config: Path
    find: Callable[[str], Path | None]  # a file by its name; the hub's are downloaded
    is_on_hub: bool = False

    @property
    def model_name(self) -> str:
        """For people: its name on the hub, or else that of its folder or its file."""
        path = Path(os.path.abspath(self.config))  # noqa: PTH100 (resolving would follow links into a cache)
        return printable(self.name if self.is_on_hub else path.parent.name if path.name == CONFIG else path.stem)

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
    if not is_repository_name(name):
        raise FileError(f"there is no file or folder {name}, and it is not a Hugging Face name such as Qwen/Qwen3-4B")
    return _with_config(name, cache(Repository(name, CONFIG).find), is_on_hub=True)


def _with_config(name: str, find: Callable[[str], Path | None], *, is_on_hub: bool = False) -> Source:
    config = find(CONFIG)
    if config is None:
        raise FileError(f"{name} has no {CONFIG}, so it is not a checkpoint in the Hugging Face layout")
    return Source(name, config, find, is_on_hub)
