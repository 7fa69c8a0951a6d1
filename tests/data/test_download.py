import hashlib
import io
import stat
import tarfile
import threading
import time
import zipfile
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from concept_directions.data import download as download_module
from concept_directions.data.download import download_files
from concept_directions.errors import UserError

CONTENT = b"a,b\n" * 100
MEMBERS = ["set/member.csv", "set/other.csv", "../escaped.csv"]


def build_tar():
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w:gz") as archive:
        for name in MEMBERS:
            member = tarfile.TarInfo(f"./{name}")
            member.size = len(CONTENT)
            archive.addfile(member, io.BytesIO(CONTENT))
        link = tarfile.TarInfo("set/link.csv")
        link.type, link.linkname = tarfile.SYMTYPE, "member.csv"
        archive.addfile(link)
    return buffer.getvalue()


def build_zip():
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        for name in MEMBERS:
            archive.writestr(name, CONTENT)
        link = zipfile.ZipInfo("set/link.csv")
        link.external_attr = stat.S_IFLNK << 16
        archive.writestr(link, "member.csv")
    return buffer.getvalue()


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        body = {"/file": CONTENT, "/cut": CONTENT, "/tar": build_tar(), "/zip": build_zip()}.get(self.path)
        if self.path == "/silent":
            time.sleep(0.5)
        elif body is None:
            self.send_error(404)
        else:
            self.send_response(200)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body[:10] if self.path == "/cut" else body)


@pytest.fixture(scope="module")
def server():
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server, pytest.MonkeyPatch.context() as patch:
        patch.setenv("no_proxy", "127.0.0.1")
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.mark.parametrize("kind", ["tar", "zip"])
def test_only_the_named_files_are_saved(server, tmp_path, kind):
    items = [
        {"url": f"{server}/file", "sha256": hashlib.sha256(CONTENT).hexdigest(), "name": "one.csv"},
        {"url": f"{server}/{kind}", "sha256": None, "members": {"set/member.csv": "sub/two.csv"}},
    ]
    download_files(items, tmp_path / "data")
    actual = {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}
    assert actual == {tmp_path / "data/one.csv": CONTENT, tmp_path / "data/sub/two.csv": CONTENT}


@pytest.mark.parametrize(
    ("path", "fields", "cause"),
    [
        ("file", {"name": "b", "sha256": "0" * 64}, "checksum"),
        ("cut", {"name": "b"}, "cut off"),
        ("absent", {"name": "b"}, "answered 404"),
        ("file", {"members": {"a": "b"}}, "not a whole tar or zip"),
        ("tar", {"members": {"set/absent.csv": "b"}}, "no regular file set/absent.csv"),
        ("tar", {"members": {"set/link.csv": "b"}}, "links are refused"),
        ("zip", {"members": {"set/link.csv": "b"}}, "links are refused"),
    ],
)
def test_a_failure_names_data_dir_and_leaves_nothing(server, tmp_path, path, fields, cause):
    good = {"url": f"{server}/file", "sha256": None, "name": "a"}
    with pytest.raises(UserError, match=f"{cause}.*data_dir"):
        download_files([good, {"url": f"{server}/{path}", "sha256": None} | fields], tmp_path / "data")
    assert not list(tmp_path.iterdir())


def test_a_silent_server_times_out(server, tmp_path, monkeypatch):
    monkeypatch.setattr(download_module, "TIMEOUT_SECONDS", 0.05)
    with pytest.raises(UserError, match=r"no answer.*data_dir"):
        download_files([{"url": f"{server}/silent", "sha256": None, "name": "a"}], tmp_path)


def test_nothing_is_saved_outside_the_output_directory(server, tmp_path):
    for target in ("../outside.csv", str(tmp_path / "outside.csv")):
        item = {"url": f"{server}/tar", "sha256": None, "members": {"set/member.csv": target}}
        with pytest.raises(UserError, match="is not inside"):
            download_files([item], tmp_path / "data")
    assert not list(tmp_path.iterdir())
