"""Decode a few tokens with a small transformer, whose KV cache is updated in place.

    python examples/models/decode.py cpu cuda+sim ascend+sim mlu+sim

The weights are random, so the tokens mean nothing. Each step's logits are compared with those of a
NumPy transformer, which has no cache and goes over the whole text again.
"""

import sys

import numpy as np

import compiler_ops as co

VOCABULARY, WIDTH, HEADS, LAYERS, CAPACITY, GROUP = 64, 64, 2, 2, 16, 32
HEAD = WIDTH // HEADS
PROMPT, NEW_TOKENS = [3, 41], 3

random = np.random.default_rng(0)


def normal(*shape, scale=1.0):
    return (scale * random.standard_normal(shape)).astype(np.float32)


def int4_matrix(rows):
    """Two weights in each byte, and a scale for each group."""
    packed = random.integers(0, 256, (rows, WIDTH // 2), np.uint8)
    return packed, normal(rows, WIDTH // GROUP, scale=0.03)


ANGLES = np.arange(CAPACITY)[:, None] * 10000.0 ** (-np.arange(0, HEAD, 2) / HEAD)
COS, SIN = np.cos(ANGLES).astype(np.float32), np.sin(ANGLES).astype(np.float32)
EMBEDDING, LAST_NORM, VOCABULARY_MATRIX = (
    normal(VOCABULARY, WIDTH),
    normal(WIDTH),
    int4_matrix(VOCABULARY),
)
WEIGHTS = [
    {name: normal(HEADS, HEAD, WIDTH, scale=WIDTH**-0.5) for name in "qkvo"}
    | {name: int4_matrix(WIDTH) for name in ("gate", "up", "down")}
    | {name: normal(WIDTH) for name in ("first_norm", "second_norm")}
    for _ in range(LAYERS)
]


def decoding_step():
    """A program from a token, its position and the caches to the next token's logits."""
    net = co.NetBuilder("decode")
    token, position = (net.create_input("int32", [1], name) for name in ("token", "position"))
    is_seen = net.greater_equal(position, np.arange(CAPACITY, dtype=np.int32))

    x = net.gather(EMBEDDING, token)
    for layer in WEIGHTS:
        keys, values = (net.create_input("float32", (HEADS, CAPACITY, HEAD)) for _ in "kv")
        h = net.rms_norm(x, layer["first_norm"])
        q, k, v = (net.einsum("td,hed->hte", h, layer[name]) for name in "qkv")
        q, k = (net.rope(each, COS, SIN, position) for each in (q, k))
        net.scatter_assign(keys, k, position, axis=1, out=keys)
        net.scatter_assign(values, v, position, axis=1, out=values)
        heads = net.attention(q, keys, values, is_seen)  # It reads the caches as they are now.
        x = net.add(x, net.einsum("hte,hed->td", heads, layer["o"]))

        h = net.rms_norm(x, layer["second_norm"])
        gate, up = (net.quantized_matmul(h, *layer[name], bits=4) for name in ("gate", "up"))
        h = net.multiply(net.silu(gate), up)
        x = net.add(x, net.quantized_matmul(h, *layer["down"], bits=4))
    logits = net.quantized_matmul(net.rms_norm(x, LAST_NORM), *VOCABULARY_MATRIX, bits=4)
    return net.build(outputs=logits)


def expected_logits(tokens):
    def norm(x, scale):
        return x / np.sqrt((x * x).mean(-1, keepdims=True) + 1e-6) * scale

    def turned(x):
        first, second = np.split(x, 2, -1)
        z = (first + 1j * second) * np.exp(1j * ANGLES[: len(tokens)])
        return np.concatenate([z.real, z.imag], -1)

    def linear(x, packed, scales):
        numbers = np.dstack([packed & 15, packed >> 4]).reshape(len(packed), -1) - 8.0
        return x @ (numbers * scales.repeat(GROUP, 1)).T

    x = EMBEDDING[tokens].astype(np.float64)
    for layer in WEIGHTS:
        q, k, v = (norm(x, layer["first_norm"]) @ layer[name].swapaxes(1, 2) for name in "qkv")
        shares = np.tril(np.exp(turned(q) @ turned(k).swapaxes(1, 2) / np.sqrt(HEAD)))
        x = x + (shares / shares.sum(-1, keepdims=True) @ v @ layer["o"]).sum(0)
        gate, up = (linear(norm(x, layer["second_norm"]), *layer[name]) for name in ("gate", "up"))
        x = x + linear(gate / (1 + np.exp(-gate)) * up, *layer["down"])
    return linear(norm(x, LAST_NORM), *VOCABULARY_MATRIX)[-1]


def decode(target):
    step, tokens = decoding_step().compile(target), list(PROMPT)
    caches = [np.zeros((HEADS, CAPACITY, HEAD), np.float32) for _ in range(2 * LAYERS)]
    for position in range(len(PROMPT) + NEW_TOKENS - 1):
        (logits,) = step([tokens[position]], [position], *caches)
        np.testing.assert_allclose(logits[0], expected_logits(tokens[: position + 1]), atol=1e-3)
        if position == len(tokens) - 1:
            tokens.append(int(logits.argmax()))
    in_place = sum(len(kernel.overwrites) for kernel in step.kernels)
    print(f"{target}: {tokens}, with {len(step.kernels)} kernels and {in_place} caches in place")


if __name__ == "__main__":
    for name in sys.argv[1:] or ["cpu"]:
        decode(name)
