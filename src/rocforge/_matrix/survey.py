"""What the machine that builds has to offer. With a scheduler, this runs on a worker."""

from collections.abc import Sequence

from msgspec import Struct

from rocforge._checks import toolchain
from rocforge._plan import Options, draft, parse_request
from rocforge._plan.site import choose_site
from rocforge._stack import ROCBLAS


class Ground(Struct, frozen=True, kw_only=True):
    """Where one wheel set is built."""

    options: Options
    """With the env and the ROCm spelt out, so that all of its cells get the same."""
    env: str
    in_debian: bool
    rocm: str
    python: str
    build_targets: list[str]
    impossible: str
    no_rocblas: str


def survey(options: Options, parts: Sequence[str], own_rocblas: bool) -> Ground:
    request = parse_request(ROCBLAS if own_rocblas else "torch", options)
    site = choose_site(request, request.targets, parts, None)
    fixed = options.copy()
    fixed["env"] = site.env.kind if request.env == "auto" else request.env
    if site.env.kind == "host" and site.sdk:
        fixed["rocm"] = str(site.sdk.prefix)
    # Anything else that is wrong can be mended, so it fails its cells and does not drop them.
    never = [check for check in site.checks if check.summary.startswith("The compiler lacks")]
    never += toolchain.release_checks(site.rocm, site.route.targets) if site.rocm else []
    rocblas = toolchain.rocblas_check(site.route, site.rocblas)
    # As with `build`, whoever names the env may know better.
    unserved = rocblas.status == "fail" and request.env == "auto"
    return Ground(
        options=fixed,
        env=site.env.name,
        in_debian=site.env.kind == "debian",
        rocm=site.rocm,
        python=site.python.minor if site.python else "",
        build_targets=site.route.build_targets,
        impossible=never[0].summary if never else "",
        no_rocblas=f"{rocblas.summary}\n{rocblas.fix}" if unserved else "",
    )


def needs_consent(torch: str, options: Options) -> list[str]:
    """What would be downloaded or installed first. ``torch`` is the one to be built, if any."""
    current = draft(parse_request(torch or "torch", options))
    source = current.jobs[-1].copy.source.describe()
    return [line for line in current.plan.setup if torch or source not in line]
