"""What the MLU adds to test_npu_products.py: its clusters, and the waits between their cores."""

import re

import numpy as np
import pytest
from matrix_units import check, numbers

import compiler_ops as co
from compiler_ops.targets.sim import Kernel, KernelFault


def test_a_convolution_has_no_array_of_its_own():
    x, w = co.Spec((2, 3, 23, 21), "float16"), co.Spec((70, 3, 7, 7), "float16")
    source = co.conv2d.compile(x, w, strides=2, paddings=3, target="mlu").source()
    (parameters,) = re.findall(r"__mlu_global__ void \w+\(([^)]*)\)", source)
    assert parameters.count("*") == 3


@pytest.fixture(scope="module")
def shared():
    x, y = numbers((400, 512), "float16"), numbers((512, 2000), "float16", 1)
    return check("mlu", co.matmul, x, y, knobs={"rows": 32, "columns": 64}), x, y


def test_a_cluster_reads_its_rows_once(shared):
    executable, x, y = shared
    assert "SRAM2NRAM" in executable.source()
    assert executable.profile(x, y).bytes_read == y.nbytes + 8 * x.nbytes


@pytest.mark.wide
@pytest.mark.parametrize("share", [False, True])
def test_panels_that_do_not_divide_among_the_cores_are_cut_into_equal_runs(share):
    x, y = numbers((2049, 201), "float16"), numbers((201, 1100), "float16", 1)
    executable = check("mlu", co.matmul, x, y, knobs={"rows": 16, "columns": 64, "share": share})
    assert "run_start" in executable.source()


@pytest.mark.wide
def test_every_wait_of_a_shared_product_is_needed(shared):
    executable, x, y = shared
    source = executable.source()
    waits = list(re.finditer(r"__sync(_cluster)?\(\);", source))
    assert len(waits) == 7
    for wait in waits:
        kernel = Kernel(
            source[: wait.start()] + source[wait.end() :], entry="matmul_kernel", chip="mlu"
        )
        with pytest.raises(KernelFault, match=r"missing-sync|core-race|deadlock"):
            kernel.run([x, y, np.zeros((400, 2000), "e")], (4, 8), options={"union": 1})
