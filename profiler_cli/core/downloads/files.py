"""Files from the web, each checked against a hash."""

import os
import shutil
import zipfile
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from profiler_cli.core.downloads.cache import DownloadError, cached, require_network, sha256_of
from profiler_cli.core.paths import cache_folder
from profiler_cli.core.progress import Notify
from profiler_cli.core.units import format_bytes


@dataclass(frozen=True, slots=True)
class Download:
    """A file at a pinned version."""

    #: Its entry in the cache, which names the version and the platform.
    name: str
    url: str
    #: None where no hash is known. The hash of the first download is then pinned.
    sha256: str | None = None
    #: How the file starts, so that a proxy's sign-in page is never taken for it.
    magic: bytes = b""


def maven_archive(group: str, artifact: str, version: str, sha256: str) -> Download:
    """Name an Android archive on Maven Central, or on the user's mirror of it."""
    from packageurl import PackageURL
    from packageurl.contrib.purl2url import get_download_url

    qualifiers = {"type": "aar"}
    if mirror := os.environ.get("MPROF_MAVEN_MIRROR", "").strip().rstrip("/"):
        qualifiers["repository_url"] = mirror if "://" in mirror else f"https://{mirror}"
    package = PackageURL("maven", group, artifact, version, qualifiers)
    return Download(f"{artifact}-{version}", get_download_url(str(package)), sha256)


def fetch(download: Download, notify: Notify) -> Path:
    """Return the file, from the cache if it is there."""
    file_name = download.url.rpartition("/")[2]

    def fill(folder: Path) -> None:
        require_network(download.name)
        _transfer(download, folder / file_name, notify)
        _verify(download, folder / file_name)

    return cached(download.name, fill, notify) / file_name


def unpack(archive: Path, member: str, notify: Notify) -> Path:
    """Return one file of a zip archive."""
    file_name = PurePosixPath(member).name

    def fill(folder: Path) -> None:
        try:
            with (
                zipfile.ZipFile(archive) as files,
                files.open(member) as source,
                (folder / file_name).open("wb") as copy,
            ):
                shutil.copyfileobj(source, copy)
        except (KeyError, zipfile.BadZipFile) as error:
            raise DownloadError(f"{archive} has no intact {member}.") from error

    name = f"{sha256_of(archive)[:16]}-{member.replace('/', '-')}"
    return cached(name, fill, notify) / file_name


def unpack_all(archive: Path, notify: Notify) -> Path:
    """Return a folder with the files of a zip or tar archive, whose hash has been checked."""
    name = f"{sha256_of(archive)[:16]}-unpacked"
    return cached(name, lambda folder: shutil.unpack_archive(archive, folder), notify)


def _transfer(download: Download, path: Path, notify: Notify) -> None:
    from profiler_cli.core.downloads.web import transfer

    def on_bytes(count: int, size: int | None) -> None:
        label = f"Fetching {download.name} ({format_bytes(size) if size else 'size unknown'})"
        notify(label, count / size if size else None)

    notify(f"Fetching {download.name}", None)
    transfer(download.url, path, on_bytes)


def _verify(download: Download, path: Path) -> None:
    with path.open("rb") as file:
        if file.read(len(download.magic)) != download.magic:
            raise DownloadError(f"{download.url} sent another kind of file. Is a proxy in the way?")
    found = sha256_of(path)
    if download.sha256 is not None:
        if found != download.sha256:
            raise DownloadError(
                f"{download.url} has the wrong checksum ({found}, not {download.sha256}), so it "
                "was not kept. Try again."
            )
        return
    # The hash is kept apart from the file, so that it survives the file's eviction.
    kept = cache_folder() / "first-seen" / f"{download.name}.sha256"
    first = kept.read_text().strip() if kept.exists() else ""
    if first and first != found:
        raise DownloadError(
            f"{download.url} has changed since it was first fetched, so timings may change too. "
            f"To accept the new file, delete {kept}."
        )
    kept.parent.mkdir(exist_ok=True)
    kept.write_text(f"{found}\n")
