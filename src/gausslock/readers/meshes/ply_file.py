"""The PLY container: a header, then tables in ASCII or binary."""

import re
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from gausslock.errors import InputError
from gausslock.readers.meshes.source import replace_invalid_utf8

# The other spellings, such as float32, are NumPy's own.
TYPES = {
    **{"char": "int8", "uchar": "uint8", "short": "int16", "ushort": "uint16"},
    **{"int": "int32", "uint": "uint32", "float": "float32", "double": "float64"},
}
BYTE_ORDERS: dict[str, Literal["=", "<", ">"]] = {
    "ascii": "=",
    "binary_little_endian": "<",
    "binary_big_endian": ">",
}
END_HEADER = re.compile(rb"end_header[ \t]*(\r\n|\n|\r)")
TRUNCATED_MESSAGE = "it is truncated: it holds less than its header says."

Table = dict[str, np.ndarray]
"""A column for each property. A list's is flat, with its lengths under `<name> length`."""


@dataclass(frozen=True)
class Element:
    count: int
    properties: dict[str, list[str]] = field(default_factory=dict)
    """A value's type, or the types of a list's length and of its items."""


@dataclass(frozen=True)
class Ply:
    encoding: str
    elements: dict[str, Element]
    texture_files: list[str]
    body: bytes

    def read_tables(self) -> dict[str, Table]:
        # ASCII is turned into binary with every field a double, so that one reader serves both.
        text = self.encoding == "ascii"
        body = np.array(self.body.split(), np.float64).tobytes() if text else self.body
        order, tables, offset = BYTE_ORDERS[self.encoding], {}, 0
        for name, element in self.elements.items():
            types = {
                key: [np.dtype("f8" if text else kind).newbyteorder(order) for kind in kinds]
                for key, kinds in element.properties.items()
            }
            tables[name], offset = _read_table(body, offset, element.count, types)
        return tables


def parse_ply(data: bytes) -> Ply:
    end = END_HEADER.search(data)
    header = data[: end.start()].decode("utf-8-sig", errors="surrogateescape") if end else ""
    if not end or header.split()[:1] != ["ply"]:
        raise InputError("it is truncated, or not a PLY file.")
    encoding, elements, texture_files, element = "ascii", {}, [], Element(0)
    for line in header.splitlines():
        match replace_invalid_utf8(line).split():
            case ["format", encoding, *_]:
                pass
            case ["element", name, count]:
                element = elements[name] = Element(max(int(count), 0))
            case ["property", "list", length, kind, name]:
                element.properties[name] = [TYPES.get(length, length), TYPES.get(kind, kind)]
            case ["property", kind, name]:
                element.properties[name] = [TYPES.get(kind, kind)]
            case ["element" | "property", *_]:
                raise InputError(f"its header has the malformed line {line!r}.")
            case ["comment", word, _, *_] if word.lower() == "texturefile":
                texture_files.append(line.split(maxsplit=2)[2].strip())
    return Ply(encoding, elements, texture_files, data[end.end() :])


def _read_table(
    body: bytes, offset: int, count: int, types: dict[str, list[np.dtype]]
) -> tuple[Table, int]:
    """One element's columns, and the offset of the next."""
    if not (count and types):
        return {}, offset
    first, _ = _read_rows(body, offset, 1, types)
    fields: list[tuple] = []
    for name, (*length_type, dtype) in types.items():
        fields += [(f"{name} length", kind) for kind in length_type]
        fields.append((name, dtype, first[name].shape))
    record = np.dtype(fields)
    end = offset + count * record.itemsize
    # Nearly always every list is as long as the first, and the table is one array of records.
    if end <= len(body):
        rows = np.frombuffer(body, record, count, offset)
        table = {name: rows[name].reshape(-1) for name in first}
        if all((table[name] == first[name]).all() for name in first.keys() - types.keys()):
            return table, end
    elif first.keys() == types.keys():
        raise InputError(TRUNCATED_MESSAGE)
    return _read_rows(body, offset, count, types)


def _read_rows(
    body: bytes, offset: int, count: int, types: dict[str, list[np.dtype]]
) -> tuple[Table, int]:
    chunks: dict[str, list[bytes]] = {}
    dtypes: dict[str, np.dtype] = {}

    def read_chunk(name: str, dtype: np.dtype, length: int) -> bytes:
        nonlocal offset
        start, offset = offset, offset + length * dtype.itemsize
        if not start <= offset <= len(body):
            raise InputError(TRUNCATED_MESSAGE)
        dtypes[name] = dtype
        chunks.setdefault(name, []).append(chunk := body[start:offset])
        return chunk

    for _ in range(count):
        for name, (*length_type, dtype) in types.items():
            length = 1
            for kind in length_type:
                length = int(np.frombuffer(read_chunk(f"{name} length", kind, 1), kind)[0])
            read_chunk(name, dtype, length)
    return {name: np.frombuffer(b"".join(chunks[name]), dtypes[name]) for name in chunks}, offset
