"""The weights file of an exported project. `runtime/runtime.h` reads it."""

import struct
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from compiler_ops.targets.export.folder import FORMAT

_MAGIC = int.from_bytes(b"COWEIGHT", "little")
_HEADER = struct.Struct("<4Q")
_CHUNK_WORDS = 2**15


@dataclass(frozen=True)
class Weights:
    offsets: Mapping[int, int]
    """Of each constant, by its position in the plan."""
    header: tuple[int, int, int, int]
    """The launcher holds it too, and so takes no other export's weights."""
    file: bytearray

    @staticmethod
    def of(constants: Mapping[int, np.ndarray], alignment: int) -> "Weights":
        offsets, size = {}, 0
        for slot, values in constants.items():
            offsets[slot] = size
            size += -(-max(values.nbytes, 1) // alignment) * alignment
        file = bytearray(_HEADER.size + size)
        payload = np.frombuffer(file, np.uint8)[_HEADER.size :]
        for slot, values in constants.items():
            flat = np.ascontiguousarray(values).reshape(-1).view(np.uint8)
            payload[offsets[slot] :][: flat.size] = flat
        header = _MAGIC, FORMAT, size, _checksum(payload.view("<u8"))
        _HEADER.pack_into(file, 0, *header)
        return Weights(offsets, header, file)


def _checksum(words: np.ndarray) -> int:
    total = 0
    for first in range(0, len(words), _CHUNK_WORDS):
        chunk = words[first : first + _CHUNK_WORDS]
        mixed = chunk + np.arange(first, first + len(chunk), dtype=np.uint64) * 0x9E3779B97F4A7C15
        mixed = (mixed ^ mixed >> 32) * 0xD6E8FEB86659FD93
        total += int((mixed ^ mixed >> 32).sum())
    return total % 2**64
