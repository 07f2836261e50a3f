"""Paddle's own exports, changed at random, are refused or else compile and run."""

import copy
import functools
import json
import math
import shutil
import struct
from pathlib import Path

import numpy as np
import pytest
from isolation import assert_survives
from mutations import (
    INTEGERS,
    as_json,
    decode_protobuf,
    encode_protobuf,
    mutate_json,
    mutate_protobuf,
    mutated_bytes,
    places_in,
)

import compiler_ops as co
from compiler_ops import dtypes

DATA = Path(__file__).parents[1] / "data/paddle"
VARIABLES, OPERATORS = 3, 4
PROGRAM_DESC = {1: {VARIABLES: {2: {3: {1: {}}}}, OPERATORS: {1: {}, 2: {}, 4: {20: {}, 21: {}}}}}
MOST_ELEMENTS_TO_RUN = 2**20
"""A valid model may take any time and memory, so a larger one is only compiled."""


@functools.cache
def inputs_of(folder):
    with np.load(folder / "io.npz") as arrays:
        return [arrays[name] for name in arrays if not name.startswith("out")]


@pytest.fixture
def use(tmp_path):
    """Loads a model with some files replaced, and runs it unless it ran an equal one before."""
    seen = set()

    def load_and_run(folder, replaced):
        place = tmp_path / folder.name
        if not place.exists():
            shutil.copytree(folder, place)
        for name, data in replaced.items():
            (place / name).write_bytes(data)
        given = inputs_of(folder)
        program = co.load_paddle_model(place / next(iter(replaced)), [x.shape for x in given])
        if (text := f"{program} {program.outputs}") in seen:
            return "loaded as before"
        seen.add(text)
        executable = program.compile()
        sizes = [math.prod(v.shape()) for node in program.nodes for v in node.outputs]
        if max(sizes, default=0) > MOST_ELEMENTS_TO_RUN:
            return "compiled"
        results = executable(
            *(x.astype(dtypes.NUMPY[v.type()]) for x, v in zip(given, program.inputs, strict=True))
        )
        shapes = [v.shape() for v in program.outputs[: len(program.outputs) - len(program.trims)]]
        for number in program.trims:
            shapes[number][0] = min(shapes[number][0], len(results[number]))
        assert [list(result.shape) for result in results] == shapes
        return "used"

    return load_and_run


def needed_for(fetch, operators, reads, writes):
    """One output's operators. Few are changed at a time, so the rest would only take time."""
    wanted, kept = set(reads(fetch)), [fetch]
    for operator in reversed(operators[: operators.index(fetch)]):
        if wanted.intersection(writes(operator)):
            wanted.update(reads(operator))
            kept.insert(0, operator)
    return kept


def operators_of(document):
    return document["program"]["regions"][0]["blocks"][0]["ops"]


def untyped(ops):
    """The results' types would refuse most changes before a compile."""
    return [op | {"O": [{"%": result["%"]} for result in op["O"]]} for op in ops]


def pir_seeds():
    def ids(key):
        return lambda op: [value["%"] for value in op[key]]

    for path in sorted(DATA.glob("pir/*/model.json")):
        document = json.loads(path.read_text())
        ops = [{k: op[k] for k in ("#", "A", "I", "O") if k in op} for op in operators_of(document)]
        sources = [op for op in ops if op["#"] in ("p", "1.data")]
        others = [op for op in ops if op not in sources]
        operators_of(document).clear()
        for fetch in (op for op in others if op["#"] == "1.fetch"):
            yield path, document, sources, needed_for(fetch, others, ids("I"), ids("O"))


def values_of(message, number):
    return [value for field, _, value in message if field == number]


def legacy_seeds():
    def names(number):
        return lambda op: [name for slot in values_of(op, number) for name in values_of(slot, 2)]

    for path in sorted([*DATA.glob("legacy/*/model.pdmodel"), *DATA.glob("legacy/*/__model__")]):
        (block,) = values_of(decode_protobuf(path.read_bytes(), PROGRAM_DESC), 1)
        ops = values_of(block, OPERATORS)
        feeds = [op for op in ops if values_of(op, 3) == [b"feed"]]
        others = [op for op in ops if op not in feeds]
        for fetch in (op for op in others if values_of(op, 3) == [b"fetch"]):
            kept = feeds + needed_for(fetch, others, names(1), names(2))
            used = {name for op in kept for name in names(1)(op) + names(2)(op)}
            variables = [
                variable
                for variable in values_of(block, VARIABLES)
                if values_of(variable, 1)[0] in used or any(values_of(variable, 3))
            ]
            yield path, variables, kept


@pytest.mark.parametrize("count", [30, pytest.param(2500, marks=pytest.mark.slow)])
def test_pir(use, count):
    seeds = list(pir_seeds())

    def trial(draw):
        path, document, sources, ops = copy.deepcopy(draw.choice(seeds))
        ops = untyped(ops) if draw.random() < 0.7 else ops
        operators_of(document).extend(sources + ops)
        attributes = [entry["AT"] for op in ops[:-1] for entry in op["A"]]
        donor = draw.choice(seeds)[3]
        for _ in range(draw.choice((1, 1, 2, 3))):
            parts = document, draw.choice(sources), draw.choice(ops), *[attributes] * 4
            mutate_json(draw, draw.choice(parts), donor)
        if draw.random() < 0.15:
            draw.choice(ops)["#"] = draw.choice(donor)["#"]
        data = as_json(draw, document)
        return use(path.parent, {path.name: sometimes_damaged(draw, data)})

    assert_survives(trial, count)


@pytest.mark.slow
def test_each_number_of_each_operator_at_its_extremes(use):
    """Chance seldom makes just the one number huge that sizes a loop or an array."""
    seeds, places = list(pir_seeds()), {}
    for seed, (_, _, _, ops) in enumerate(seeds):
        for position, op in enumerate(ops[:-1]):
            made = [result["%"] for result in op["O"]]
            readers = [(o["#"], n) for o in ops for n, x in enumerate(o["I"]) if x["%"] in made]
            role = readers[:1] if op["#"].startswith("1.full") else []
            for number, (owner, key) in enumerate(places_in(op["A"])):
                if type(owner[key]) in (int, float):
                    places.setdefault((op["#"], *role, number), (seed, position, number))
    cases = [(*place, value) for place in places.values() for value in (2**24, 2**55, -(2**31))]

    def trial(draw):
        seed, position, number, value = cases[draw.number % len(cases)]
        path, document, sources, ops = copy.deepcopy(seeds[seed])
        owner, key = places_in(ops[position]["A"])[number]
        owner[key] = type(owner[key])(value)
        operators_of(document).extend(sources + untyped(ops))
        return use(path.parent, {path.name: as_json(draw, document)})

    assert_survives(trial, len(cases))


@pytest.mark.parametrize("count", [30, pytest.param(2500, marks=pytest.mark.slow)])
def test_legacy(use, count):
    seeds = list(legacy_seeds())

    def trial(draw):
        path, variables, ops = copy.deepcopy(draw.choice(seeds))
        block = [[VARIABLES, 2, v] for v in variables] + [[OPERATORS, 2, op] for op in ops]
        attributes = [attribute for op in ops[:-1] for attribute in values_of(op, 4)]
        values = [[field for a in attributes for field in a if field[0] > 2]] * 4
        donor = [field for op in draw.choice(seeds)[2] for field in op]
        for _ in range(draw.choice((1, 1, 2, 3))):
            parts = block, draw.choice(variables), draw.choice(ops), *values
            mutate_protobuf(draw, draw.choice(parts), donor)
        data = encode_protobuf([[1, 2, block]])
        return use(path.parent, {path.name: sometimes_damaged(draw, data)})

    assert_survives(trial, count)


@pytest.mark.parametrize("count", [30, pytest.param(3000, marks=pytest.mark.slow)])
def test_parameters(use, count):
    files = ["pir/flip_mlp/model.pdiparams", "legacy/separate/flip_mlp_0.w_0"]

    def trial(draw):
        path = DATA / draw.choice(files)
        data = path.read_bytes()
        header = list(struct.unpack_from("<IQII", data))
        described, rest = decode_protobuf(data[20 : 20 + header[3]], {}), data[20 + header[3] :]
        if draw.random() < 0.4:
            mutate_protobuf(draw, described, copy.deepcopy(described))
        header[3] = len(encode_protobuf(described))
        if draw.random() < 0.2:
            header[draw.randrange(4)] = draw.choice(INTEGERS) % 2**32
        changed = struct.pack("<IQII", *header) + encode_protobuf(described) + rest
        (graph,) = (*path.parent.glob("*.json"), *path.parent.glob("__model__"))
        replaced = mutated_bytes(draw, data) if changed == data else changed
        return use(path.parent, {graph.name: graph.read_bytes(), path.name: replaced})

    assert_survives(trial, count)


def sometimes_damaged(draw, data):
    return mutated_bytes(draw, data) if draw.random() < 0.1 else data
