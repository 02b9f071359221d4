"""What a sweep times: a model, or a language model's config."""

import hashlib
from dataclasses import dataclass
from pathlib import Path

from tilecast._frontends.files import map_file, unchanged_files
from tilecast._frontends.pretrained import is_pretrained, open_store
from tilecast._frontends.pretrained.stores import CONFIG, Store

MODEL_FIGURES = ("latency_us", "samples_per_s", "device_us", "host_us", "bound_us", "macs", "dram_bytes")
LLM_FIGURES = ("ttft_ms", "decode_step_ms", "tokens_per_s", "device_bytes")
# A file has these only if some row's target has energy figures, or a price.
MODEL_COSTS = ("energy_j", "power_w", "cost_per_million_samples")
LLM_COSTS = ("energy_j", "power_w", "joules_per_token", "cost_per_million_tokens")
_DIGEST_LENGTH = 16


@dataclass(frozen=True)
class Subject:
    name: str
    folder: Path
    files: tuple[str, ...]  # within the folder; the model's own is first
    digest: str  # of their contents
    is_llm: bool
    is_pretrained: bool = False

    @property
    def path(self) -> Path:
        return self.folder / self.files[0]

    @property
    def model(self) -> Path | Store:
        """A pretrained one sees only `files`, whatever else a worker's folder has."""
        if not self.is_pretrained:
            return self.path
        paths = {file: self.folder / file for file in self.files}
        return Store(self.name, paths.get, self.files, None if self.files[0] == CONFIG else self.files[0])

    @property
    def needed_figures(self) -> tuple[str, ...]:
        return LLM_FIGURES if self.is_llm else MODEL_FIGURES

    @property
    def figures(self) -> tuple[str, ...]:
        return self.needed_figures + (LLM_COSTS if self.is_llm else MODEL_COSTS)


def digest_of(*paths: Path) -> str:
    digest = hashlib.sha256()
    for path in paths:
        digest.update(map_file(path, "the file"))
    return digest.hexdigest()[:_DIGEST_LENGTH]


@unchanged_files()
def open_subject(name: str) -> Subject:
    if is_pretrained(name) and not (store := open_store(name, extra="llm")).is_language_model:
        folder, own = store.fetch_model()
        digest = digest_of(*(folder / file for file in own))
        return Subject(name, folder.absolute(), tuple(own), digest, is_llm=False, is_pretrained=True)
    path, data_files = Path(name), []
    is_llm = not (path.suffix.lower() in (".onnx", ".pt2") or (path.is_file() and path.suffix.lower() != ".json"))
    if is_llm:
        from tilecast._llm.source import open_source

        path = open_source(name).config
    elif path.suffix.lower() != ".pt2":
        from tilecast._frontends.onnx.files import ModelFile

        data_files = ModelFile.read(path).external_files()
    files = (path.name, *data_files)
    digest = digest_of(*(path.parent / file for file in files))
    return Subject(name if is_llm else path.name, path.parent.absolute(), files, digest, is_llm)
