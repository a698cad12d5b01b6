"""Verified downloads. A file or an unpacked archive is in the cache whole, or not at all."""

import gzip
import os
import shutil
import sys
import tarfile
import tempfile
import zipfile
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path, PureWindowsPath
from typing import IO
from urllib.parse import unquote

from captum_gefa._extras import require

#: Seconds of silence after which a server is given up.
TIMEOUT = 30
_ATTEMPTS = 2
_LARGEST_UNPACKED = 2**34


@dataclass(frozen=True)
class Download:
    """A publisher's file."""

    url: str
    #: "sha256:..." or "md5:...". Without one, only an archive's own CRCs are checked.
    checksum: str | None
    #: The folder that an archive holds.
    unpacked: str | None = None
    #: Its length in bytes, where only that is known.
    size: int | None = None

    @property
    def name(self) -> str:
        return unquote(self.url.rpartition("/")[2])


class _Damaged(Exception):
    """What arrived is not the file."""


def cache_folder() -> Path:
    """$GEFA_CACHE, or the system's place for caches."""
    chosen = os.environ.get("GEFA_CACHE") or require("pooch", "bench").os_cache("captum-gefa")
    return Path(chosen).expanduser()


def fetch(download: Download, folder: Path) -> Path:
    """The file, or the unpacked folder, inside `folder`. A damaged file there is replaced."""
    target = folder / (download.unpacked or download.name)
    if target.is_dir() if download.unpacked else target.is_file() and _matches(target, download):
        return target
    folder.mkdir(parents=True, exist_ok=True)
    with require("filelock", "bench").FileLock(folder / ".lock"):
        if download.unpacked and target.is_dir():
            return target  # another process has fetched it meanwhile
        for leftover in folder.glob(".partial-*"):
            shutil.rmtree(leftover)
        for _ in range(_ATTEMPTS):
            with tempfile.TemporaryDirectory(prefix=".partial-", dir=folder) as scratch:
                try:
                    os.replace(_verified(download, Path(scratch)), target)
                    return target
                except _Damaged as error:
                    problem = error
    by_hand = "unpack it in" if download.unpacked else "put it in"
    raise OSError(
        f"{download.url} {problem}. Nothing was kept. Run again, or fetch the file yourself and "
        f"{by_hand} {folder}"
    ) from problem


def _verified(download: Download, scratch: Path) -> Path:
    pooch, requests = require("pooch", "bench"), require("requests", "bench")
    file, watched = scratch / download.name, bool(sys.stderr and sys.stderr.isatty())
    downloader = pooch.HTTPDownloader(progressbar=watched, chunk_size=2**16, timeout=TIMEOUT)
    try:
        downloader(download.url, str(file), None)
    except requests.exceptions.ChunkedEncodingError as error:
        raise _Damaged("was cut short") from error
    except requests.RequestException as error:
        raise _Damaged(f"could not be downloaded ({error})") from error
    if download.size not in (None, size := file.stat().st_size):
        raise _Damaged(f"is cut short or changed: {size:,} bytes arrived, not {download.size:,}")
    if not _matches(file, download):
        raise _Damaged(
            f"is cut short, corrupt or changed: the {size:,} bytes that arrived "
            f"do not have the checksum {download.checksum}"
        )
    return _unpacked(file, scratch / "unpacked", download.unpacked) if download.unpacked else file


def _matches(file: Path, download: Download) -> bool:
    if download.checksum is None:
        return True
    algorithm, _, wanted = download.checksum.partition(":")
    return bool(require("pooch", "bench").file_hash(str(file), algorithm) == wanted)


def _unpacked(archive: Path, into: Path, top: str) -> Path:
    """Write an archive's plain files. Links, devices and permissions are left out."""
    total = 0
    try:
        for name, size, stream in _members(archive):
            path = PureWindowsPath(name)  # knows both separators, and drives
            if path.anchor or ".." in path.parts or ":" in name:
                raise _Damaged(f"holds a file that would land outside its folder: {name!r}")
            if (total := total + size) > _LARGEST_UNPACKED:
                raise _Damaged(f"unpacks to more than {_LARGEST_UNPACKED // 2**30} GiB")
            file = into.joinpath(*path.parts)
            file.parent.mkdir(parents=True, exist_ok=True)
            with open(file, "wb") as output:
                shutil.copyfileobj(stream, output)
    except (zipfile.BadZipFile, tarfile.TarError, gzip.BadGzipFile, zlib.error, EOFError) as error:
        raise _Damaged(f"is cut short or corrupt: it cannot be unpacked ({error})") from error
    if not (into / top).is_dir():
        raise _Damaged(f"has changed: it does not hold the folder {top}")
    return into / top


def _members(archive: Path) -> Iterator[tuple[str, int, IO[bytes]]]:
    if archive.suffix == ".zip":
        with zipfile.ZipFile(archive) as zipped:
            for entry in zipped.infolist():
                if not entry.is_dir():
                    with zipped.open(entry) as opened:
                        yield entry.filename, entry.file_size, opened
        return
    with gzip.open(archive) as plain, tarfile.open(fileobj=plain, mode="r:") as tar:
        for member in tar:
            if member.isfile() and (stream := tar.extractfile(member)):
                yield member.name, member.size, stream
        while plain.read(2**20):  # gzip checks its CRC only at the very end
            pass
