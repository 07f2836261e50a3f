"""The original's command line: its subcommands, flags and output formats."""

import contextlib
import math
import sys
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from compiler_ops.errors import ArgumentError, brief
from compiler_ops.fasttext import corpus, files, matrices, vectors
from compiler_ops.fasttext.args import (
    LIMITS,
    NAMES,
    REALS,
    SWITCHES,
    Args,
    checked_values,
    training_args,
)
from compiler_ops.fasttext.dictionary import encoded, joined
from compiler_ops.fasttext.FastText import trained
from compiler_ops.fasttext.model import Model, load_model
from compiler_ops.fasttext.prediction import in_order
from compiler_ops.fasttext.printing import label_lines, vector_lines

_OF_AUTOTUNE = {
    "autotuneValidationFile": "autotune-validation",
    "autotuneMetric": "autotune-metric",
    "autotunePredictions": "autotune-predictions",
    "autotuneDuration": "autotune-duration",
    "autotuneModelSize": "autotune-modelsize",
}
_FLAGS = {
    f"-{_OF_AUTOTUNE.get(name, name)}": name
    for name in ("output", *NAMES, "saveOutput")
    if name != "model"
}
_OF_QUANTIZE = ("input", "cutoff", "dsub", *SWITCHES, "epoch", "lr", "thread", "verbose")
_DUMPED_ARGS = (
    *("dim", "ws", "epoch", "minCount", "neg", "wordNgrams"),
    *("loss", "model", "bucket", "minn", "maxn", "lrUpdateRate"),
)
_SPELLINGS = {"supervised": "sup", "skipgram": "sg", "ova": "one-vs-all"}
_ROWS_AT_ONCE = 4096


def run(words: Sequence[str]) -> None:
    name, *given = words or [""]
    if name not in COMMANDS:
        raise ArgumentError(f"the command is {brief(name)}; expected one of these\n{usage()}")
    function, arguments = COMMANDS[name]
    optional = arguments.count("[")
    most = len(arguments.split())
    if not arguments.startswith("-") and not most - optional <= len(given) <= most:
        raise ArgumentError(f"expected: fasttext {name} {arguments}")
    function(*given)


def usage() -> str:
    lines = [f"  {name} {arguments}" for name, (_, arguments) in COMMANDS.items()]
    flags = " ".join(list(_FLAGS)[2:])
    return "\n".join([*lines, f"The FLAGS are {flags}. A FILE may be - for standard input."])


def _write(*parts: Any) -> None:
    for part in parts:
        sys.stdout.buffer.write(encoded(part) if isinstance(part, str) else part)
    sys.stdout.buffer.flush()


def _number(name: str, text: str, kind: type) -> Any:
    try:
        return kind(text)
    except ValueError:
        raise ArgumentError(f"{name} is {brief(text)}; expected a number") from None


def _flags(words: Sequence[str]) -> tuple[str, dict[str, Any]]:
    """The value of -output, and the others by their names in Python."""
    given: dict[str, Any] = {}
    pending = list(reversed(words))
    while pending:
        name = _FLAGS.get(flag := pending.pop())
        if name in (*SWITCHES, "saveOutput"):
            given[name] = True
        elif name is None or not pending:
            raise ArgumentError(f"{brief(flag)} is no flag, or has no value; expected\n{usage()}")
        elif name in REALS:
            with np.errstate(over="ignore"):
                given[name] = float(np.float32(_number(flag, pending.pop(), float)))
        else:
            given[name] = _number(flag, pending.pop(), int) if name in LIMITS else pending.pop()
    if not (prefix := given.pop("output", "")):
        raise ArgumentError("-output is missing; expected the model's name without .bin")
    return prefix, given


def _require_writable(names: Sequence[str], given: dict[str, Any]) -> None:
    sources = [Path(given[name]) for name in ("input", "autotuneValidationFile") if name in given]
    for path in filter(Path.exists, map(Path, names)):
        if path.is_dir() or any(map(path.samefile, filter(Path.exists, sources))):
            raise ArgumentError(f"cannot write {path}: it is a folder, or the input")


def _quantize(*words: str) -> None:
    prefix, given = _flags(words)
    given.pop("saveOutput", None)
    options = {name: value for name, value in checked_values(given).items() if name in _OF_QUANTIZE}
    model = load_model(f"{prefix}.bin")
    _require_writable([f"{prefix}.ftz"], given)
    with files.writing(f"{prefix}.ftz") as file:
        model.quantize(**{"epoch": Args.epoch, **options})
        files.write(file, model.contents)


def _train(kind: str, *words: str) -> None:
    prefix, given = _flags(words)
    saves_output, given["model"] = given.pop("saveOutput", False), kind
    args = training_args(given, kind == "supervised")
    suffix = "ftz" if args.autotuneValidationFile and args.autotuneModelSize else "bin"
    names = [f"{prefix}.{each}" for each in (suffix, "vec", *["output"] * saves_output)]
    _require_writable(names, given)
    with contextlib.ExitStack() as stack:  # Opened first, to fail before training does.
        for_model, for_vectors, *for_output = (stack.enter_context(files.writing(n)) for n in names)
        model = trained(given, args.is_supervised)
        files.write(for_model, model.contents)
        model.write_vectors(for_vectors)
        dictionary, _, output = model.contents
        spans = dictionary.spans[dictionary.word_count * args.is_supervised :][: output.shape[0]]
        for file in for_output:
            vectors.write(
                file, dictionary.arena, spans, output.shape[1], matrices.dense(output).__getitem__
            )


@contextlib.contextmanager
def _text(name: str) -> Iterator[corpus.Text]:
    if name == "-":
        yield corpus.Text(sys.stdin.buffer, "the standard input")
        return
    is_pipe = Path(name).exists() and not (Path(name).is_file() or Path(name).is_dir())
    with open(name, "rb") if is_pipe else corpus.opened(name, "the input") as file:
        yield corpus.Text(file, name)


def _test(by_label: bool, path: str, name: str, k: str = "1", threshold: str = "0") -> None:
    model, limit = load_model(path), _number("k", k, int)
    with _text(name) as text:
        meter = model.measure(text, limit, _number("the threshold", threshold, float))
    dictionary = model.contents.dictionary
    for number in range(dictionary.label_count * by_label):
        found = meter.measures(number)
        for title, key in (
            ("F1-Score", "f1score"),
            ("Precision", "precision"),
            ("Recall", "recall"),
        ):
            _write(f"{title} : {'--------' if math.isnan(found[key]) else f'{found[key]:.6f}'}  ")
        _write(" ", dictionary.entry(dictionary.word_count + number), "\n")
    precision, recall, _ = (
        format(x, ".3f" if by_label else ".3g") for x in meter.measures().values()
    )
    _write(f"N\t{meter.examples}\nP@{limit}\t{precision}\nR@{limit}\t{recall}\n")


def _predict(
    with_probabilities: bool, path: str, name: str, k: str = "1", threshold: str = "0"
) -> None:
    model = load_model(path)
    classifier, dictionary = model.classifier, model.contents.dictionary
    limits = model.checked_limits(_number("k", k, int), _number("the threshold", threshold, float))
    labels = dictionary.arena, dictionary.spans[dictionary.word_count :]

    def lines(block: bytes) -> memoryview:
        counts, chosen, values = classifier.rank(
            classifier.examples(block, one_a_line=True), *limits
        )
        return label_lines(labels, counts, chosen, values if with_probabilities else None)

    with _text(name) as text:
        for output in in_order(lines, (data for _, data in text.blocks()), int(text.is_live)):
            _write(output)


def _print_word_vectors(path: str) -> None:
    embeddings = load_model(path).embeddings
    with _text("-") as text:
        for _, data in text.blocks(cuts_lines=True):
            _write(vector_lines(embeddings.of_words(words := data.split()), joined(words)))


def _print_sentence_vectors(path: str) -> None:
    embeddings = load_model(path).embeddings
    with _text("-") as text:
        for _, data in text.blocks():
            _write(vector_lines(np.stack([*map(embeddings.of_sentence, data.split(b"\n")[:-1])])))


def _print_ngrams(path: str, word: str) -> None:
    model = load_model(path)
    dictionary, parts = model.contents.dictionary, model.subwords_of(encoded(word))
    found = dictionary.look_up(word).rows
    if dictionary.pruned is not None:
        known, kept = int(word in model), dictionary.arrays[-1]
        buckets = [model.get_subword_id(part) - dictionary.word_count for part in parts[known:]]
        parts[known:] = [
            part for part, at in zip(parts[known:], buckets, strict=True) if kept[at] >= 0
        ]
    _write(vector_lines(matrices.means(model.contents.input, found), joined(parts)))


def _query(prompt: str, signs: list[int], path: str, k: str = "10") -> None:
    count = _number("k", k, int)
    if count < 1:
        raise ArgumentError(f"k is {count}; expected 1 or more")
    if len(signs) > 1:
        _write(f"Loading model {path}\n")
    embeddings = load_model(path).embeddings
    _write(prompt)
    words = (word for line in sys.stdin.buffer for word in line.split())
    for query in zip(*[words] * len(signs), strict=False):
        for score, word in embeddings.neighbours(list(query), signs, count):
            _write(word, f" {score:.6g}\n")
        _write(prompt)


def _dump(path: str, part: str) -> None:
    model: Model = load_model(path)
    dictionary = model.contents.dictionary
    if part == "args":
        values = {name: getattr(dictionary.args, name) for name in _DUMPED_ARGS}
        _write(*(f"{name} {_SPELLINGS.get(value, value)}\n" for name, value in values.items()))
        _write(f"t {dictionary.args.t:g}\n")
    elif part == "dict":
        kinds = [b"word"] * dictionary.word_count + [b"label"] * dictionary.label_count
        lines = zip(map(dictionary.entry, range(len(kinds))), dictionary.counts, kinds, strict=True)
        _write(f"{len(kinds)}\n", b"".join(b"%s %d %s\n" % line for line in lines))
    elif part in ("input", "output"):
        matrix = matrices.dense(getattr(model.contents, part))
        _write(f"{matrix.shape[0]} {matrix.shape[1]}\n")
        for start in range(0, len(matrix), _ROWS_AT_ONCE):
            _write(vector_lines(matrix[start : start + _ROWS_AT_ONCE], digits=6, trailing=False))
    else:
        raise ArgumentError(f"the part is {brief(part)}; expected args, dict, input or output")


_TRAINING = "-input FILE -output PREFIX [FLAGS]"
_ON_TEXT = "MODEL FILE [K] [THRESHOLD]"
COMMANDS: dict[str, tuple[Callable[..., None], str]] = {
    **{model: (partial(_train, model), _TRAINING) for model in ("supervised", "skipgram", "cbow")},
    "quantize": (_quantize, "-output PREFIX [FLAGS]"),
    "test": (partial(_test, False), _ON_TEXT),
    "test-label": (partial(_test, True), _ON_TEXT),
    "predict": (partial(_predict, False), _ON_TEXT),
    "predict-prob": (partial(_predict, True), _ON_TEXT),
    "print-word-vectors": (_print_word_vectors, "MODEL"),
    "print-sentence-vectors": (_print_sentence_vectors, "MODEL"),
    "print-ngrams": (_print_ngrams, "MODEL WORD"),
    "nn": (partial(_query, "Query word? ", [1]), "MODEL [K]"),
    "analogies": (partial(_query, "Query triplet (A - B + C)? ", [1, -1, 1]), "MODEL [K]"),
    "dump": (_dump, "MODEL args|dict|input|output"),
}
