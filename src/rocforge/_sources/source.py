"""What a source is, and how people spell one."""

import os
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Literal
from urllib.parse import unquote

import msgspec

from rocforge import _home
from rocforge._errors import InputError
from rocforge._files import fingerprint
from rocforge._secrets import add_address
from rocforge._text import nearest

Log = Callable[[str], None]
Places = Sequence[tuple[str, str]]
"""More of pip's options that say where to look, such as ``("find-links", URL)``."""

_FORMS = "Give a folder, a .tar.* or .zip archive, a git URL with an optional @REF, or debian."
_SCHEMES = ("https", "http", "ssh", "git", "file")
_ARCHIVE = re.compile(r"\.(tar(\.\w+)?|tgz|tbz2?|txz|zip)$", re.IGNORECASE)
_URL = re.compile(r"([A-Za-z][\w+.-]*)://([^/]*)(.*)", re.DOTALL)
_SCP = re.compile(r"(?:git\+)?([\w.-]+@[\w.-]+:|[\w-]+(?:\.[\w-]+)+:|[\w-]+:(?=\S+\.git\b))(.+)")
_WEB_PAGE = re.compile(r"(/[^/]+/[^/]+|.+(?=/-/))(?:/-)?/(?:tree|commit|releases/tag)/(.+?)/?")
_BROKEN_URL = re.compile(r"://|^(?:git\+)?https?[:/]|^[\w-]+:[^/@]*@[\w.:-]+/")
_HELPER = re.compile(r"(?:git\+)?[\w+.-]+::")
_BAD_REF = re.compile(r"^[-+/]|[\x00-\x20\x7f~^:?*\[\\]|\.\.|@\{")
APPLICATION_FIX = (
    "For an application, download it and run `rocforge build -r requirements.txt` in its folder. "
    "docs/guides/comfyui.md shows that for ComfyUI."
)


class NoSdist(InputError):
    """Every index has answered, and none has it. ``unknown`` says that they list no file of that name."""

    def __init__(self, message: str, fix: str = "", *, unknown: bool = False) -> None:
        super().__init__(message, fix)
        self.unknown = unknown


class Source(msgspec.Struct, frozen=True):
    """Where code comes from. ``location`` may hold credentials: show and store ``describe()`` instead."""

    kind: Literal["folder", "archive", "git", "debian", "pypi"]
    location: str
    ref: str = ""
    places: tuple[tuple[str, str], ...] = ()
    """For an sdist: where to look, beyond pip's settings."""

    @property
    def public_places(self) -> list[tuple[str, str]]:
        """The same name is another package on another index."""
        return [(name, public_address(value)) for name, value in self.places]

    @property
    def address(self) -> str:
        """What is asked for, without a login and without any wording."""
        return public_address(self.location) + (f"@{self.ref}" if self.ref else "")

    @property
    def label(self) -> str:
        """A word for the names of folders."""
        return _label(self.location if self.kind in ("debian", "pypi") else self.address)

    @property
    def origin(self) -> str:
        """Whose code it is: the same for each of its versions, and not a name that it gives itself."""
        place = public_address(self.location)
        if self.kind == "archive" and _home.contains(place):
            # Sent to a worker, where its folder is named after its hash.
            place = os.path.join(*Path(place).parts[-2:])
        return f"{_label(place)}-{fingerprint(self.kind, place, *self.public_places)}"

    @property
    def needs_debian(self) -> bool:
        return self.kind == "debian"

    @property
    def is_local(self) -> bool:
        return self.kind in ("folder", "archive") or (self.kind == "git" and bool(local_path(self.location)))

    def describe(self) -> str:
        if self.kind == "debian":
            # Any ref stands for upstream's tarball, without Debian's patches. A number is its version.
            version = self.ref if self.ref[:1].isdigit() else ""
            package = f"Debian's source package {self.location} {version}".strip()
            return f"the upstream tarball in {package}" if self.ref else package
        if self.kind == "pypi":
            return " ".join(filter(None, ["the sdist of", self.location, self.ref]))
        return self.address

    def __repr__(self) -> str:
        return f"Source({self.kind!r}, {public_address(self.location)!r}, {self.ref!r})"


def _label(place: str) -> str:
    return re.sub(r"[^A-Za-z0-9]+", "-", Path(place).name)[:40].strip("-") or "source"


def public_address(text: str) -> str:
    """Remove the login and the query from each URL in ``text``. An ssh user name is no secret and stays."""
    text = re.sub(r"(?<=://)(?:(?<!ssh://)[^/\s]*|[^/\s]*:[^/\s]*)@", "", text)
    return re.sub(r"(?i)(https?://[^\s?]*)\?[^\s'\"]*", r"\1", text)


def is_archive_name(name: str) -> bool:
    return bool(_ARCHIVE.search(name))


def local_path(url: str) -> Path | None:
    """The place on this machine that a ``file://`` URL or an absolute path names."""
    if url.startswith("file://"):
        return Path("/", unquote(url.removeprefix("file://").partition("/")[2], errors="surrogateescape"))
    return Path(url) if url.startswith("/") else None


def git_dir(folder: Path) -> Path | None:
    """The ``.git`` of a checkout, or the folder itself if it is a bare repository."""
    if os.path.exists(folder / ".git"):
        return folder / ".git"
    return folder if all(os.path.exists(folder / name) for name in ("HEAD", "objects", "refs")) else None


def check_git(url: str, ref: str = "") -> None:
    """Refuse what git would take for an option, a command or a range."""
    if re.match(r"(?:[\w+]+://)?(?:[^/]*@)?-", url):
        raise InputError(f"The git URL {public_address(url)!r} or its host starts with '-'.", _FORMS)
    if helper := _HELPER.match(url):
        raise InputError(f"git's {helper[0]} transport runs a program, so it is not accepted.", _FORMS)
    if _BAD_REF.search(ref):
        raise InputError(f"{ref!r} cannot be a git ref.", "Give a tag, a branch or a commit.")


def looks_like_source(text: str) -> bool:
    """Whether this is a path or a URL. A bare word is a recipe's name, even if a folder has that name."""
    spelled_so = "/" in text or text.startswith((".", "~")) or is_archive_name(text)
    return spelled_so or bool(_SCP.match(text) or _HELPER.match(text))


def parse_source(text: str) -> Source:
    if text == "debian":
        return Source("debian", "")
    if not text.strip() or re.search(r"[\x00-\x1f\ud800-\udfff]", text):
        raise InputError("The source is empty, or holds characters that are not printable text.", _FORMS)
    if os.path.lexists(os.path.expanduser(text)):
        return _local(os.path.expanduser(text))
    add_address(text := text.strip())
    if url := _URL.fullmatch(text):
        return _from_url(url[1].lower().removeprefix("git+"), url[2], url[3])
    if not _HELPER.match(text) and _BROKEN_URL.search(text):
        raise InputError("The source looks like a URL, but does not start like https://HOST/.", _FORMS)
    check_git(text)
    if scp := _SCP.fullmatch(text):
        path, ref = _split_ref(scp[2])
        return _git(scp[1] + path, ref)
    return _local(os.path.expanduser(text.removeprefix("git+")), as_git=text.startswith("git+"))


def _from_url(scheme: str, host: str, rest: str) -> Source:
    if scheme not in _SCHEMES:
        raise InputError(f"{scheme}:// is not a kind of URL that rocforge reads.", nearest(scheme, _SCHEMES))
    if scheme == "file":
        if host not in ("", "localhost"):
            raise InputError("A file:// URL needs an absolute path.", "Write it as file:///path/to/source.")
        return _local(unquote(rest), as_git=True)
    slash_in_password = re.fullmatch(r"[^@]+:\d+", host) and re.search(r"@[\w.-]+\.[a-z]{2,}(:\d+)?/", rest)
    if slash_in_password or not re.fullmatch(r"(?:\S*@)?(?:[\w.-]+|\[[\w:.%]+\])(?::\d+)?", host):
        # The URL is not repeated: with its host unclear, so is the end of a password.
        raise InputError(
            f"The {scheme}:// URL has no valid host and port.",
            f"Write {scheme}://HOST/PATH, and percent-encode any / or space in a password.",
        )
    if scheme.startswith("http") and is_archive_name(re.split("[?#]", rest)[0]):
        raise InputError(
            f"{public_address(f'{scheme}://{host}{rest}')} is an archive on the web.",
            "Download it, and pass the file instead.",
        )
    path, ref = _split_ref(rest)
    if scheme.startswith("http") and not ref and (page := _WEB_PAGE.fullmatch(path.partition("?")[0])):
        path, ref = page[1], unquote(page[2])
    return _git(f"{scheme}://{host}{path}", ref)


def _split_ref(text: str) -> tuple[str, str]:
    text = re.sub(r"#egg=[^&]*$", "", text)
    if re.search("[#&]subdirectory=", text):
        raise InputError("#subdirectory= is not supported.", "Clone the repository and pass that folder.")
    path, mark, ref = text.rpartition("#" if "#" in text else "@")
    if mark and not ref:
        raise InputError(f"No ref follows the {mark} in the source.", "Give a tag, a branch or a commit.")
    return (path, ref) if mark else (text, "")


def _git(url: str, ref: str) -> Source:
    check_git(url, ref)
    return Source("git", url, ref)


def _local(text: str, *, as_git: bool = False) -> Source:
    name, ref = (text, "") if os.path.lexists(text) else _split_ref(text)
    path = Path(os.path.realpath(name))
    if not name or not os.path.exists(path):
        raise InputError(f"{text} does not exist.", _neighbour(Path(text)) or _FORMS)
    if not os.access(path, os.R_OK | (os.X_OK if path.is_dir() else 0)):
        raise InputError(f"You may not read {path}.", "Change its permissions, or pass a copy.")
    repository = git_dir(path)
    if repository and (as_git or ref or repository == path):
        return _git(path.as_uri(), ref)
    if ref:
        raise InputError(f"{path} is not a git repository, so it has no ref {ref!r}.", "Leave the ref out.")
    if path.is_dir():
        return Source("folder", str(path))
    if path.is_file() and (is_archive_name(name) or is_archive_name(path.name)):
        return Source("archive", str(path))
    raise InputError(f"{path} is neither a folder nor a source archive.", _FORMS)


def _neighbour(path: Path) -> str:
    try:
        advice = nearest(path.name, os.listdir(path.parent))
    except OSError:
        return ""
    return advice if advice.startswith("Did you mean") else ""
