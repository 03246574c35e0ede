"""Named sets of built wheels, each with its environment to run in."""

from rocforge._stack.assembling import Assembly
from rocforge._stack.notebooks import Kernel, kernel, kernel_spec, write_interpreter
from rocforge._stack.record import (
    ROCBLAS,
    Member,
    Stack,
    all_stacks,
    check_name,
    find_stack,
    load_stack,
    rocm_label,
    stack_with_rocblas,
)
from rocforge._stack.running import run
from rocforge._stack.venv import Venv
from rocforge._stack.wheels import required_names, wheel_modules, wheel_requirements

__all__ = [
    "ROCBLAS",
    "Assembly",
    "Kernel",
    "Member",
    "Stack",
    "Venv",
    "all_stacks",
    "check_name",
    "find_stack",
    "kernel",
    "kernel_spec",
    "load_stack",
    "required_names",
    "rocm_label",
    "run",
    "stack_with_rocblas",
    "wheel_modules",
    "wheel_requirements",
    "write_interpreter",
]
