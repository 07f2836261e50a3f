"""The demo's input image and its picture of the results."""

import struct
import zlib
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from compiler_ops import extras
from compiler_ops.errors import ArgumentError, UnsupportedError, cause_of

MAX_PIXELS = 2**26


def default_image() -> tuple[np.ndarray, str]:
    """Grey levels from 0 to 1, and where they come from."""
    try:
        from skimage import data
    except ImportError:
        y, x = np.mgrid[-1:1:512j, -1:1:512j]
        rings = np.cos(40 * np.hypot(x - 0.2, y + 0.1) ** 2) * (x + y < 0.6)
        squares = (np.floor(6 * x) + np.floor(6 * y)) % 2 * (x + y >= 0.6)
        return (0.4 + 0.3 * rings + 0.5 * squares).astype(np.float32), "a generated image"
    return data.camera().astype(np.float32) / 255, "scikit-image's camera photograph"


def read_image(path: Path) -> np.ndarray:
    """The grey levels of an image file, upright, scaled so that the brightest is 1."""
    try:
        from PIL import Image, ImageOps
    except ImportError:
        raise UnsupportedError(
            f"reading an image needs Pillow; {extras.how_to_install('demo')}"
        ) from None
    try:
        with Image.open(path) as image:
            if image.width * image.height > MAX_PIXELS:
                raise ArgumentError(
                    f"it is {image.width}x{image.height}; expected at most 2**26 pixels"
                )
            grey = np.asarray(ImageOps.exif_transpose(image).convert("F"), np.float32)
    except Exception as error:  # Each of Pillow's decoders has errors of its own.
        raise ArgumentError(f"{path} cannot be read as an image: {cause_of(error)}") from None
    return grey / (np.abs(grey[np.isfinite(grey)]).max(initial=0) or 1)


def contact_sheet(maps: Sequence[np.ndarray], columns: int = 3, gap: int = 4) -> np.ndarray:
    """Lay maps out in rows, each stretched to the full range of grey."""
    height, width = (max(m.shape[axis] for m in maps) + gap for axis in (0, 1))
    sheet = np.full((-(-len(maps) // columns) * height - gap, columns * width - gap), 255, np.uint8)
    for number, values in enumerate(maps):
        values = np.nan_to_num(values, posinf=0, neginf=0)
        top, left = number // columns * height, number % columns * width
        grey = 255 * (values - values.min()) / (np.ptp(values) or 1)
        sheet[top : top + values.shape[0], left : left + values.shape[1]] = grey
    return sheet


def encode_png(grey: np.ndarray) -> bytes:
    """An 8-bit grey PNG, written here because the demo must run with no extras."""

    def chunk(kind: bytes, data: bytes) -> bytes:
        return (
            struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))
        )

    header = struct.pack(">IIBBBBB", grey.shape[1], grey.shape[0], 8, 0, 0, 0, 0)
    rows = np.pad(grey, ((0, 0), (1, 0))).tobytes()  # Each row starts with filter type 0.
    return (
        b"\x89PNG\r\n\x1a\n"
        + chunk(b"IHDR", header)
        + chunk(b"IDAT", zlib.compress(rows))
        + chunk(b"IEND", b"")
    )
