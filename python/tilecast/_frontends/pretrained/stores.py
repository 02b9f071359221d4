"""Tells a pretrained model's name from a file's, and finds the files that hold the model."""

import importlib.util
import logging
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from typing import Any

from tilecast._errors import FileError, UnsupportedError
from tilecast._files import read_json, reading
from tilecast._hub import PART, Repository, is_repository_name, listed_files

CONFIG = "config.json"
PROCESSOR_CONFIGS = ("preprocessor_config.json", "processor_config.json")
_WEIGHTS = ("model.safetensors", "model.safetensors.index.json", "pytorch_model.bin", "pytorch_model.bin.index.json")
_USUAL_ONNX = ("model.onnx", "onnx/model.onnx")
_CAUSAL = ("ForCausalLM", "LMHeadModel", "ForConditionalGeneration")
_MOST_LISTED = 6


def is_pretrained(model: object) -> bool:
    """A folder; or a name that nothing here has, as `owner/model`, `model` or `owner/model/path/file.onnx`."""
    if not isinstance(model, str | os.PathLike) or not isinstance(text := os.fspath(model), str):
        return False
    if os.path.isdir(os.path.expanduser(text)):  # noqa: PTH111, PTH112 (pathlib's may raise)
        return True
    parts = text.split("/")
    if not all(map(PART.fullmatch, parts)) or os.path.lexists(parts[0]):
        return False
    return text.endswith(".onnx") if len(parts) > 2 else is_repository_name(text)


@dataclass(frozen=True)
class Store:
    """A folder, or a repository whose files are downloaded as they are asked for."""

    name: str
    find: Callable[[str], Path | None]
    listing: Sequence[str]  # empty if the hub does not give it
    named_file: str | None = None

    def json(self, file: str) -> dict[str, Any]:
        """Empty if there is no such file."""
        path = self.find(file) if self._may_have(file) else None
        return {} if path is None else read_json(path)

    def _may_have(self, file: str) -> bool:
        return not self.listing or file in self.listing

    def _has(self, file: str) -> bool:
        return file in self.listing if self.listing else self.find(file) is not None

    def fetched(self, file: str) -> Path:
        if (path := self.find(file)) is None:
            raise FileError(f"{self.name} has no file {file}; check the name")
        return path

    @cached_property
    def config(self) -> dict[str, Any]:
        return self.json(CONFIG)

    @property
    def is_timm(self) -> bool:
        return "architecture" in self.config and "pretrained_cfg" in self.config

    @property
    def is_language_model(self) -> bool:
        """One that only continues text. A config that names no architecture is taken for one."""
        if self.named_file or not self.config or self.is_timm or self.config.get("is_encoder_decoder"):
            return False
        named = self.config.get("architectures")
        return not isinstance(named, list) or not named or any(str(each).endswith(_CAUSAL) for each in named)

    def onnx_file(self) -> str | None:
        """None for a model that PyTorch builds, which comes first where PyTorch is installed."""
        if self.named_file:
            return self.named_file
        has_weights = bool(self.config) and any(map(self._has, _WEIGHTS))
        if has_weights and all(map(importlib.util.find_spec, ("torch", "transformers"))):
            return None
        found = [each for each in self.listing if each.endswith(".onnx")]
        chosen = next(filter(self._has, _USUAL_ONNX), found[0] if len(found) == 1 else None)
        if chosen or has_weights:
            return chosen
        if found:
            more = f" and {len(found) - _MOST_LISTED} more" if found[_MOST_LISTED:] else ""
            raise FileError(
                f"{self.name} is a folder or repository of several ONNX files ({', '.join(found[:_MOST_LISTED])}"
                f"{more}); name one, as in {self.name}/{found[0]}"
            )
        if self._has("model_index.json"):
            raise UnsupportedError(
                f"{self.name} is a pipeline of several models; load it with diffusers, and compile its modules"
            )
        lacks = f"has a {CONFIG} but no {_WEIGHTS[0]}" if self.config else f"has no {CONFIG} and no .onnx file"
        raise FileError(f"{self.name} is a folder or repository that {lacks}; give a model's file, folder or hub name")

    def fetch_model(self) -> tuple[Path, list[str]]:
        """The local folder, and the files in it that the model is made from. The ONNX file or the config is first."""
        if (first := self.onnx_file()) is not None:
            from tilecast._frontends.onnx.files import ModelFile

            data = ModelFile.read(self.fetched(first)).external_files()
            files = [first, *((Path(first).parent / each).as_posix() for each in data)]
            files += filter(self._has, (CONFIG, *PROCESSOR_CONFIGS))  # which decide its usual sizes
        else:
            weights = next(filter(self._has, _WEIGHTS))
            shards = self.json(weights).get("weight_map", {}) if weights.endswith(".json") else {}
            if not isinstance(shards, dict) or not all(PART.fullmatch(str(each)) for each in shards.values()):
                raise FileError(f"the {weights} of {self.name} must name files beside it; download the model again")
            files = [CONFIG, weights, *sorted(set(shards.values())), *filter(self._has, PROCESSOR_CONFIGS)]
        paths = [self.fetched(file) for file in files]
        return paths[0].parents[files[0].count("/")], files


def open_store(name: str, *, extra: str = "hub") -> Store:
    """`extra` is the one to ask for if nothing is installed that can download."""
    folder = Path(os.path.expanduser(name))  # noqa: PTH111 (pathlib's raises for an unknown user)
    with reading(name):
        if folder.is_dir():
            files = [each for each in (*folder.glob("*"), *folder.glob("onnx/*")) if each.is_file()]
            listing = sorted(each.relative_to(folder).as_posix() for each in files)
            return Store(name, lambda file: folder / file if (folder / file).is_file() else None, listing)
    parts = name.split("/")
    repository, file = "/".join(parts[:2]), "/".join(parts[2:])
    not_here = f"the model '{name}' does not exist here."
    if file:  # more often than not a mistyped path, and the hub may be slow to say so
        logging.getLogger("tilecast").info("There is no file %s here, so it is looked for on the hub", name)
    try:
        listing = listed_files(repository, extra=extra)
    except UnsupportedError as error:
        raise UnsupportedError(f"{not_here} {error}") from None
    if listing and file and file not in listing:
        raise FileError(f"there is no file {name} here, and {repository} on the hub has no {file}; check the spelling")
    # The first file fixes the revision, and is the one that shows a repository to be missing or gated.
    first = file or (CONFIG if not listing or CONFIG in listing else min(listing, key=lambda each: each.count("/")))
    try:
        store = Store(repository, cache(Repository(repository, first, extra=extra).find), listing, file or None)
        if file:
            store.fetched(file)
    except FileError as error:
        raise FileError(f"{not_here} {error}") from None
    return store
