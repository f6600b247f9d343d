import hashlib
import http.server
import io
import tarfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest
import samples
from torchvision import datasets

from visionrig import UserError
from visionrig.data import readers
from visionrig.data.readers.published.download import Remote, fetch, fetch_folder

BODY = bytes(range(256)) * 1000
MD5 = hashlib.md5(BODY).hexdigest()


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    served = SimpleNamespace(files={"/set.bin": BODY, "/cut/set.bin": BODY}, asked=[], delay=0)

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            served.asked.append(self.path)
            if self.path not in served.files:
                self.send_error(404)
                return
            body = served.files[self.path]
            self.send_response(200)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            time.sleep(served.delay)
            self.wfile.write(body[:1000] if self.path.startswith("/cut") else body)

        def log_message(self, *_):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as httpd:
        threading.Thread(target=httpd.serve_forever, args=(0.01,)).start()
        served.url = f"http://127.0.0.1:{httpd.server_port}"
        yield served
        httpd.shutdown()


@pytest.mark.parametrize(
    ("path", "md5", "reason"),
    [("/cut/set.bin", MD5, "cut off"), ("/set.bin", "0", "checksum"), ("/no/set.bin", MD5, "Not Found")],
)
def test_a_failed_download_leaves_nothing_and_says_where_to_put_the_file(server, tmp_path, path, md5, reason):
    with pytest.raises(UserError, match=f"{reason}.*Get {server.url}{path} and put it in {tmp_path}"):
        fetch(Remote([server.url + path], md5), tmp_path, allowed=True)
    assert all(file.suffix == ".lock" for file in tmp_path.iterdir())


def test_the_next_mirror_is_tried(server, tmp_path):
    assert (
        fetch(
            Remote([f"{server.url}/cut/set.bin", f"{server.url}/set.bin"], MD5), tmp_path, True
        ).read_bytes()
        == BODY
    )


def test_of_several_jobs_one_downloads_and_the_others_wait(server, tmp_path):
    server.delay = 0.1
    remote = Remote([f"{server.url}/set.bin"], MD5)
    with ThreadPoolExecutor(3) as pool:
        assert set(pool.map(lambda _: fetch(remote, tmp_path, True).read_bytes(), range(3))) == {BODY}
    assert len(server.asked) == 1


def test_cifar_is_fetched_and_unpacked(server, tmp_path, data_dir, monkeypatch):
    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w:gz") as tar:
        tar.add(data_dir / "cifar-100-python", "cifar-100-python")
    server.files["/c.tar.gz"] = archive.getvalue()
    monkeypatch.setattr(datasets.CIFAR100, "url", f"{server.url}/c.tar.gz")
    monkeypatch.setattr(datasets.CIFAR100, "tgz_md5", hashlib.md5(archive.getvalue()).hexdigest())
    assert readers.cifar100(str(tmp_path / "new")).fingerprint == readers.cifar100(str(data_dir)).fingerprint


def test_mnist_is_fetched_into_torchvisions_layout(server, tmp_path, monkeypatch):
    samples.write_idx_set(tmp_path / "source", zipped=True)
    server.files |= {f"/{file.name}": file.read_bytes() for file in (tmp_path / "source").iterdir()}
    resources = [
        (name, hashlib.md5(server.files[f"/{name}"]).hexdigest()) for name, _ in datasets.MNIST.resources
    ]
    monkeypatch.setattr(datasets.MNIST, "mirrors", [f"{server.url}/"])
    monkeypatch.setattr(datasets.MNIST, "resources", resources)
    assert readers.mnist(str(tmp_path / "new")).counts == {"train": 60, "val": 0, "test": 20}
    assert (tmp_path / "new/MNIST/raw/train-images-idx3-ubyte.gz").exists()


def test_unpacking_needs_no_filter_of_tarfiles_and_writes_only_plain_files_inside(tmp_path, monkeypatch):
    monkeypatch.delattr(tarfile.TarFile, "extractall")  # Its `filter=` is missing from Python 3.11.2.

    def unpack(root, *names):
        root.mkdir()
        with tarfile.open(root / "set.tar", "w") as tar:
            link = tarfile.TarInfo("set/link")
            link.type, link.linkname = tarfile.SYMTYPE, str(tmp_path)
            for member in (link, *map(tarfile.TarInfo, names)):
                tar.addfile(member, io.BytesIO())
        return fetch_folder(Remote(["http://127.0.0.1/set.tar"], ""), root, "set", "probe", allowed=False)

    folder = unpack(tmp_path / "good", "set/a", "set/link/b")
    assert sorted(each.name for each in folder.rglob("*") if not each.is_symlink()) == ["a", "b", "link"]
    for number, name in enumerate(["../../escaped", (tmp_path / "escaped").as_posix()]):
        with pytest.raises(UserError, match="would land outside"):
            unpack(tmp_path / f"bad{number}", "set/a", name)
    assert sorted(each.name for each in tmp_path.iterdir()) == ["bad0", "bad1", "good"]
