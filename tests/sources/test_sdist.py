import base64
import hashlib
import shutil
from http.server import SimpleHTTPRequestHandler
from types import SimpleNamespace

import pytest
from sources.samples import read, serving, write

from rocforge._env import HostEnv
from rocforge._errors import InputError, RocforgeError
from rocforge._sources import Source, SourceCopy, fetch
from rocforge._sources.index import Indexes

SETUP = "raise SystemExit('setup.py was run')"


@pytest.fixture
def index(work, monkeypatch):
    """A loopback index with two releases of my-ext, a yanked one, a pre-release and a wheel."""
    site = write(work / "site", {})
    anchors = ['<a href="../../my_ext-9.0-py3-none-any.whl">wheel</a>']
    for version in ("1.9", "1.10", "2.0", "3.0rc1"):
        name = f"my_ext-{version}"
        write(work / name, {"setup.py": SETUP, "version": version})
        shutil.make_archive(str(site / name), "gztar", work, name)
        digest = hashlib.sha256((site / f"{name}.tar.gz").read_bytes()).hexdigest()
        yanked = "data-yanked" if version == "2.0" else ""
        anchors.append(f'<a href="../../{name}.tar.gz#sha256={digest}" {yanked}>{name}</a>')
    write(site, {"simple/my-ext/index.html": "".join(anchors)})
    state = SimpleNamespace(site=site, login="", failures=[])

    class Handler(SimpleHTTPRequestHandler):
        def __init__(self, *arguments):
            super().__init__(*arguments, directory=site)

        def do_GET(self):
            wanted = f"Basic {base64.b64encode(state.login.encode()).decode()}"
            if state.login and self.headers["Authorization"] != wanted:
                self.send_error(403)
            elif state.failures:
                self.send_error(state.failures.pop())
            else:
                super().do_GET()

    with serving(Handler) as state.host:
        monkeypatch.setenv("PIP_INDEX_URL", f"http://{state.host}/simple")
        yield state


@pytest.mark.parametrize(("asked", "given"), [("1.9.0", "1.9"), ("", "1.10"), ("2.0", "2.0")])
def test_versions(asked, given, index, dest):
    index.failures = [503]
    facts = fetch(Source("pypi", "My.Ext", asked), dest, print)
    assert read(dest) == {"setup.py": SETUP, "version": given}
    assert (facts["version"], facts["hash_checked"]) == (given, "sha256")
    assert facts["sha256"] == hashlib.sha256((index.site / facts["file"]).read_bytes()).hexdigest()


def test_unknown_version_is_never_swapped(index, dest):
    with pytest.raises(InputError, match=r"no sdist of my-ext 1\.1\.") as caught:
        fetch(Source("pypi", "my-ext", "1.1"), dest, print)
    assert "1.10" in caught.value.fix


def test_a_yanked_sdist_is_called_that(index, dest):
    write(index.site, {"simple/my-ext/index.html": '<a href="../../my_ext-2.0.tar.gz" data-yanked>it</a>'})
    with pytest.raises(InputError, match=r"Its only sdist, 2\.0, was yanked"):
        fetch(Source("pypi", "my-ext"), dest, print)


def test_wrong_hash(index, dest):
    shutil.copy(index.site / "my_ext-2.0.tar.gz", index.site / "my_ext-1.9.tar.gz")
    with pytest.raises(RocforgeError, match="but the index gives"):
        fetch(Source("pypi", "my-ext", "1.9"), dest, print)
    assert not list(dest.parent.iterdir())


def test_config_file_with_absent_indexes(index, work, dest, monkeypatch):
    extra = f"\n  {(work / 'absent').as_uri()}\n  {(index.site / 'simple').as_uri()}"
    settings = f"[global]\nquiet = 1\nindex-url = http://{index.host}/absent\nextra-index-url ={extra}\n"
    monkeypatch.setenv("PIP_CONFIG_FILE", str(write(work, {"pip.conf": settings}) / "pip.conf"))
    monkeypatch.delenv("PIP_INDEX_URL")
    # The file wins over this machine's own settings; nothing but the test's index may be asked.
    assert Indexes(print).pages("my-ext")[0] == f"http://{index.host}/absent/my-ext/"
    assert fetch(Source("pypi", "my-ext", "1.9"), dest, print)["hash_checked"] == "sha256"


def test_find_links_has_no_hash_and_says_so(index, dest, monkeypatch):
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    monkeypatch.setenv("PIP_FIND_LINKS", index.site.as_uri())
    assert fetch(Source("pypi", "my-ext", "1.9"), dest, print)["hash_checked"] == "none"


def test_login_is_sent_and_never_shown(index, dest, monkeypatch):
    monkeypatch.setenv("PIP_INDEX_URL", f"http://me:SECRET%2F@{index.host}/simple/")
    index.login = "me:SECRET/"
    log = []
    facts = fetch(Source("pypi", "my-ext", "1.9"), dest, log.append)
    index.login = "me:another"
    with pytest.raises(RocforgeError, match="403") as caught:
        fetch(Source("pypi", "my-ext", "1.9"), dest, log.append)
    assert "SECRET" not in f"{facts} {log} {caught.value.message}"


def test_the_default_index_is_pips():
    (page,) = Indexes(print).pages("my-ext")
    assert page.startswith("https://") and page.endswith("/simple/my-ext/")


def test_a_new_release_is_noticed_or_said_to_be_unchecked(index):
    source, page = Source("pypi", "my-ext"), index.site / "simple/my-ext/index.html"
    SourceCopy(source).fetch(HostEnv())
    page.write_text(page.read_text().replace("data-yanked", ""))
    index.failures = [503]
    copy = SourceCopy(source)
    assert copy.fetch(HostEnv()).facts["version"] == "1.10"
    assert "was not checked" in copy.warnings[0]
    assert SourceCopy(source).fetch(HostEnv()).facts["version"] == "2.0"


def test_a_server_cannot_point_at_the_users_files(index, dest, monkeypatch):
    class Redirecting(SimpleHTTPRequestHandler):
        def do_GET(self):
            self.send_response(302)
            self.send_header("Location", (index.site / "simple/my-ext/index.html").as_uri())
            self.end_headers()

    with serving(Redirecting) as host, pytest.raises(RocforgeError, match="redirects to a file"):
        monkeypatch.setenv("PIP_INDEX_URL", f"http://{host}/simple")
        fetch(Source("pypi", "my-ext", "1.9"), dest, print)
