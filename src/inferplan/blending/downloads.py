"""A checkpoint's files, from a folder or through the Hub's cache. The weights come last, once all else is checked."""

import shutil
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import huggingface_hub
from huggingface_hub import constants

from inferplan import units
from inferplan.blending import checkpoint
from inferplan.blending.checkpoint import Checkpoint, failing_as, needing_weights, refusal
from inferplan.errors import InferplanError
from inferplan.models.sources.hub import Repository
from inferplan.models.sources.store import Folder, Unreachable

Progress = Callable[[float, float], None]

# No code is among them, and no pickle.
_SMALL_FILES = (
    "generation_config.json",
    "tokenizer.json",
    "tokenizer_config.json",
    "tokenizer.model",
    "vocab.json",
    "merges.txt",
    "special_tokens_map.json",
    "added_tokens.json",
    "chat_template.jinja",
    checkpoint.INDEX,
)


class Files:
    """Once made, `folder` holds a checked config and the tokenizer."""

    def __init__(self, source: Checkpoint) -> None:
        self._name = source.model.name
        self._hub: Repository | None = None  # stays so unless files can come from it
        with needing_weights():
            self.folder, listed = _local(source.folder) if source.folder else self._open(source)
        checkpoint.check_config(checkpoint.read_json(self.folder / "config.json"), self._name)
        for name in _SMALL_FILES:
            if self._hub and name in listed:
                _download(self._hub, name)
        self._weights = checkpoint.weight_files(self.folder, listed, self._name)

    def _open(self, source: Checkpoint) -> tuple[Path, list[str]]:
        hub = Repository(str(source.model.hub_id), source.revision)
        try:
            listed = hub.names()
            hub.read("config.json", 0, 1)  # a gated model lists its files, and refuses only here
        except Unreachable:
            if (cached := hub.cached_folder()) is None:
                raise
            return _local(cached)
        folder = _download(hub, "config.json").parent
        hub.revision = folder.name  # the commit, so that all files are of one version
        self._hub = hub
        return folder, listed

    def fetch_weights(self, on_download: Callable[[str], None], progress: Progress) -> None:
        lacking = [name for name in self._weights if not (self.folder / name).is_file()]
        if not (self._hub and lacking):
            return
        sizes = [_size(self._hub, name) for name in lacking]
        total, free = sum(sizes), shutil.disk_usage(self.folder).free
        if total > free:
            room = f"{constants.HF_HUB_CACHE} has room for {_bytes(free)}; HF_HUB_CACHE names another folder"
            raise refusal(f"{self._hub.hub_id} is a download of {_bytes(total)}, and {room}")
        on_download(f"Downloading {_bytes(total)} of {self._hub.hub_id} to {constants.HF_HUB_CACHE}")
        done = 0

        def arrived(count: int) -> None:
            nonlocal done
            done += count
            progress(min(done, total), total)

        for name in lacking:
            _download(self._hub, name, arrived)


def downloaded() -> dict[str, Path]:
    """The folders of the models in the Hub's cache that blend can run as they are, by Hub id."""
    found = {}
    for reference in sorted(Path(constants.HF_HUB_CACHE).glob("models--*/refs/main")):
        with suppress(InferplanError, OSError, ValueError):
            repository = reference.parents[1]
            folder, listed = _local(repository / "snapshots" / reference.read_text(encoding="utf-8").strip())
            checkpoint.check_config(checkpoint.read_json(folder / "config.json"), repository.name)
            checkpoint.weight_files(folder, listed, repository.name)
            found[repository.name.removeprefix("models--").replace("--", "/")] = folder
    return found


def _local(folder: Path) -> tuple[Path, list[str]]:
    return folder, Folder(folder).names()


def _size(hub: Repository, name: str) -> int:
    with failing_as(f"cannot find the size of {hub.label(name)}"):
        address = huggingface_hub.hf_hub_url(hub.hub_id, name, revision=hub.revision, endpoint=hub.endpoint)
        return huggingface_hub.get_hf_file_metadata(address).size or 0


def _download(hub: Repository, name: str, arrived: Callable[[int], None] = lambda count: None) -> Path:
    from huggingface_hub.utils.tqdm import tqdm

    class Unseen(tqdm):
        """Hands the count on, since the caller has a bar of its own."""

        def __init__(self, *arguments: Any, **options: Any) -> None:
            super().__init__(*arguments, **options | {"disable": True})  # type: ignore[no-untyped-call]

        def update(self, n: float | None = 1) -> None:
            arrived(int(n or 0))

    with failing_as(f"cannot download {hub.label(name)}"):
        return Path(
            huggingface_hub.hf_hub_download(
                hub.hub_id, name, revision=hub.revision, endpoint=hub.endpoint, tqdm_class=Unseen
            )
        )


def _bytes(count: int) -> str:
    return f"{units.figure(count / units.GB)} GB" if count >= units.GB else f"{units.figure(count / 1e6)} MB"
