"""What a project imports as soon as it is itself imported. Some declare no requirements at all."""

import ast
import warnings
from collections.abc import Iterator

from packaging.utils import canonicalize_name

from rocforge._recipes.tree import Tree

_MAX_MODULES = 300
_MAX_LENGTH = 1 << 20
_ROOTS = ("", "src/", "python/", "lib/")
_NO_PRODUCT = (
    "test",
    "tests",
    "doc",
    "docs",
    "example",
    "examples",
    "benchmark",
    "benchmarks",
    "scripts",
    "tools",
)


def imported_names(tree: Tree, name: str) -> list[str]:
    """Normalised, and without its own. An import in a function, a branch or a ``try`` does not count."""
    paths, found = set(tree.paths), list[str]()
    tops = _top_modules(tree, name)
    todo = list(tops)
    for count, module in enumerate(todo):
        root, folder = tops[module.partition(".")[0]], module.replace(".", "/")
        if count == _MAX_MODULES:
            break
        is_package = f"{root}{folder}/__init__.py" in paths
        text = tree.read(f"{root}{folder}/__init__.py" if is_package else f"{root}{folder}.py")
        for parts in _imports(text, module.split(".")[: None if is_package else -1]):
            if parts[0] not in tops:
                found.append(canonicalize_name(parts[0]))
                continue
            for end in range(1, len(parts) + 1):
                path, each = tops[parts[0]] + "/".join(parts[:end]), ".".join(parts[:end])
                if each not in todo and not paths.isdisjoint((f"{path}.py", f"{path}/__init__.py")):
                    todo.append(each)
    return list(dict.fromkeys(found))


def _top_modules(tree: Tree, name: str) -> dict[str, str]:
    """The folder of each that an sdist lists, or else of the project's namesake or its only package."""
    packages, modules = dict[str, str](), dict[str, str]()
    for path, root in ((path, root) for path in tree.paths if path.endswith(".py") for root in _ROOTS):
        top, _, rest = path.removeprefix(root).removesuffix(".py").partition("/")
        if (
            path.startswith(root)
            and top.isidentifier()
            and top not in _NO_PRODUCT
            and rest in ("", "__init__")
        ):
            (packages if rest else modules).setdefault(top, root)
    lists = [path for path in tree.paths if path.endswith(".egg-info/top_level.txt") and path.count("/") < 3]
    listed, there = [word for path in lists for word in tree.read(path).split()], modules | packages
    chosen = [top for top in there if top in listed] or [
        top for top in there if canonicalize_name(top) == canonicalize_name(name)
    ]
    return {top: there[top] for top in chosen or (packages if len(packages) == 1 else ())}


def _imports(text: str, package: list[str]) -> Iterator[list[str]]:
    """The parts of each dotted name. The last may be no module. A file that does not parse shows nothing."""
    try:
        with warnings.catch_warnings(action="ignore"):
            statements = ast.parse(text if len(text) <= _MAX_LENGTH else "").body
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return
    for each in statements:
        if isinstance(each, ast.Import):
            yield from (alias.name.split(".") for alias in each.names)
        elif isinstance(each, ast.ImportFrom) and each.level <= len(package):
            start = package[: len(package) + 1 - each.level] if each.level else []
            start += each.module.split(".") if each.module else []
            yield from ([*start, alias.name] for alias in each.names)
