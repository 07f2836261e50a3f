"""Products of vectors and matrices."""

from compiler_ops.graph import Variable
from compiler_ops.importers.compositions import arrays
from compiler_ops.importers.paddle.converters.registry import converts
from compiler_ops.importers.paddle.net import Net


@converts("matmul", "bmm", "mv")
def matmul(
    net: Net,
    x: Variable,
    y: Variable,
    transpose_x: bool = False,
    transpose_y: bool = False,
    alpha: float = 1,
) -> Variable:
    return arrays.product(net, x, y, transpose_x=transpose_x, transpose_y=transpose_y, alpha=alpha)


@converts("mul")
def mul(
    net: Net, x: Variable, y: Variable, x_num_col_dims: int = 1, y_num_col_dims: int = 1
) -> Variable:
    return net.mul(x, y, x_num_col_dims, y_num_col_dims)


@converts("dot")
def dot(net: Net, x: Variable, y: Variable) -> Variable:
    return arrays.reduced(net, "sum", net.multiply(x, y), [-1], keep=False)


@converts("addmm")
def addmm(
    net: Net, bias: Variable, x: Variable, y: Variable, beta: float = 1, alpha: float = 1
) -> Variable:
    return net.add(matmul(net, x, y, alpha=alpha), net.scale(bias, beta))


@converts("bilinear")
def bilinear(net: Net, x: Variable, y: Variable, w: Variable, bias: Variable | None) -> Variable:
    product = net.einsum([x, w, y], "ni,oij,nj->no")
    return net.add(product, bias) if bias else product


@converts("einsum")
def einsum(net: Net, xs: list[Variable], equation: str) -> Variable:
    return net.einsum(xs, equation)


@converts("cholesky")
def cholesky(net: Net, x: Variable, upper: bool = False) -> Variable:
    return net.cholesky(x, upper)


@converts("triangular_solve")
def triangular_solve(
    net: Net,
    a: Variable,
    b: Variable,
    upper: bool = True,
    transpose: bool = False,
    unitriangular: bool = False,
) -> Variable:
    batch = arrays.common_shape(net, a.shape()[:-2], b.shape()[:-2])
    a, b = (arrays.expanded(net, x, [*batch, *x.shape()[-2:]]) for x in (a, b))
    return net.triangular_solve(a, b, True, upper, transpose, unitriangular)
