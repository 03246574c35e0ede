"""Comparing two object files by their machine code and data, on the host and on the GPU."""

import io
import re
import struct
from collections import Counter
from pathlib import Path

from elftools.elf.elffile import ELFFile
from elftools.elf.sections import Section, Symbol

ALLOCATED, CONSTANTS = 0x2, 0x10
FROM_NEXT_INSTRUCTION = (2, 4)  # R_X86_64_PC32 and R_X86_64_PLT32
RELOCATION = struct.Struct("<QIIq")
ELF_IN_BUNDLE = re.compile(rb"\x7fELF\x02\x01\x01\x40")
# Local names are numbered in the order in which they were made. clang names a HIP file's two markers after
# a hash of its command line.
NUMBERING = re.compile(r"\.\d+$|(?<=^__hip_cuid_).*|(?<=^__hip_gpubin_handle_).*")


def differences(one: Path, other: Path) -> str:
    data = one.read_bytes(), other.read_bytes()
    if data[0] == data[1]:
        return "identical"
    first, second = (ELFFile(io.BytesIO(each)) for each in data)
    if gpu_code(first) != gpu_code(second):
        return "other code on the GPU"
    if host_code(first) != host_code(second):
        return "other code on the host"
    return "the same code, with other labels or in another order"


def gpu_code(file: ELFFile) -> list[bytes]:
    """Instructions, constants, and the notes that hold each kernel's name, arguments and registers."""
    if not (bundle := file.get_section_by_name(".hip_fatbin")):
        return []
    packed = bundle.data()
    return [
        section.data()
        for found in ELF_IN_BUNDLE.finditer(packed)
        for section in ELFFile(io.BytesIO(packed[found.start() :])).iter_sections()
        if section["sh_type"] in ("SHT_PROGBITS", "SHT_NOTE")
    ] or [packed]


def host_code(file: ELFFile) -> Counter[object]:
    """Each function and each datum with what it refers to, and the order of the initialisers."""
    listed = list(file.get_section_by_name(".symtab").iter_symbols())
    sections = list(file.iter_sections())
    names = [identity(symbol, sections) for symbol in listed]
    sized = [(name, symbol) for name, symbol in zip(names, listed, strict=True) if symbol["st_size"]]
    sized.sort(key=lambda pair: pair[0])  # Of two names for one place, both files must choose the same.
    places = {(symbol["st_shndx"], symbol["st_value"]): name for name, symbol in sized}

    def referent(kind: int, target: int, addend: int) -> tuple[str, int]:
        if names[target]:
            return names[target], addend
        # What is local is given by its offset in a section, which moves with the order.
        offset = addend + 4 * (kind in FROM_NEXT_INSTRUCTION)
        return places.get((listed[target]["st_shndx"], offset), ""), 0

    references = {
        section["sh_info"]: [
            (at, kind, referent(kind, target, addend))
            for at, kind, target, addend in RELOCATION.iter_unpack(section.data())
        ]
        for section in sections
        if section["sh_type"] == "SHT_RELA" and sections[section["sh_info"]]["sh_flags"] & ALLOCATED
    }
    held = {
        index: section.data()
        for index, section in enumerate(sections)
        if section["sh_flags"] & ALLOCATED and section.name != ".hip_fatbin"
    }
    found = Counter[object]()
    for name, symbol in sized:
        if (index := symbol["st_shndx"]) in held:
            start, end = symbol["st_value"], symbol["st_value"] + symbol["st_size"]
            own = [(at - start, *rest) for at, *rest in references.get(index, []) if start <= at < end]
            found[name, held[index][start:end], *own] += 1
    initialisers = [index for index in held if sections[index]["sh_type"] == "SHT_INIT_ARRAY"]
    found[tuple(each for index in initialisers for each in references.get(index, []))] += 1
    return found


def identity(symbol: Symbol, sections: list[Section]) -> str:
    """A string or a number in a pool goes by its value, since its label says only where it was made."""
    index, start = symbol["st_shndx"], symbol["st_value"]
    if symbol.name and isinstance(index, int) and (pool := sections[index])["sh_flags"] & CONSTANTS:
        return str(pool.data()[start : start + (symbol["st_size"] or pool["sh_entsize"])].hex())
    return NUMBERING.sub("", symbol.name)
