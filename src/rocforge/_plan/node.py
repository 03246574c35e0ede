"""One package with all that its wheel is declared to depend on."""

import hashlib
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from msgspec.structs import replace
from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from rocforge._errors import InputError
from rocforge._files import fingerprint
from rocforge._gpus import Setting, gpu_for
from rocforge._plan.packages import (
    Package,
    check_tree,
    default_source,
    public_version,
    release,
    source_copy,
    source_tree,
)
from rocforge._plan.platform import Platform
from rocforge._plan.request import Request
from rocforge._recipes import Facts, Recipe, Tree, all_recipes, holds, project_recipe
from rocforge._sources import SourceCopy, read_patch
from rocforge._stack.record import target_label
from rocforge._text import version_tuple
from rocforge._triton import TRITON
from rocforge._wheels.metadata import requirement_name

_MAX_LABEL = 100
_LONG_MINUTES = 15


class BuildKey(NamedTuple):
    """Digests of the declared inputs. No reason, comment or message is in them, and no path of the home's."""

    source: str
    """Its content, with the patches and the edits."""
    settings: str
    toolchain: str
    """What no build can carry objects across, so that each value of it gets a build folder."""
    against: str

    @property
    def digest(self) -> str:
        return fingerprint(*self)


class Torch(NamedTuple):
    """The one that an extension is built against. ``by_clang`` is None until it exists."""

    version: str = ""
    by_clang: bool | None = None


class BuildNode:
    """Worked out once, and not changed afterwards."""

    def __init__(
        self, package: Package, request: Request, platform: Platform, torch: Torch, against: Mapping[str, str]
    ) -> None:
        """``against`` has the key of each package that it comes after."""
        recipe, targets = package.recipe, platform.route.build_targets
        copy, tree, version = _source(package, request, platform, torch.version)
        self.package, self.name, self.recipe, self.torch = package, package.name, recipe, torch.version
        self.copy, self.tree, self.version = copy, tree, version
        self.local_version = _local_version(recipe, request, platform, torch.version)
        self.foundations = [
            each for name, each in all_recipes().items() if name in package.after and each.standalone
        ]
        facts = Facts(
            tree=tree,
            debian=tree.is_debians if tree else copy.source.needs_debian and not copy.source.ref,
            lean=request.lean,
            network=request.allow_network or recipe.network,
            quick=request.quick,
            uses_torch=bool(torch.version),
            gpus=list(map(gpu_for, targets)),
            version=version,
            rocm=platform.rocm,
            rocm_lacks=platform.lacks,
            torch=torch.version,
        )
        edits = [each for each in recipe.edits if holds(each.when, facts) is not False]
        self.edits = [replace(each, write=each.write.replace("{version}", version or "0")) for each in edits]
        self.notes = [note.text for note in recipe.notes if holds(note.when, facts) is not False]
        self.patches, self.own_settings = (request.patches, request.settings) if package.named else ([], {})
        # Read once, so that what is applied is what the key says.
        self.patch_contents = {path: read_patch(path) for path in self.patches}
        self.patch_hashes = {
            path: hashlib.sha256(data).hexdigest() for path, data in self.patch_contents.items()
        }
        self.built = [
            each
            for each in recipe.built
            if holds(each.when, facts) is not False and each.torch in (None, release(torch.version))
        ]
        """The recipe's records of this variant."""
        self.refusals = [each for each in recipe.refusals if holds(each.when, facts) is not False]

        recipes = [recipe] if recipe.standalone else [project_recipe(), recipe]
        placeholders = {"targets": ";".join(targets), "version": f"{version or 0}+{self.local_version}"}
        placeholders |= {"targets_comma": ",".join(targets), "rocm": platform.rocm}
        from_shell = "From your environment. Unset it to build without it."
        found = [
            *_recipe_settings(recipes, facts, placeholders),
            *_tool_settings(request, platform, torch.by_clang),
            *(Setting(*each, from_shell) for each in request.flags.items()),
            *(Setting(*each, "Given with --set.") for each in self.own_settings.items()),
        ]
        self.settings = {each.name: each for each in found}
        needs = [each for one in recipes for each in one.needs if holds(each.when, facts)]
        self.parts = [part for each in needs for part in each.rocm]
        extra = [line for each in needs for line in each.python]
        self.requirements = _requirements(tree, platform, extra, package.after)
        wanted = [*self.requirements, *recipe.also_needs, *map(str, tree.dependencies if tree else ())]
        self.needs_triton = TRITON in map(requirement_name, wanted)

        guess = "setuptools-cmake" if recipe.configure else "pep517"
        self.backend = recipe.backend or (tree.backend(bool(recipe.configure)) if tree else guess)
        trials = ["trials"] if recipe.cost.quick_minutes >= _LONG_MINUTES else []
        canaries = ["canaries"] if request.accel else []
        configure = [] if self.backend == "pep517" else ["configure", *canaries]
        self.steps = [*trials, "tools", "prepare", *configure, "compile", "package", "gate"]
        self.key = self._key(request, platform, against)

    def _key(self, request: Request, platform: Platform, against: Mapping[str, str]) -> BuildKey:
        python, sdk, installed, there = platform.python, platform.sdk, platform.installed, request.record
        recipe, given = self.recipe, request.flags | self.own_settings
        edits = [replace(each, why="-", when=[]) for each in self.edits]
        source = fingerprint(self.copy.digest, [self.patch_hashes[path] for path in self.patches], edits)
        settings = fingerprint(
            {name: each.value for name, each in self.settings.items()},
            sorted(self.own_settings),
            self.requirements,
            self.local_version,
            self.backend,
            [*recipe.configure, *recipe.cmake_variables],
            recipe.configured,
            target_flags(platform.route.build_targets),
            request.quick and recipe.always_optimised,
            *platform.env.added_packages,
        )
        tools = platform.trials and platform.trials.tools
        toolchain = fingerprint(
            [platform.env.name, sdk and (sdk.prefix, sdk.hip_version), tools, *platform.image],
            [python and (python.executable, python.version), platform.sysroot and platform.sysroot.name],
            [given.get("CC"), given.get("CXX"), request.quick, request.accel],
            self.torch and [self.torch.partition("+")[0], installed and installed.python],
        )
        machine = there and [there.glibc, there.glibcxx, there.cxxabi]
        return BuildKey(source, settings, toolchain, fingerprint(against, machine))


def target_flags(targets: Iterable[str]) -> dict[str, list[str]]:
    gpus = map(gpu_for, targets)
    return {gpu.target: [each.flag for each in gpu.compiler_flags] for gpu in gpus if gpu.compiler_flags}


def _source(
    package: Package, request: Request, platform: Platform, torch: str
) -> tuple[SourceCopy, Tree | None, str]:
    copy, version = package.copy, package.version
    rocm, debian = platform.rocm, platform.env.has_debian_sources
    if part_of_rocm := package.recipe.source.part_of_rocm:
        # Debian's parts are not all of one release.
        packaged = debian and platform.system_packages.get(f"lib{package.name}-dev")
        installed = packaged or (platform.sdk.version if platform.sdk else rocm)
        rocm = ".".join(map(str, version_tuple(installed)[:3]))
    if copy is None:
        source, version = default_source(package, debian=debian, rocm=rocm, torch=torch)
        copy = source_copy(request, source)
    if copy.source.needs_debian and not debian:
        raise InputError("Debian's source can be built only in the Debian root.", "Add --env debian.")
    if tree := source_tree(request, copy):
        check_tree(tree, package, copy.source)
    version = version or public_version(tree.version if tree else "") or (rocm if part_of_rocm else "")
    return copy, tree, version


def _local_version(recipe: Recipe, request: Request, platform: Platform, torch: str) -> str:
    targets = platform.route.build_targets
    label = ".".join(map(target_label, targets))
    label = label if len(label) <= _MAX_LABEL else f"{len(targets)}gpus.x{fingerprint(label)[:6]}"
    optional = {
        f"torch{release(torch)}": bool(torch),
        "lean": request.lean and recipe.has_lean,
        "quick": request.quick,
    }
    return ".".join([f"rocm{platform.rocm}", label, *(word for word, applies in optional.items() if applies)])


def _recipe_settings(recipes: Sequence[Recipe], facts: Facts, values: Mapping[str, str]) -> Iterator[Setting]:
    """A switch that the tree does not have is left out."""
    for group in (group for recipe in recipes for group in recipe.settings):
        if (answer := holds(group.when, facts)) is False:
            continue
        why = (
            group.why if answer else f"{group.why} (To be confirmed once the source and ROCm are downloaded.)"
        )
        for name, value in group.values.items():
            if not (facts.tree and name.startswith(("USE_", "BUILD_")) and name not in facts.tree.switches):
                yield Setting(name, re.sub(r"\{(\w+)\}", lambda m: values.get(m[1], m[0]), value), why)


def _tool_settings(request: Request, platform: Platform, torch_by_clang: bool | None) -> Iterator[Setting]:
    if platform.trials and platform.sdk:
        compilers = ["gcc", "g++"]
        why = "The system's compiler" + (", as ROCm's cannot link OpenMP code." if request.accel else ".")
        wants_clang = request.accel or torch_by_clang or platform.sysroot
        if torch_by_clang is False and not platform.sysroot:
            why = "The torch was compiled with GCC, and an extension has to match it."
        elif wants_clang and platform.trials.tools.host_flags is not None:
            why = "ROCm's clang compiles host code too, so that headers can be precompiled."
            compilers = [f"{platform.sdk.llvm}/bin/{name}" for name in ("clang", "clang++")]
        yield from (Setting(name, path, why) for name, path in zip(("CC", "CXX"), compilers, strict=True))
    why = "CMake 4 refuses the old minimum versions that vendored libraries state. CMake 3 ignores this."
    yield Setting("CMAKE_POLICY_VERSION_MINIMUM", "3.5", why)


def _requirements(
    tree: Tree | None, platform: Platform, extra: Sequence[str], ours: Sequence[str]
) -> list[str]:
    """For the build's own virtual environment. ``ours`` are wheels of ours, and never come from an index."""
    lines = ["build", "ninja", *(tree.requirements if tree else []), *extra]
    lines += [f"cmake>={tree.cmake_floor}"] if tree and tree.cmake_floor else []
    try:
        requirements = [(canonicalize_name(each.name), each) for each in map(Requirement, lines)]
    except InvalidRequirement as error:
        raise InputError(
            f"A build requirement is malformed: {error}", "Correct the source or recipe."
        ) from None
    provided = list(ours)
    for tool in ("cmake", "ninja") if platform.trials else ():
        number = ".".join(map(str, version_tuple(getattr(platform.trials and platform.trials.tools, tool))))
        if number and all(number in each.specifier for name, each in requirements if name == tool):
            provided.append(tool)
    return sorted({str(each) for name, each in requirements if name not in provided})
