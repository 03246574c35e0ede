"""Comparing two object files by their machine code and data, on the host and on the GPU."""

import hashlib
import io
import re
from collections import Counter
from pathlib import Path

from elftools.elf.elffile import ELFFile

ALLOCATED = 2
ELF_IN_BUNDLE = re.compile(rb"\x7fELF\x02\x01\x01\x40")


def differences(one: Path, other: Path) -> str:
    first, second = one.read_bytes(), other.read_bytes()
    if first == second:
        return "identical"
    (host, device), (other_host, other_device) = contents(first), contents(second)
    if host != other_host:
        return "other code on the host"
    return (
        "the same functions and data in another order" if device == other_device else "other code on the GPU"
    )


def contents(data: bytes) -> tuple[Counter[bytes], Counter[bytes]]:
    """Digests of each function and each datum, for the host and for the GPU."""
    file = ELFFile(io.BytesIO(data))
    device = Counter[bytes]()
    if bundle := file.get_section_by_name(".hip_fatbin"):
        packed = bundle.data()
        starts = [found.start() for found in ELF_IN_BUNDLE.finditer(packed)]
        for start in starts:
            device += symbols(ELFFile(io.BytesIO(packed[start:])))
        if not starts:
            device[hashlib.sha256(packed).digest()] += 1
    return symbols(file), device


def symbols(file: ELFFile) -> Counter[bytes]:
    found, held = Counter[bytes](), {}
    table = file.get_section_by_name(".symtab")
    for symbol in table.iter_symbols() if table else ():
        if isinstance(index := symbol["st_shndx"], int) and symbol["st_size"]:
            if index not in held:
                section = file.get_section(index)
                wanted = section["sh_flags"] & ALLOCATED and section.name != ".hip_fatbin"
                held[index] = (section["sh_addr"], section.data()) if wanted else None
            if held[index]:
                start = symbol["st_value"] - held[index][0]
                # Local labels are numbered in the order in which they were made.
                name = re.sub(r"\.\d+$", "", symbol.name).encode()
                found[hashlib.sha256(name + held[index][1][start : start + symbol["st_size"]]).digest()] += 1
    return found
