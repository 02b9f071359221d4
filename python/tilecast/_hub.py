"""A repository of the Hugging Face hub, with all its files from one revision."""

import re
from pathlib import Path

from tilecast._errors import FileError
from tilecast._extras import needs_extra

PART = re.compile(r"\w[\w.-]*")
# A model's name may have dots too, as in whisper-tiny.en, so only a known suffix tells a file.
_FILE_NAME = re.compile(
    r".*\.(bin|ckpt|gguf|h5|json|keras|np[yz]|onn?x|ort|pb|pkl|pt[2h]?|rbln|safetensors|tcast|tflite|toml|tprof)",
    re.IGNORECASE,
)
_TIMEOUT_S = 10


def is_repository_name(text: str) -> bool:
    """`owner/model`, or one of the few old names without an owner, none of which has a dot."""
    parts = text.split("/")
    if len(parts) > 2 or not all(map(PART.fullmatch, parts)) or _FILE_NAME.fullmatch(text):
        return False
    return len(parts) == 2 or "." not in text


def listed_files(name: str, *, extra: str) -> list[str]:
    """Empty if the hub does not list them, for whatever reason. `Repository` then names the cause."""
    with needs_extra(extra, f"{name} is not a local file or folder, and downloading it"):
        import huggingface_hub
    try:
        return sorted(each.rfilename for each in huggingface_hub.model_info(name, timeout=_TIMEOUT_S).siblings or [])
    except Exception:
        return []


class Repository:
    """The revision is that of `first_file`. If the hub cannot be reached at all, the repository is what is cached."""

    def __init__(self, name: str, first_file: str, *, extra: str = "llm") -> None:
        with needs_extra(extra, f"{name} is not a local folder, and downloading it"):
            import huggingface_hub
        self._name = name
        self._without_access = f". For an estimate, a copy of its {first_file} is enough" if extra == "llm" else ""
        self._revision: str | None = None
        self._is_offline = False
        try:
            huggingface_hub.get_hf_file_metadata(huggingface_hub.hf_hub_url(name, first_file))
        except Exception as error:  # each version of the client has other errors for a failed connection
            self._is_offline = getattr(error, "response", None) is None
        if (first := self.find(first_file)) is not None:
            self._revision = first.parents[first_file.count("/")].name

    def find(self, file: str) -> Path | None:
        """None only if the repository has no such file."""
        from huggingface_hub import _CACHED_NO_EXIST, errors, hf_hub_download, try_to_load_from_cache

        name = self._name
        try:
            if self._revision and try_to_load_from_cache(name, file, revision=self._revision) is _CACHED_NO_EXIST:
                return None
            return Path(hf_hub_download(name, file, revision=self._revision, local_files_only=self._is_offline))
        except errors.GatedRepoError:
            raise FileError(
                f"{name} is gated. Accept its licence on its Hugging Face page, then run `hf auth login` or set "
                f"HF_TOKEN{self._without_access}"
            ) from None
        except (errors.RepositoryNotFoundError, errors.HFValidationError):
            raise FileError(
                f"{name} is neither a local folder nor a model on the Hugging Face hub. Check the spelling; "
                "a private model needs `hf auth login` or HF_TOKEN"
            ) from None
        except Exception as error:
            # The client reports any failure to ask the hub as a file that is not in the cache.
            was_not_asked = isinstance(error, errors.LocalEntryNotFoundError)
            if (self._is_offline and self._revision) if was_not_asked else isinstance(error, errors.EntryNotFoundError):
                return None
            # A mirror may answer 404 without the header that tells the client what is missing.
            if self._revision and getattr(getattr(error.__cause__ or error, "response", None), "status_code", 0) == 404:
                return None
            cause = "it cannot be reached" if self._is_offline else str(error.__cause__ or error).strip().split("\n")[0]
            raise FileError(
                f"{name} is not a local folder, and its {file} could not be had from the Hugging Face hub ({cause}). "
                "Check the spelling, your access to the model and the connection, and try again"
            ) from None
