"""Large calls of attention and of the rotary embedding, and their peers."""

from functools import partial
from typing import Any

import numpy as np

from compiler_ops.declaration.samples import Sample
from compiler_ops.declaration.workloads import Draw, Race, Workloads
from compiler_ops.operators.peers import F, tensor, torch


def _attention(draw: Draw) -> Race:
    """A prompt, or one new token against a cache."""
    width, heads, group = draw.among(32, 64, 64, 80, 128), draw.extent(2, 8), draw.among(1, 1, 2)
    is_prompt = draw.among(True, True, False)
    keys = draw.extent(64, 400) if is_prompt else draw.extent(512, 4096)
    causal = is_prompt and draw.among(False, True)
    q = draw((1, heads * group, keys if is_prompt else 1, width), -1, 1)
    k, v = (draw((1, heads, keys, width), -1, 2) for _ in "kv")
    peer = partial(F.scaled_dot_product_attention, is_causal=causal, enable_gqa=group > 1)
    return Race(Sample(q, k, v, causal=causal), peer)


def _rope(draw: Draw) -> Race:
    draw.floats()
    inner = draw.extent(64, 1024), draw.among(64, 80, 128)
    x, angles = draw((draw.rest(inner), *inner)), draw((inner[0], inner[1] // 2), dtype="float64")
    cos, sin = (function(angles).astype(x.dtype) for function in (np.cos, np.sin))
    turns = tensor(np.exp(1j * angles).astype("complex128" if x.itemsize == 8 else "complex64"))
    doubled = [tensor(np.tile(table, 2)) for table in (cos, sin)]

    def halves(x: Any, *_: Any) -> Any:
        """As in Hugging Face's Llama, whose tables hold each number twice."""
        first, second = x.chunk(2, -1)
        return x * doubled[0] + torch.cat([-second, first], -1) * doubled[1]

    def pairs(x: Any, *_: Any) -> Any:
        """As in Meta's Llama: one product of complex numbers."""
        numbers = torch.view_as_complex(x.to(turns.real.dtype).unflatten(-1, (-1, 2)))
        return torch.view_as_real(numbers * turns).flatten(-2).type_as(x)

    interleaved = draw.among(False, True)
    return Race(Sample(x, cos, sin, interleaved=interleaved), pairs if interleaved else halves)


WORKLOADS: dict[str, Workloads] = {"attention": _attention, "rope": _rope}
