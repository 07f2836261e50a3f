"""Which operators PyTorch breaks up before the converters see a graph: all that have no converter."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch._decomp import _core_aten_decompositions_post_autograd, get_decompositions

from compiler_ops.importers.torch import converters
from compiler_ops.importers.torch.decomposing import OWN
from compiler_ops.importers.torch.decompositions import formulas, searches, special
from compiler_ops.importers.torch.table import converter_for

__all__ = ["converters", "formulas", "searches", "special"]

Decompositions = dict[Any, Callable[..., Any]]

aten = torch.ops.aten

# PyTorch has these beside the ones that lead to core ATen.
_BEYOND_CORE = """
    _addmm_activation _batch_norm_no_update _batch_norm_with_update _batch_norm_with_update_functional
    addmv arange as_strided_copy dist elu ldexp leaky_relu
    linalg_vector_norm narrow_copy new_empty_strided permute_copy rrelu_with_noise_backward tril_indices
    triu_indices unbind_copy view_copy batch_norm_backward
"""


@functools.cache
def decompositions() -> Decompositions:
    table = dict(_core_aten_decompositions_post_autograd())
    table |= get_decompositions([getattr(aten, name) for name in _BEYOND_CORE.split()])
    return {op: how for op, how in table.items() if not converter_for(op)} | OWN


@functools.cache
def kept_composites() -> Decompositions:
    """Operators with converters that PyTorch would break up of itself, and when it still may."""
    from torch._export.utils import _collect_all_valid_cia_ops

    kept = {op: _whole for op in _collect_all_valid_cia_ops() if converter_for(op)}
    return kept | {aten.scaled_dot_product_attention.default: _whole_without_dropout}


def decompositions_for_export() -> Decompositions:
    return dict(_all_composites()) | decompositions() | kept_composites()


@functools.cache
def _all_composites() -> Decompositions:
    return {
        op: how
        for op, how in torch.export.default_decompositions().items()
        if not converter_for(op)
    }


def _whole(*args: Any, **kwargs: Any) -> Any:
    return NotImplemented


def _whole_without_dropout(*args: Any, **kwargs: Any) -> Any:
    if not (args[4] if len(args) > 4 else kwargs.get("dropout_p")):
        return NotImplemented
    composite = torch._C.DispatchKey.CompositeImplicitAutograd
    return aten.scaled_dot_product_attention.default._op_dk(composite, *args, **kwargs)
