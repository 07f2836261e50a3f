"""Counts ONNX's own node tests: `python -m compiler_ops.benchmarks.onnx_nodes [PATTERN]`.

A test counts if its inputs and outputs are tensors of our dtypes, and its operators are in the
standard's own domain. Results are compared by ONNX's runner, with each test's own tolerance.
"""

import argparse
import re
import sys
import warnings
from collections import Counter
from typing import Any

import onnx
from onnx.backend.test.loader import load_model_tests
from onnx.backend.test.runner import Runner
from tqdm import tqdm

from compiler_ops.errors import UnsupportedError, cause_of
from compiler_ops.importers.onnx.tensors import DTYPES
from compiler_ops.onnx import prepare

PASSED, REFUSED, WRONG = "passed", "refused", "wrong"


def node_tests() -> list[Any]:
    def counts(graph: onnx.GraphProto) -> bool:
        types = {value.type.tensor_type.elem_type for value in (*graph.input, *graph.output)}
        return types <= DTYPES.keys() and not any(node.domain for node in graph.node)

    with warnings.catch_warnings(action="ignore"):  # Making the tests overflows on purpose.
        return [case for case in load_model_tests(kind="node") if counts(case.model.graph)]


def outcome_of(case: Any, target: str = "cpu") -> tuple[str, str]:
    """With the reason, unless it passed. Any failure but an `UnsupportedError` is wrong."""

    def arrays(values: list[Any]) -> list[Any]:
        return [
            onnx.numpy_helper.to_array(x) if isinstance(x, onnx.TensorProto) else x for x in values
        ]

    try:
        prepared = prepare(case.model, target=target)
        for inputs, expected in case.data_sets:
            found = prepared.run(arrays(inputs))
            Runner.assert_similar_outputs(arrays(expected), found, case.rtol, case.atol)
    except UnsupportedError as error:
        return REFUSED, str(error)
    except Exception as error:
        return WRONG, " ".join(str(error).split())[:400] or cause_of(error)
    return PASSED, ""


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="a regular expression for names")
    parser.add_argument("--target", default="cpu")
    options = parser.parse_args()
    cases = [case for case in node_tests() if re.search(options.pattern, case.name)]
    counts = Counter(dict.fromkeys((PASSED, REFUSED, WRONG), 0))
    for case in tqdm(cases, disable=None, leave=False):
        kind, reason = outcome_of(case, options.target)
        counts[kind] += 1
        if reason:
            tqdm.write(f"{kind} {case.name}: {reason}")
    listed = ", ".join(f"{count} {kind}" for kind, count in counts.items())
    print(f"onnx {onnx.__version__}, {len(cases)} node tests on {options.target}: {listed}")
    return int(counts[WRONG] > 0)


if __name__ == "__main__":
    sys.exit(main())
