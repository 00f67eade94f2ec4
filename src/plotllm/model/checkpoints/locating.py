"""Finding a model's files: in a folder, on the Hugging Face hub, or inside this package."""

import os
from dataclasses import dataclass
from fnmatch import fnmatch
from pathlib import Path

from huggingface_hub import HfApi, snapshot_download
from huggingface_hub.errors import GatedRepoError, HfHubHTTPError, HFValidationError

from plotllm.errors import ModelError

BUNDLED = Path(__file__).parents[2] / "bundled"


@dataclass(frozen=True)
class Source:
    name: str
    folder: Path
    on_hub: bool = False

    @classmethod
    def find(cls, model: str | os.PathLike[str] | None) -> "Source":
        """From the hub, fetch only the small files, so that a refusal comes before a long download."""
        if model is None or (model == "bundled" and not _holds_model(Path(model))):
            return cls("bundled", BUNDLED)
        path = Path(model).expanduser()
        if path.is_dir():
            return cls(str(model), path)
        if path.exists():
            raise ModelError(f"{model} is a file; give the model's folder")
        if model == "general":
            raise ModelError(
                "general has no point encoder or language model; use bundled or a released model"
            )
        is_hub_id = isinstance(model, str) and len(path.parts) == 2 and not model.startswith((".", "/", "~"))
        if not is_hub_id or path.parent.is_dir():
            raise ModelError(f"no model folder at {model} (a hub id has the form owner/name)")
        return cls(str(model), _download(str(model), ["*.json", "tokenizer.model"]), on_hub=True)

    def fetch(self, pattern: str) -> Path:
        """Return the folder, once it holds the files that match."""
        return (
            _download(self.name, [pattern]) if self.on_hub and _may_have(self.name, pattern) else self.folder
        )

    def weights_folder(self) -> Path:
        folder = self.fetch("model*.safetensors")
        return folder if any(folder.glob("model*.safetensors")) else self.fetch("pytorch_model*.bin")


def _holds_model(folder: Path) -> bool:
    """Tell a saved model or encoder from a folder that only has the name, such as a run's."""
    return any((folder / name).is_file() for name in ("plotllm.json", "encoder.json", "added_tokens.json"))


def _fault(error: BaseException) -> str:
    """Say what to do about an error of the hub's client, or one that it caused."""
    cause: BaseException | None = error
    while cause is not None and not isinstance(cause, HfHubHTTPError | HFValidationError):
        cause = cause.__cause__
    status = cause.response.status_code if isinstance(cause, HfHubHTTPError) else None
    if isinstance(cause, GatedRepoError):
        return "it is gated. Accept its terms on its page at huggingface.co, then run `hf auth login`"
    # The hub answers 401 for a name that does not exist, so as not to reveal the private ones.
    if status in (401, 404) or isinstance(cause, HFValidationError):
        return "the hub has no such model. Check the spelling; if it is private, run `hf auth login`"
    if status == 403:
        return "the hub or a proxy refuses access (403). Check your token with `hf auth whoami`"
    return str(error).strip().splitlines()[0] if str(error).strip() else type(error).__name__


def _may_have(repository: str, pattern: str) -> bool:
    """Asking for files that a repository lacks would make the hub's client warn."""
    try:
        return any(fnmatch(name, pattern) for name in HfApi().list_repo_files(repository))
    except Exception:  # downloading then uses the cache, or says what is wrong
        return True


def _download(repository: str, patterns: list[str]) -> Path:
    try:
        return Path(snapshot_download(repository, allow_patterns=patterns))
    except Exception as error:  # the hub client passes on its HTTP library's errors
        raise ModelError(f"{repository} is not a folder, and cannot be fetched: {_fault(error)}") from error
