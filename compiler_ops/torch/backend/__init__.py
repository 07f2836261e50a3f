"""`torch.compile(model, backend="compiler_ops")`, which PyTorch finds by this package's entry point."""

import contextlib
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import fx
from torch._dynamo.backends.common import aot_autograd
from torch._functorch.aot_autograd import make_boxed_func
from torch._functorch.partitioners import min_cut_rematerialization_partition
from torch.export.exported_program import _override_composite_implicit_decomp
from torch.utils._pytree import tree_leaves

from compiler_ops.declaration import arguments
from compiler_ops.errors import FallbackWarning
from compiler_ops.importers.torch.decompositions import decompositions, kept_composites
from compiler_ops.targets import HOST, get_target
from compiler_ops.targets.base import PREFERENCES
from compiler_ops.torch.backend.compiling import Settings, compile_graph

_OPTIONS = ("target", "prefer")


def backend(
    module: fx.GraphModule,
    example_inputs: Sequence[Any],
    options: Mapping[str, Any] | None = None,
    mode: str | None = None,
) -> Callable[..., Any]:
    """Compile one graph from Dynamo. AOTAutograd makes it functional, and splits off its backward.

    The `options` are `target`, by default "cpu" or "cuda" as the tensors are, and `prefer`.
    """
    if mode is not None:
        raise arguments.refuse("torch.compile: mode", mode, "none with this backend")
    settings = _settings(options or {}, example_inputs)
    named: set[str] = set()

    def compiler(graph: fx.GraphModule, _: Any) -> Callable[..., Any]:
        compiled, reasons = compile_graph(graph, settings)
        if new := [f"{name} ({why})" for name, why in reasons.items() if name not in named]:
            named.update(reasons)
            warnings.warn(f"compiler_ops leaves to PyTorch: {'; '.join(new)}", FallbackWarning, 1)
        return make_boxed_func(compiled)

    trace = aot_autograd(
        fw_compiler=compiler,
        bw_compiler=compiler,
        partition_fn=min_cut_rematerialization_partition,
        decompositions=decompositions(),
        keep_inference_input_mutations=True,
    )
    with _keeping_composites(module):
        return trace(module, example_inputs)


def _settings(options: Mapping[str, Any], example_inputs: Sequence[Any]) -> Settings:
    if not isinstance(options, Mapping) or not options.keys() <= set(_OPTIONS):
        expected = f"a dict with any of {', '.join(_OPTIONS)}"
        raise arguments.refuse("torch.compile: options", options, expected)
    gpus = [x.device for x in example_inputs if isinstance(x, torch.Tensor) and x.is_cuda]
    target = options.get("target", "cuda" if gpus else HOST)
    prefer = options.get("prefer", PREFERENCES[1])
    arguments.one_of("torch.compile: prefer", prefer, PREFERENCES[:2])
    on_gpu = get_target(target).on_device and gpus
    return Settings(target, prefer, gpus[0] if on_gpu else torch.device("cpu"))


def _keeping_composites(module: fx.GraphModule) -> Any:
    """Autograd needs an operator such as `rms_norm` in parts. Without it, they can stay whole."""
    graphs = (m.graph for m in module.modules() if isinstance(m, fx.GraphModule))
    made = (n for graph in graphs for n in graph.nodes if n.op != "placeholder")
    values = tree_leaves([node.meta.get("example_value") for node in made])
    is_training = any(getattr(x, "grad_fn", None) is not None for x in values)
    if is_training or torch.is_autocast_enabled("cpu") or torch.is_autocast_enabled("cuda"):
        return contextlib.nullcontext()
    return _override_composite_implicit_decomp(kept_composites())
