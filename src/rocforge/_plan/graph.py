"""The planner that ``plan``, ``build`` and ``matrix`` share. It runs no program, and changes nothing."""

from collections.abc import Iterator, Mapping, Sequence

from rocforge._checks.record import Check
from rocforge._env.confinement import find_bwrap
from rocforge._env.roots.spec import root_spec
from rocforge._machine import install_hint
from rocforge._plan.node import BuildNode, Torch
from rocforge._plan.obstacles import source_checks
from rocforge._plan.other_machine import OLDER_SYSTEM
from rocforge._plan.packages import Package, in_build_order, release, without_installed
from rocforge._plan.platform import Platform, as_warnings
from rocforge._plan.request import Request
from rocforge._plan.variables import variables_for
from rocforge._sources import missing_tools
from rocforge._stack import TORCH, Stack
from rocforge._stack.torch_abi import made_by_clang
from rocforge._text import GIB, version_tuple
from rocforge._wheels.manifest import Dependency
from rocforge._wheels.softmax import has_old_softmax

_OLDEST_PYTHON = "3.8"


class BuildGraph:
    def __init__(
        self,
        request: Request,
        packages: Sequence[Package],
        platform: Platform,
        wheels: Mapping[str, Dependency],
        lender: Stack | None = None,
    ) -> None:
        """``wheels`` are there already. ``lender`` is a stack whose torch is to be used."""
        self.request = request = request.replace(flags=variables_for(platform, request.flags))
        self.platform = platform
        self.wheels = dict(wheels) | ({TORCH: lender.dependencies[TORCH]} if lender else {})
        if earlier := platform.rocblas_from:
            self.wheels.setdefault(earlier.own_rocblas, earlier.dependencies[earlier.own_rocblas])
        self.nodes = nodes = list(_nodes(request, packages, platform, self.wheels))  # In build order.
        lent = list(_lender_checks(lender, platform)) if lender else []
        # A failure here means that this combination cannot be built. Any other can be mended.
        self.node_checks = {
            node.name: [
                *(lent if node.torch else []),
                *_version_checks(node, platform),
                *source_checks(node, platform.route.build_targets),
                *_gpu_checks(node, request, platform),
            ]
            for node in nodes
        }
        todo = [node for node in nodes if node.package.named or not platform.unseen]
        self.host_packages, checks = _host_tools(platform, todo)
        checks += [*platform.checks, *platform.parts_checks([part for node in nodes for part in node.parts])]
        checks += [*lent, *(check for found in self.node_checks.values() for check in found)]
        linked = [name for node in nodes for name in (*node.parts, *[TORCH] * bool(node.torch))]
        checks += platform.repair_checks(
            linked, builds_rocblas=any(node.recipe.decides_targets for node in nodes)
        )
        checks += _sandbox_checks(platform, request)
        if request.portable:
            checks += [*_portable_checks(platform), *_softmax_checks(nodes, self.wheels, platform)]
        if platform.unusable_torch and (request.python or TORCH not in self.wheels):
            summary = f"An extension for AMD cannot be built against {platform.unusable_torch}."
            fix = (
                "Add `torch` to the packages, use one that you built with --torch STACK, "
                "or install a ROCm torch in that environment."
            )
            checks.append(Check("torch-kind", "fail", summary, fix))
        self.checks = list(dict.fromkeys(checks))
        # Each of these needs consent. Without it for the offer, the build goes on, to a less complete wheel.
        self.setup, self.offer = list(_setup(platform, todo, self.host_packages)), _offer(platform, nodes)
        self.per_job = int(max((node.recipe.cost.job_gb for node in nodes), default=0.5) * GIB)
        self.memory = min(filter(None, (request.memory, platform.machine.memory_free)), default=self.per_job)
        # The launcher holds large files back until they fit. Without it, every job has to be able to be one.
        fitting = self.memory // (GIB if request.accel else self.per_job)
        self.jobs = max(1, min(request.jobs or platform.machine.cores or 1, fitting))

    @property
    def blockers(self) -> list[Check]:
        return [check for check in self.checks if check.status == "fail"]


def _nodes(
    request: Request, packages: Sequence[Package], platform: Platform, wheels: Mapping[str, Dependency]
) -> Iterator[BuildNode]:
    keys, torch = {name: each.member.key or each.member.sha256 for name, each in wheels.items()}, Torch()
    if installed := platform.installed:
        torch = Torch(installed.torch.packaged, made_by_clang(installed.torch.folder.parent))
        keys[TORCH] = torch.version
        packages = without_installed(packages, installed.torch.folder.parent)
    elif TORCH in wheels:
        torch = Torch(wheels[TORCH].member.version, made_by_clang(wheels[TORCH].site))
    for package in in_build_order(packages, keys):
        against = {name: keys[name] for name in package.after}
        yield (node := BuildNode(package, request, platform, torch if TORCH in against else Torch(), against))
        keys[node.name] = node.key.digest
        if node.name == TORCH:
            torch = Torch(f"{node.version}+{node.local_version}")


def _version_checks(node: BuildNode, platform: Platform) -> list[Check]:
    """Whether this version goes with the Python, the torch and the machine of --for."""
    python, recipe, checks = platform.python_minor, node.recipe, []
    span = recipe.pythons.get(release(node.version))
    if python and span and not version_tuple(span[0]) <= version_tuple(python) <= version_tuple(span[1]):
        summary = f"{node.name} {node.version} is for Python {span[0]} to {span[1]}."
        checks.append(
            Check(
                "python-range",
                "fail",
                summary,
                f"Give --python {span[1]}, or build another version of {node.name}.",
            )
        )
    # Compiled companions have one release for each of torch's.
    pairs = recipe.source.by_torch if recipe.gpu_code != "none" else {}
    paired = pairs.get(release(node.torch), "")
    listed_for = {release(torch) for torch, version in pairs.items() if version == node.version}
    fits = release(node.torch) in listed_for if listed_for else release(paired) == release(node.version)
    if node.package.version and paired and not fits:
        summary = f"torch {node.torch.partition('+')[0]} goes with {node.name} {paired}, not {node.version}."
        checks.append(Check("torch-pair", "fail", summary, f"Leave out the version of {node.name}."))
    # These tables speak of upstream's releases, and the user may have ported one.
    checks = as_warnings(checks) if node.package.copy or node.patches else checks
    if python and version_tuple(python) < version_tuple(_OLDEST_PYTHON):
        summary = f"rocforge builds for Python {_OLDEST_PYTHON} and newer."
        checks.append(Check("python-version", "fail", summary, "Give a newer --python."))
    elif python and node.tree and not (allowed := node.tree.requires_python).contains(f"{python}.99"):
        summary = f"{node.name} requires Python {allowed}."
        checks.append(Check("python-range", "fail", summary, "Give another --python."))
    if platform.sysroot and node.copy.source.needs_debian and not node.copy.source.ref:
        summary = f"Debian's {node.name} links Debian's libraries, which are too new for that machine."
        fix = f"Leave out --for and move it with `rocforge image`. Or: {OLDER_SYSTEM}"
        checks.append(Check("for-source", "fail", summary, fix))
    return checks


def _gpu_checks(node: BuildNode, request: Request, platform: Platform) -> list[Check]:
    checks = platform.serving_checks(node.parts)
    # Whoever names the env may know better, and another mirror or an image may hold more than expected.
    known = platform.sdk or (platform.rocm and not request.mirror)
    if request.env != "auto" or not known or platform.installed:
        checks = as_warnings(checks)
    return [*(platform.trials.refusals if platform.trials else []), *checks]


def _sandbox_checks(platform: Platform, request: Request) -> Iterator[Check]:
    if not (problem := platform.sandbox_problem):
        return
    risk = "without a sandbox, with access to your files and the network"
    if request.allow_no_sandbox:
        yield Check("sandbox", "warn", f"The packages' build code runs {risk}.", problem)
        return
    fix = "Get bubblewrap to work."
    if not find_bwrap():
        fix = f"Get bubblewrap (`{install_hint(platform.machine.distro, ['bubblewrap'])}`)."
    fix += " Or, if you trust the packages and all that they depend on, add --allow-no-sandbox."
    yield Check("sandbox", "fail", f"The packages' build code would run {risk}: {problem}", fix)


def _portable_checks(platform: Platform) -> Iterator[Check]:
    if not platform.env.has_debian_sources:
        summary = (
            "--portable takes ROCm's libraries from the Debian root, "
            f"but this build's environment is {platform.env.name}."
        )
        yield Check("portable", "fail", summary, "Leave out --env.")
    elif platform.installed:
        summary = (
            "--portable needs a torch that rocforge has built, and this one is installed from elsewhere."
        )
        yield Check(
            "portable",
            "fail",
            summary,
            "Add `torch` to the packages, or use one that you built with --torch STACK.",
        )
    elif platform.machine.arch not in (None, "", "x86_64"):
        yield Check("portable", "fail", "Portable wheels are for x86-64 only.", "Leave out --portable.")


def _softmax_checks(
    nodes: Sequence[BuildNode], wheels: Mapping[str, Dependency], platform: Platform
) -> Iterator[Check]:
    """For a torch that would be made portable as it is."""
    used = any(node.torch for node in nodes) and all(node.name != TORCH for node in nodes)
    if (
        used
        and (torch := wheels.get(TORCH))
        and has_old_softmax(torch.site, torch.member.version, torch.member)
    ):
        summary = (
            f"torch {torch.member.version} is from an earlier rocforge. On gfx10 and later its softmax is "
            "right only with a repair that portable wheels do not have."
        )
        fix = f"Build it again first: `rocforge build torch --gpu {','.join(platform.route.targets)}`."
        yield Check("portable", "fail", summary, fix)


def _lender_checks(lender: Stack, platform: Platform) -> Iterator[Check]:
    whose, rocm = f"The torch of the stack {lender.name}", lender.rocm.rpartition(" ")[2]
    fix = "Give the --env, --rocm and --python that it was built with."
    if lender.torch_python and platform.python_minor not in ("", lender.torch_python):
        yield Check("torch-stack", "fail", f"{whose} is for Python {lender.torch_python}.", fix)
    elif lender.env != platform.env.name or platform.rocm not in ("", rocm):
        here = f"this build uses {platform.env.name} with ROCm {platform.rocm}"
        summary = f"{whose} was built in the environment {lender.env} with ROCm {rocm}, but {here}."
        yield Check("torch-stack", "fail", summary, fix)
    elif lacking := sorted(set(platform.route.build_targets).difference(lender.route.build_targets)):
        fix = (
            "The new wheels will run on that GPU only with a torch that has code for it. "
            "Build torch for it too."
        )
        yield Check("torch-targets", "warn", f"{whose} has no code for {', '.join(lacking)}.", fix)


def _host_tools(platform: Platform, nodes: Sequence[BuildNode]) -> tuple[list[str], list[Check]]:
    """The host's packages that rocforge can install with consent, and a blocker for any other."""
    distro = platform.machine.distro
    tools = [
        *platform.missing_tools,
        *(tool for node in nodes for tool in missing_tools(node.copy.source, node.patches)),
    ]
    names = {tool: root_spec().host_packages.get(tool, {}).get(distro.family) for tool in tools}
    fix = "Install {} from your distribution or from its makers, or use --env host."
    checks = [
        Check("host-tools", "fail", f"The host has no {tool}.", fix.format(tool))
        for tool in names
        if not names[tool]
    ]
    return sorted(set(filter(None, names.values()))), checks


def _offer(platform: Platform, nodes: Sequence[BuildNode]) -> str:
    asked = {each.rocm_lacks for node in nodes for each in node.recipe.conditions}
    wanted = platform.lacking_packages and asked.intersection(platform.missing_parts)
    return f"Add to the Debian root: {', '.join(platform.lacking_packages)}." if wanted else ""


def _setup(platform: Platform, nodes: Sequence[BuildNode], host_packages: list[str]) -> Iterator[str]:
    if host_packages:
        yield f"Install tools on the host: {install_hint(platform.machine.distro, host_packages)}"
    if platform.setup:
        yield platform.setup.description
    yield from (f"Download {tool.what} from conda-forge: about 100 MB." for tool in platform.downloads)
    yield from filter(None, map(large_download, nodes))


def large_download(node: BuildNode) -> str:
    """What needs consent before its source is fetched, if anything."""
    source, size = node.copy.source, node.recipe.source.git_size
    if size and source.kind == "git" and not node.tree and not source.is_local:
        return f"Download {source.describe()} with its submodules: {size}."
    return ""
