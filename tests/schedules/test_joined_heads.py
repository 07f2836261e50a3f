import numpy as np

import compiler_ops as co


def test_a_product_packs_an_attentions_heads_over_several_passes():
    random = np.random.default_rng(0)
    x, w = (random.standard_normal(shape, np.float32) for shape in ((12, 7, 32), (384, 160)))
    builder = co.NetBuilder("projection")
    heads = builder.transpose(builder.create_input("float32", x.shape), [1, 0, 2])
    y = builder.matmul(builder.reshape(heads, [7, 384]), w)
    (found,) = builder.build(outputs=y).compile()(x)
    np.testing.assert_allclose(found, x.transpose(1, 0, 2).reshape(7, 384) @ w, atol=1e-3)
