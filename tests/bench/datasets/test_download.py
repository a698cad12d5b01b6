"""Downloads from a loopback server, with miniature archives in the publishers' layouts."""

import hashlib
import io
import tarfile
import threading
import zipfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import pytest
from PIL import Image

from shapley_bench.datasets import download, load, sources
from shapley_bench.datasets.download import Download, fetch
from shapley_bench.datasets.published_images import _IMAGENETTE


class Publisher(BaseHTTPRequestHandler):
    def do_GET(self):
        server = self.server
        server.requests += 1
        body, fault = server.files[self.path], server.faults.pop(0) if server.faults else None
        if fault == "gone":
            return self.send_error(404)
        self.send_response(200)
        if fault != "cut, no length":
            self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        middle = len(body) // 2
        if fault == "silent":
            return server.done.wait(5)
        if fault == "corrupt":
            body = body[:middle] + bytes([body[middle] ^ 255]) + body[middle + 1 :]
        if fault == "login page":
            body = b"<html>Sign in</html>".ljust(len(body))
        self.wfile.write(body[:middle] if fault in ("cut", "cut, no length") else body)

    def log_message(self, *_):
        pass


@pytest.fixture
def server(monkeypatch, tmp_path):
    """While it runs, the only sources are those that `publish` points at it."""
    server = ThreadingHTTPServer(("127.0.0.1", 0), Publisher)
    server.files, server.faults, server.requests, server.done = {}, [], 0, threading.Event()
    server.real = sources.DOWNLOADS
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    monkeypatch.setattr(sources, "DOWNLOADS", {})
    monkeypatch.setattr("pooch.core.time", SimpleNamespace(sleep=lambda _: None))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setenv("GEFA_CACHE", str(tmp_path / "cache"))
    monkeypatch.delenv("GEFA_DATA", raising=False)
    yield server
    server.done.set()
    server.shutdown()
    server.server_close()


def offer(server, name, body):
    server.files[f"/{name}"] = body
    return f"http://127.0.0.1:{server.server_port}/{name}"


def publish(server, name, *bodies, real_checksum=False):
    keys = [key for key in server.real if key.partition("/")[0] == name]
    for key, body in zip(keys, bodies, strict=True):
        own = server.real[key]
        own = replace(own, url=offer(server, own.url.rpartition("/")[2], body))
        if not real_checksum:
            checksum = own.checksum and f"md5:{hashlib.md5(body).hexdigest()}"
            own = replace(own, checksum=checksum, size=own.size and len(body))
        sources.DOWNLOADS[key] = own


def tgz(files):
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w:gz") as tar:
        for name, body in files.items():
            member = tarfile.TarInfo(name)
            if isinstance(body, str):
                member.type, member.linkname, body = tarfile.SYMTYPE, body, b""
            member.size = len(body)
            tar.addfile(member, io.BytesIO(body))
    return buffer.getvalue()


def zipped(files):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        for name, body in files.items():
            archive.writestr(name, body)
    return buffer.getvalue()


def picture(kind="JPEG"):
    Image.new("RGB", (12, 9), "red").save(buffer := io.BytesIO(), kind)
    return buffer.getvalue()


def sizes(dataset):
    return len(dataset.train), len(dataset.validation), len(dataset.test)


def kept(folder):
    return sorted(path.name for path in folder.iterdir() if path.name != ".lock")


#: As the first release gave them. Saved benchmark cells are keyed by them.
FINGERPRINTS = {
    "wbc": "100fab69dce348bc1729d9a480909953",
    "census": "67813747f27686a49174c59e1a0729b5",
    "credit": "983d6669db1cf5aca8360322b74ad7a3",
    "magic": "c029eb756d92e09b303055d5f9c1858b",
}


@pytest.mark.parametrize("name", FINGERPRINTS)
def test_the_real_tables_pass_their_checksums_and_keep_their_fingerprints(server, shared, name):
    file = shared / "data" / sources.PLACES[name][0] / server.real[name].name
    publish(server, name, file.read_bytes(), real_checksum=True)
    assert load(name).fingerprint() == FINGERPRINTS[name]
    sources.locate(name, None)
    assert server.requests == 1


NOISE = b"".join(hashlib.sha256(bytes([i])).digest() for i in range(200))
FILES = {
    "plain.data": (NOISE, f"sha256:{hashlib.sha256(NOISE).hexdigest()}", ""),
    "no_checksum.tgz": (tgz({"top/a": NOISE}), None, "top"),
    "no_checksum.zip": (zipped({"top/a": NOISE}), None, "top"),
}


@pytest.mark.parametrize("name", FILES)
@pytest.mark.parametrize("fault", ["cut", "cut, no length", "corrupt", "login page", "gone"])
def test_a_bad_download_keeps_nothing_and_a_retry_works(server, tmp_path, name, fault):
    body, checksum, top = FILES[name]
    wanted = Download(offer(server, name, body), checksum, top)
    server.faults = [fault] * 3
    with pytest.raises(OSError, match=f"{name} .*{'404' if fault == 'gone' else 'whole'}"):
        fetch(wanted, tmp_path)
    assert kept(tmp_path) == []
    got = fetch(wanted, tmp_path)  # meets the fault once more, and tries again by itself
    assert (got / "a" if top else got).read_bytes() == NOISE
    assert kept(tmp_path) == [top or name]


def test_a_silent_server_is_given_up(server, tmp_path, monkeypatch):
    monkeypatch.setattr(download, "TIMEOUT", 0.1)
    server.faults = ["silent"] * 2
    with pytest.raises(OSError, match="timed out"):
        fetch(Download(offer(server, "a.data", NOISE), None), tmp_path)


def test_a_file_of_another_length_is_refused(server, tmp_path):
    with pytest.raises(OSError, match="6,400 bytes arrived, not 7"):
        fetch(Download(offer(server, "a.data", NOISE), None, size=7), tmp_path)


def test_a_damaged_cache_and_a_killed_runs_leftovers_are_replaced(server, tmp_path):
    (tmp_path / ".partial").mkdir()
    (tmp_path / "a.data").write_bytes(NOISE[:10])
    wanted = Download(offer(server, "a.data", NOISE), FILES["plain.data"][1])
    assert fetch(wanted, tmp_path).read_bytes() == NOISE
    assert kept(tmp_path) == ["a.data"]


def test_callers_at_the_same_time_download_once(server, tmp_path):
    wanted = Download(offer(server, "a.zip", zipped({"top/a": NOISE})), None, "top")
    with ThreadPoolExecutor(3) as pool:
        got = set(pool.map(lambda _: fetch(wanted, tmp_path), range(3)))
    assert (got, server.requests) == ({tmp_path / "top"}, 1)


@pytest.mark.parametrize("name", ["../../../out", "{folder}/out"])
def test_an_archive_cannot_write_outside_its_folder(server, tmp_path, name):
    files, cache = {"top/a": b"a", name.format(folder=tmp_path): b"b"}, tmp_path / "cache"
    with pytest.raises(OSError, match="outside its folder"):
        fetch(Download(offer(server, "a.tgz", tgz(files)), None, "top"), cache)
    assert (kept(tmp_path), kept(cache)) == (["cache"], [])
    fetch(Download(offer(server, "a.zip", zipped(files)), None, "top"), cache)
    assert (kept(tmp_path), kept(cache)) == (["cache"], ["top"])


def test_links_are_left_out(server, tmp_path):
    url = offer(server, "a.tgz", tgz({"top/link": str(tmp_path), "top/link/a": NOISE}))
    assert not (fetch(Download(url, None, "top"), tmp_path / "one") / "link").is_symlink()
    assert kept(tmp_path) == ["one"]


def test_imagenette_in_the_publishers_layout(server):
    names = [f"{part}/{wnid}/a" for part in ("train", "val") for wnid in _IMAGENETTE]
    files = {f"imagenette2-320/{name}.JPEG": picture() for name in [*names, "val/n01440764/b"]}
    publish(server, "imagenette", tgz(files | {"imagenette2-320/noisy_imagenette.csv": b"path"}))
    dataset = load("imagenette")
    assert sizes(dataset) == (10, 6, 5)
    assert dataset.test.x[:2].shape == (2, 3, 224, 224)


def test_pet_in_the_publishers_layout(server):
    ids = [f"{breed}_{i}" for breed in ("Abyssinian", "basset_hound", "Bengal") for i in range(10)]
    images = {f"images/{own}.jpg": picture("PNG") for own in [*ids, "Bengal_unlisted"]}
    lines = [f"{own} 1 1 1\n".encode() for own in ids]
    lists = {"trainval": b"".join(lines[::2]), "test": b"".join(lines[1::2]), "list": b"#Image"}
    annotations = {f"annotations/{name}.txt": body for name, body in lists.items()}
    annotations["annotations/trimaps/._Bengal_1.png"] = b""
    publish(server, "pet", tgz(images | {"images/Abyssinian_100.mat": b""}), tgz(annotations))
    dataset = load("pet", image_size=8)
    assert sizes(dataset) == (24, 3, 3)
    assert dataset.class_names == ["Abyssinian", "basset hound", "Bengal"]
    assert dataset.test.x[:].mean((0, 2, 3)).tolist() == [1, 0, 0]


def test_cats_and_dogs_in_the_publishers_layout(server):
    counts, body = {"train": 3, "validation": 500}, picture()
    files = {
        f"cats_and_dogs_filtered/{part}/{pet}s/{pet}.{i}.jpg": body
        for part, count in counts.items()
        for pet in ("cat", "dog")
        for i in range(count)
    }
    publish(server, "cats_dogs", zipped(files | {"cats_and_dogs_filtered/vectorize.py": b""}))
    dataset = load("cats_dogs")
    assert sizes(dataset) == (6, 400, 400)
    assert dataset.test.y.sum() == 200
    assert [path.name[:3] == "dog" for path in dataset.test.x.paths] == dataset.test.y.tolist()


def test_the_imagenet_sample_in_the_publishers_layout(server):
    top, body = "imagenet-sample-images-master", picture()
    files = {f"{top}/n{1440764 + i:08}_class_{i}.JPEG": body for i in range(1000)}
    publish(server, "imagenet", zipped(files | {f"{top}/README.md": b""}))
    dataset = load("imagenet")
    assert dataset.class_names[7] == "class 7"
    assert [int(own.stem.split("_")[2]) for own in dataset.test.x.paths] == dataset.test.y.tolist()


def test_amazon_in_the_publishers_layout(server):
    reviews = b'"2","Great","A ""fine"" CD.\\nBuy it"\n"1","NA","Bad, sadly"\n'
    top = "amazon_review_polarity_csv"
    publish(server, "amazon", tgz({f"{top}/train.csv": reviews * 5, f"{top}/test.csv": reviews}))
    dataset = load("amazon")
    assert sizes(dataset) == (8, 2, 2)
    assert dataset.test.x == ['Great: A "fine" CD.\nBuy it', "NA: Bad, sadly"]
    assert dataset.test.y.tolist() == [1, 0]
