"""Writes small fastText models field by field, as the original's `saveModel` lays them out."""

import struct

import numpy as np

WORDS = [b"</s>", b"one", b"two", "été".encode(), b"three"]
LABELS = [b"__label__a", b"__label__b", b"__label__c"]
DIM, BUCKET = 4, 16
HS, NS, SOFTMAX, OVA = 1, 2, 3, 4
SKIPGRAM, SUPERVISED = 2, 3


def model_fields(loss=HS, model=SUPERVISED, quantised=False):
    """A `struct` code and a value for each field, by name; the code is "" for plain bytes."""
    labels = LABELS if model == SUPERVISED else []
    header = {"magic": 793712314, "version": 12, "dim": DIM, "ws": 5, "epoch": 5, "minCount": 1}
    header |= {"neg": 5, "wordNgrams": 2, "loss": loss, "model": model, "bucket": BUCKET}
    header |= {"minn": 2, "maxn": 3, "lrUpdateRate": 100}
    fields = {name: ("i", value) for name, value in header.items()} | {"t": ("d", 1e-4)}
    fields |= {"size": ("i", len(WORDS + labels)), "nwords": ("i", len(WORDS))}
    fields |= {"nlabels": ("i", len(labels)), "ntokens": ("q", 100)}
    kept = [(3, 0), (9, 1), (15, 2)] if quantised else []
    fields["pruneidx_size"] = "q", len(kept) or -1
    for n, entry in enumerate(WORDS + labels):
        fields |= {f"entry {n}": ("", entry + b"\0"), f"count {n}": ("q", 20 - n)}
        fields[f"type {n}"] = "b", int(entry in labels)
    for n, (bucket, row) in enumerate(kept):
        fields |= {f"pruned bucket {n}": ("i", bucket), f"pruned row {n}": ("i", row)}
    for part, rows in (
        ("input", len(WORDS) + (len(kept) or BUCKET)),
        ("output", len(labels or WORDS)),
    ):
        matrix = _quantised(rows) if quantised else _dense(rows)
        fields[f"{part} is quantised"] = "b", int(quantised)
        fields |= {f"{part} {name}": field for name, field in matrix.items()}
    return fields


def packed(fields):
    return b"".join(
        struct.pack(f"<{code}", value) if code else value for code, value in fields.values()
    )


def _floats(count):
    return "", np.random.default_rng(count).standard_normal(count, "f4").tobytes()


def _dense(rows):
    return {"rows": ("q", rows), "columns": ("q", DIM), "floats": _floats(rows * DIM)}


def _quantised(rows):
    def quantiser(name, *sizes):
        names = "dim", "nsubq", "dsub", "lastdsub"
        header = {f"{name} {key}": ("i", size) for key, size in zip(names, sizes, strict=True)}
        return header | {f"{name} floats": _floats(256 * sizes[0])}

    return {
        **{"qnorm": ("b", 1), "rows": ("q", rows), "columns": ("q", DIM)},
        **{"codesize": ("i", 2 * rows), "codes": ("", bytes(range(256 - 2 * rows, 256)))},
        **quantiser("pq", DIM, 2, 3, 1),
        "norm codes": ("", bytes(range(rows))),
        **quantiser("npq", 1, 1, 1, 1),
    }
