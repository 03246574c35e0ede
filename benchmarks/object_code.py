"""Comparing two object files by their machine code and data, on the host and on the GPU."""

import hashlib
import io
import re
import struct
from collections import Counter
from pathlib import Path

from elftools.elf.elffile import ELFFile

ALLOCATED = 2
RELOCATION = struct.Struct("<QIIq")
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
    """Digests of each function and each datum with what it refers to, for the host and for the GPU."""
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
    table = file.get_section_by_name(".symtab")
    listed = list(table.iter_symbols()) if table else []
    # Local labels are numbered in the order in which they were made.
    names = [re.sub(r"\.\d+$", "", symbol.name) for symbol in listed]
    sections = list(file.iter_sections())
    relocations = {each["sh_info"]: each.data() for each in sections if each["sh_type"] == "SHT_RELA"}
    found, held = Counter[bytes](), {}
    for name, symbol in zip(names, listed, strict=True):
        if not (isinstance(index := symbol["st_shndx"], int) and symbol["st_size"]):
            continue
        if not (section := sections[index])["sh_flags"] & ALLOCATED or section.name == ".hip_fatbin":
            continue
        if index not in held:
            held[index] = section.data(), list(RELOCATION.iter_unpack(relocations.get(index, b"")))
        data, patches = held[index]
        start = symbol["st_value"] - section["sh_addr"]
        end = start + symbol["st_size"]
        # What has no name is given by its offset in a section, which moves with the order.
        references = [
            (at - start, kind, names[target], addend if names[target] else 0)
            for at, kind, target, addend in patches
            if start <= at < end
        ]
        found[hashlib.sha256(repr((name, references)).encode() + data[start:end]).digest()] += 1
    return found
