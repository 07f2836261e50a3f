"""Planted faults in Ascend C, each with its mended form, in one compiled kernel."""

import re

import pytest
from ascend_snippets import Snippets

from compiler_ops.targets.sim import KernelFault


class Faults(Snippets):
    """In a snippet, `<<wrong|right>>` holds both versions, and `// !` marks the line to be reported."""

    def __init__(self, parameters, arguments, prelude, qualifier, arrays):
        super().__init__(parameters, arguments, prelude, qualifier)
        self.arrays, self.cases = arrays, []

    def plant(self, kind, message, code, **options):
        wrong, right = (
            self.add(re.sub(r"<<(.*?)\|(.*?)>>", side, code) + "\n;") for side in (r"\1", r"\2")
        )
        self.cases.append(
            pytest.param((wrong, right, kind, message, options), id=f"{kind}-{wrong}")
        )

    def check(self, case):
        """Estimates skip the numbers, and must catch every fault that does not lie in those."""
        wrong, right, kind, message, options = case
        full = self.run(right, self.arrays(), **options)
        assert self.run(right, self.arrays(), estimate_only=True, **options).cycles == full.cycles
        for estimate_only in (False, True)[: 1 if kind == "uninitialised" else 2]:
            with pytest.raises(KernelFault) as caught:
                self.run(wrong, self.arrays(), estimate_only=estimate_only, **options)
            (found,) = caught.value.findings
            assert (found.kind, found.line) == (kind, self.line_in(wrong, "// !")), found
            assert re.search(message, found.message), found
        try:
            findings = self.run(wrong, self.arrays(), carry_on=True, **options).findings
        except KernelFault as fault:
            findings = fault.findings
        assert findings[0].kind == kind and "crash" not in [found.kind for found in findings]
