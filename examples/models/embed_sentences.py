"""Embed sentences with all-MiniLM-L6-v2, compiled once for every batch and length.

    pip install '.[examples,onnx]'    # in a clone
    python examples/models/embed_sentences.py [QUERY SENTENCE ...]

It ranks the sentences by their likeness to the query. The model comes from Hugging Face.
"""

import argparse
import time

import numpy as np
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

import compiler_ops as co

REPOSITORY = "Xenova/all-MiniLM-L6-v2"
SENTENCES = (
    "How do I make my program run faster?",
    "The cat slept on the warm windowsill all afternoon.",
    "Profile the code first, and then optimise its hottest loop.",
    "Add two eggs.",
    "A compiler can fuse operators, so that less memory is moved.",
)


def embedded(encoder, tokenizer, sentences):
    """The mean of each sentence's tokens, with length 1."""
    encodings = tokenizer.encode_batch(sentences)
    ids = np.array([encoding.ids for encoding in encodings])
    mask = np.array([encoding.attention_mask for encoding in encodings])
    (states,) = encoder(input_ids=ids, attention_mask=mask, token_type_ids=np.zeros_like(ids))
    totals = (states * mask[:, :, None]).sum(axis=1)
    return totals / np.linalg.norm(totals, axis=1, keepdims=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("sentences", nargs="*", default=SENTENCES)
    query, *sentences = parser.parse_args().sentences
    if not sentences:
        parser.error("give a query and at least one sentence")

    tokenizer = Tokenizer.from_file(hf_hub_download(REPOSITORY, "tokenizer.json"))
    tokenizer.enable_padding()
    tokenizer.enable_truncation(256)
    path = hf_hub_download(REPOSITORY, "onnx/model.onnx")
    start = time.perf_counter()
    encoder = co.load_onnx_model(path).compile("cpu")
    print(
        f"{len(encoder.kernels)} kernels, ready in {time.perf_counter() - start:.1f} s\n\n{query}"
    )

    scores = embedded(encoder, tokenizer, sentences) @ embedded(encoder, tokenizer, [query])[0]
    for score, sentence in sorted(zip(scores, sentences, strict=True), reverse=True):
        print(f"{score:6.2f}  {sentence}")


if __name__ == "__main__":
    main()
