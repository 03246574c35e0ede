import subprocess
import zipfile

from wheels import add_to_stack, wheel

import rocforge


def test_stacks_share_a_wheels_files_and_do_not_need_each_other(tmp_path, index):
    torch = wheel(tmp_path, "torch", "2.6.0+rocm", code="import sys\ndef main(): print(sys.prefix)\n")
    with zipfile.ZipFile(torch, "a") as archive:
        archive.writestr(
            "torch-2.6.0+rocm.dist-info/entry_points.txt", "[console_scripts]\nwhere = torch:main\n"
        )
    stacks = [add_to_stack(tmp_path, [torch], name=name) for name in ("first", "second")]
    first, second = (stack.installed(stack.members["torch"]) for stack in stacks)
    assert (first / "torch/__init__.py").samefile(second / "torch/__init__.py")
    assert subprocess.check_output([first / "bin/where"], text=True) == f"{stacks[0].folder}/venv\n"
    rocforge.clean(["stack:first"])
    assert not first.exists()
    assert subprocess.check_output([second / "bin/where"], text=True) == f"{stacks[1].folder}/venv\n"
