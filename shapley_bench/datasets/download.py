"""Verified downloads. A file or an unpacked archive is in the cache whole, or not at all."""

import gzip
import os
import shutil
import sys
import tarfile
import zipfile
import zlib
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote

from captum_gefa._extras import require

#: Seconds of silence after which a server is given up.
TIMEOUT = 30


@dataclass(frozen=True)
class Download:
    """A publisher's file."""

    url: str
    #: A SHA-256, or "md5:...". Without one, only an archive's own CRCs are checked.
    checksum: str | None = None
    #: The folder that an archive holds.
    unpacked: str = ""
    #: Its length in bytes, where only that is known.
    size: int | None = None

    @property
    def name(self) -> str:
        return unquote(self.url.rpartition("/")[2])


def fetch(download: Download, folder: Path) -> Path:
    """The file, or the unpacked folder, inside `folder`. A damaged file there is replaced."""
    target, scratch = folder / (download.unpacked or download.name), folder / ".partial"
    if _is_whole(target, download):
        return target
    folder.mkdir(parents=True, exist_ok=True)
    with require("filelock", "bench").FileLock(folder / ".lock"):
        try:
            if not _is_whole(target, download):  # another process may have been first
                shutil.rmtree(scratch, ignore_errors=True)
                os.replace(_downloaded(download, scratch), target)
        except (ValueError, OSError) as error:
            raise OSError(
                f"{download.name} could not be downloaded, or not whole: {error}\n"
                f"Run again, or fetch {download.url} yourself and "
                f"{'unpack' if download.unpacked else 'put'} it in {folder}"
            ) from None
        finally:
            shutil.rmtree(scratch, ignore_errors=True)
    return target


def _is_whole(target: Path, download: Download) -> bool:
    matches = require("pooch.hashes", "bench").hash_matches
    return target.is_dir() or (target.exists() and matches(str(target), download.checksum))


def _downloaded(download: Download, scratch: Path) -> Path:
    pooch, name, into = require("pooch", "bench"), download.name, scratch / "unpacked"
    watched = bool(sys.stderr and sys.stderr.isatty())

    def get(url: str, file: str, _: object) -> None:
        """Unpacking is part of a try, since it is the only check on an archive with no checksum."""
        pooch.HTTPDownloader(progressbar=watched, chunk_size=2**16, timeout=TIMEOUT)(url, file, _)
        if download.size not in (None, size := os.path.getsize(file)):
            raise ValueError(f"{size:,} bytes arrived, not {download.size:,}")
        if download.unpacked:
            shutil.rmtree(into, ignore_errors=True)
            try:
                if name.endswith(".zip"):
                    pooch.Unzip(extract_dir=into.name)(file, "download", _)
                else:
                    _untar(file, into)
            except (zipfile.BadZipFile, tarfile.TarError, OSError, zlib.error, EOFError) as error:
                raise ValueError(f"it cannot be unpacked: {error}") from error

    registry, urls = {name: download.checksum}, {name: download.url}
    pooch.Pooch(scratch, "", registry, urls, retry_if_failed=1).fetch(name, downloader=get)
    return into / download.unpacked if download.unpacked else scratch / name


def _untar(archive: str, into: Path) -> None:
    """Plain files only. Before Python 3.12, pooch's Untar follows paths and links out of `into`."""
    with gzip.open(archive) as plain, tarfile.open(fileobj=plain, mode="r:") as tar:
        for member in tar:
            if not (file := (into / member.name).resolve()).is_relative_to(into.resolve()):
                raise ValueError(f"{member.name!r} would land outside its folder")
            if member.isfile():
                file.parent.mkdir(parents=True, exist_ok=True)
                tar.makefile(member, file)
        plain.read()  # gzip checks its CRC only at the very end
