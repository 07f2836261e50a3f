"""The file that registers an exported program with PyTorch."""

import pprint
import re
from typing import Any

from compiler_ops.targets.export.header import STATUSES
from compiler_ops.targets.export.interface import Interface
from compiler_ops.targets.export.toolkit import BACKWARD, Toolkit, runtime_file


def binding(toolkit: Toolkit, forward: Interface, backward: Interface | str, digest: str) -> str:
    """`backward` may say why there is none. The `digest` keeps two exports of one operator apart."""
    has_backward = isinstance(backward, Interface)
    project = {
        "device": {
            "type": toolkit.torch_device,
            "package": toolkit.torch_package,
            "statuses": list(STATUSES.values()),
        },
        "forward": _described(toolkit, forward, ".", digest),
        "backward": _described(toolkit, backward, BACKWARD, digest) if has_backward else None,  # type: ignore[arg-type]
        "no_backward": "" if has_backward else backward,
    }
    text = pprint.pformat(project, width=100, sort_dicts=False, compact=True)
    text = re.sub(r"'<float (\S+)>'", r"float('\1')", text)
    return f"{runtime_file('torch_binding.py')}\n\n_PROJECT = \\\n{text}\n\nop, run = _bind(_PROJECT)\n"


def _described(toolkit: Toolkit, interface: Interface, folder: str, digest: str) -> dict[str, Any]:
    plan, scalars = interface.plan, {x.name[4:]: x for x in interface.scalars.values()}
    return {
        "name": interface.name,
        "operator": f"{interface.name}_{digest}",
        "folder": folder,
        "built_in": toolkit.library_folders(folder),
        "inputs": [(x.name, x.dtype, x.shape) for x in interface.inputs],
        "outputs": [(x.name, x.dtype, x.shape) for x in interface.outputs],
        "extents": list(interface.extents),
        # Python has no literal for infinity or NaN.
        "scalars": {name: f"<float {float(x.value)}>" for name, x in scalars.items()},
        "seeds": [name for name, x in scalars.items() if x.is_seed],
        "updated": list(plan.updated),
        "trims": list(plan.trims),
        "shape_conditions": [((c.relation, c.left, c.right), str(c)) for c in plan.conditions],
        "value_conditions": interface.value_conditions,
    }
