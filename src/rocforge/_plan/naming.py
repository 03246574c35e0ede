"""Which stack a build's wheels go to."""

import msgspec

from rocforge._errors import InputError
from rocforge._files import fingerprint
from rocforge._plan.request import Request
from rocforge._plan.site import Site
from rocforge._stack import Stack, load_stack, rocm_label

_MAX_NAME = 60


def choose_stack(request: Request, site: Site) -> Stack:
    """The stack of that name or of these targets. Wheels for different set-ups never share one."""
    new = Stack(
        name="new",
        env=site.env.name,
        python=site.python.executable if site.python else "",
        rocm=rocm_label(site.sdk) if site.sdk else "",
        route=site.route,
        outside=str(site.own.torch.folder.parent) if site.own else "",
        outside_torch=site.own.torch.packaged if site.own else "",
    )
    base = "-".join(sorted(map(target_label, site.route.targets)))
    base = base if len(base) <= _MAX_NAME else f"{len(site.route.targets)}gpus-{fingerprint(base)[:6]}"
    setup = _setup(new)
    defaults = [base, f"{base}-{new.env}", f"{base}-{fingerprint(setup)[:6]}"]
    for name in [request.name] if request.name else defaults:
        old = load_stack(name)
        if not old:
            return msgspec.structs.replace(new, name=name)
        if _setup(old) == setup or (old.env == new.env and not site.python):
            return msgspec.structs.replace(old, route=site.route, outside_torch=new.outside_torch)
    raise InputError(
        f"The stack {name} is for {_setup(old or new)}, and this build is for {setup}.",
        f"Give another --name, or remove that stack with `rocforge clean {name}`.",
    )


def target_label(target: str) -> str:
    """``gfx90a:xnack-`` in the letters that a version or a name may have."""
    name, *features = target.split(":")
    return ".".join([name.replace("-", "."), *(f[:-1] + ("on" if f[-1] == "+" else "off") for f in features)])


def _setup(stack: Stack) -> str:
    tools = [stack.rocm, stack.python, *([f"the torch in {stack.outside}"] if stack.outside else [])]
    return f"{', '.join(sorted(stack.route.build_targets))} in the {stack.env} env with {', '.join(tools)}"
