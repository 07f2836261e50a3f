"""A kernel refuses arguments that are not those it was compiled for, before it touches them."""

import numpy as np
import pytest
from tvm import te

import compiler_ops as co
from compiler_ops._tvm import tvm_ffi


@co.operator(reference=lambda x, y, *, factor: x * factor + y, runtime_scalars=["factor"])
def scaled_sum(x, y, *, factor: float = 1.0):
    return te.compute(x.shape, lambda i, j: x[i, j] * factor.astype("float32") + y[i, j])


def test_a_kernel_checks_every_argument():
    spec = co.Spec(("n", 4), "float32")
    code = scaled_sum.compile(spec, spec).kernels[0].binary.code
    x, out = np.arange(12, dtype=np.float32).reshape(3, 4), np.zeros((3, 4), np.float32)
    wide = np.zeros((3, 8), np.float32)
    for run in (code.run, tvm_ffi.Function.__from_extern_c__(code.entry.address)):
        out[...] = 0
        for arguments in [
            (x, x, out),
            (x, x, out, 2.0, 2.0),
            (x, x, out, out),
            (x, x, 2.0, 2.0),
            (x, x[:2], out, 2.0),
            (x, x, out[:2], 2.0),
            (wide, x, out, 2.0),
            (wide[:, ::2], x, out, 2.0),
            (x, wide[:, :4], out, 2.0),
            (x, x.ravel(), out, 2.0),
            (x.view(np.int32), x, out, 2.0),
            (x, x.astype(np.float64), out, 2.0),
        ]:
            with pytest.raises(TypeError, match="dtypes, shapes and strides"):
                run(*arguments)
        assert not out.any()
        run(wide[:1, :4], x[:1], out[:1], 2.0)  # The stride of a lone row means nothing.
        run(x, x, out, 2.0)
        np.testing.assert_array_equal(out, 3 * x)
