"""A repository of the Hugging Face Hub, through `huggingface_hub` and its cache."""

import contextlib
import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from profiler_cli.core.downloads.cache import DownloadError
from profiler_cli.core.downloads.certificates import certificate_advice, certificate_fault
from profiler_cli.core.downloads.eviction import is_offline
from profiler_cli.core.errors import InputError
from profiler_cli.core.progress import Notify

# The client reads these when it is imported.
os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
os.environ.setdefault("HF_HUB_VERBOSITY", "error")

import huggingface_hub as hub
from huggingface_hub import constants, errors

_SIGN_IN = 'sign in with "hf auth login" or HF_TOKEN'


class Repository:
    """One revision of a model's repository. Without a network, it is what the cache has of it."""

    def __init__(self, name: str, notify: Notify) -> None:
        """`name` is OWNER/REPO, with @REVISION for another branch, a tag or a commit."""
        self._id, _, revision = name.partition("@")
        self._revision, self._notify = revision or None, notify
        self._is_offline = is_offline() or constants.HF_HUB_OFFLINE

    def list_files(self) -> list[str]:
        """Return the names of its files."""
        cause = "MPROF_OFFLINE or HF_HUB_OFFLINE forbids fetching it"
        if not self._is_offline:
            self._notify(f"Looking up {self._id} on the Hugging Face Hub", None)
            try:
                with self._explaining():
                    return list(hub.list_repo_files(self._id, revision=self._revision))
            except DownloadError as error:
                cause, self._is_offline = str(error).rstrip("."), True
        try:
            snapshot = self.download([])
        except DownloadError as error:
            raise DownloadError(f"{self._id} is not in Hugging Face's cache. {cause}.") from error
        files = (path for path in snapshot.rglob("*") if path.is_file())
        return sorted(path.relative_to(snapshot).as_posix() for path in files)

    def download(self, patterns: Sequence[str]) -> Path:
        """Fetch the files that match, and return the snapshot. Its name is the commit."""
        self._notify(f"Fetching {self._id} from the Hugging Face Hub", None)
        with self._explaining():
            snapshot = hub.snapshot_download(
                self._id,
                revision=self._revision,
                allow_patterns=[] if self._is_offline else list(patterns),
                local_files_only=self._is_offline,
            )
        return Path(snapshot)

    @contextlib.contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            yield
        except errors.GatedRepoError as error:
            page = f"{constants.ENDPOINT}/{self._id}"
            message = f"the repository is gated. Accept its terms at {page}, and {_SIGN_IN}."
            raise InputError(message) from error
        except errors.RevisionNotFoundError as error:
            raise InputError(f'the repository has no revision "{self._revision}".') from error
        except errors.HFValidationError as error:
            raise InputError(f'"{self._id}" is not a valid name of a repository.') from error
        except Exception as error:  # the HTTP client's errors share no base class with the Hub's
            status = getattr(getattr(error, "response", None), "status_code", None)
            if status in (401, 403, 404):
                raise InputError(
                    f"the Hub has no such repository{' or revision' if self._revision else ''}, "
                    f"or it is not open to you (HTTP {status}). "
                    f"Check the name. For a private one, {_SIGN_IN}."
                ) from error
            if fault := certificate_fault(error):
                advice = certificate_advice(fault)
                raise DownloadError(f"Cannot fetch {self._id} from the Hub: {advice}") from error
            cause = str(error).strip().partition("\n")[0].rstrip(".") or type(error).__name__
            raise DownloadError(f"Cannot fetch {self._id} from the Hub: {cause}.") from error
