import functools
import http.server
import sys
import threading
import zipfile

import pytest
from audit.binaries import library, packaged

PYTHON = f"cp3{sys.version_info[1]}"


@pytest.fixture
def house(tmp_path):
    (tmp_path / "wheel house").mkdir()
    return tmp_path / "wheel house"


@pytest.fixture
def add(house):
    """Puts a wheel there. Its library is synthetic; installers never load it."""

    def make(name, version, *targets, needed=("libamdhip64.so.6",), python=PYTHON, metadata="", folder=""):
        tag = f"{python}-{python}-linux_x86_64" if python else "py3-none-any"
        files = {f"{name}/__init__.py": b""}
        files |= {f"{name}/x.so": library(*targets, needed=needed)} if python else {}
        text = f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n{metadata}"
        files["demo-1.0.dist-info/METADATA"] = text.encode()
        path = house / folder / f"{name}-{version}-{tag}.whl"
        path.parent.mkdir(exist_ok=True)
        old, new = "demo-1.0.dist-info", f"{name}-{version}.dist-info"
        with zipfile.ZipFile(path, "w") as archive:
            for member, data in packaged(files, tag).items():
                data = data.replace(old.encode(), new.encode()) if member.endswith("RECORD") else data
                archive.writestr(member.replace(old, new), data)
        return path

    return make


@pytest.fixture
def served(house):
    """The folder's address on loopback. Its ``requests`` are the paths that were asked for."""

    class Address(str):
        requests = []  # noqa: RUF012

    class Handler(http.server.SimpleHTTPRequestHandler):
        def log_request(self, *_):
            Address.requests.append(self.path)

    handler = functools.partial(Handler, directory=house)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield Address(f"http://127.0.0.1:{server.server_port}")
        server.shutdown()
