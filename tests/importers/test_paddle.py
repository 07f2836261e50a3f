"""Models that Paddle exported give Paddle's results, and damaged ones are refused."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import compiler_ops as co
from compiler_ops.compiler.check_data import call_of
from compiler_ops.declaration.samples import as_tuple
from compiler_ops.importers.paddle.conversion import convert
from compiler_ops.importers.paddle.legacy_names import translate
from compiler_ops.importers.paddle.model import Model, TensorType, Value
from compiler_ops.testing import assert_matches

DATA = Path(__file__).parents[1] / "data/paddle"
MODELS = sorted(str(path.parent.relative_to(DATA)) for path in DATA.glob("*/*/io.npz"))
GRAPHS = {"pir": "model.json", "legacy": "model.pdmodel"}


def recorded(model):
    """The inputs and Paddle's results, by name."""
    with np.load(DATA / model / "io.npz") as arrays:
        results = {name: arrays[name] for name in arrays if name.startswith("out")}
        return {name: arrays[name] for name in arrays if name not in results}, results


def load(model, path=None):
    shapes = [x.shape for x in recorded(model)[0].values()]
    return co.load_paddle_model(path or DATA / model, shapes)


def assert_as_in_paddle(model, executable):
    inputs, expected = recorded(model)
    for (name, wanted), result in zip(expected.items(), executable(**inputs), strict=True):
        allowed = co.Tolerance(1e-5, 1e-5) if wanted.dtype.kind == "f" else co.Tolerance()
        assert_matches(result, wanted, allowed, name)


@pytest.fixture
def copy_of(tmp_path):
    return lambda model: Path(shutil.copytree(DATA / model, tmp_path / "copy", dirs_exist_ok=True))


def edit_operators(folder, change):
    document = json.loads((folder / "model.json").read_text())
    change(document["program"]["regions"][0]["blocks"][0]["ops"])
    (folder / "model.json").write_text(json.dumps(document))


def by_its_cost(model):
    is_large = Path(model).name in ("images", "sequences", "detection")
    mark = pytest.mark.wide if model == "pir/detection" else pytest.mark.slow
    return pytest.param(model, marks=[mark] if is_large else [])


@pytest.mark.parametrize("model", list(map(by_its_cost, MODELS)))
def test_results_are_paddles(model):
    assert_as_in_paddle(model, load(model).compile("cpu"))


@pytest.mark.parametrize(
    "model", ["legacy/images", "pir/images", "legacy/sequences", "pir/sequences"]
)
def test_the_references_of_a_large_models_operators_give_paddles_results(model):
    """This holds the converters to Paddle without the time that compiling takes."""
    program = load(model)

    def by_references(**inputs):
        values = {v: inputs.get(v.id(), v.constant) for v in (*program.inputs, *program.constants)}
        for node in program.nodes:
            call = call_of(node, values, {})
            results = node.definition.reference(*call.args, **call.kwargs)
            for variable, result in zip(node.outputs, as_tuple(results), strict=True):
                values[variable] = np.asarray(result, variable.type()).reshape(variable.shape())
        return [values[variable] for variable in program.outputs]

    assert_as_in_paddle(model, by_references)


@pytest.mark.parametrize(
    ("model", "target"),
    [
        ("pir/flip_mlp", "cuda+sim"),
        *(
            pytest.param(f"pir/{model}", target, marks=pytest.mark.slow)
            for model in ("convnet", "encoder")
            for target in ("cuda+sim", "ascend+sim", "mlu+sim")
        ),
    ],
)
def test_on_other_targets(model, target):
    assert_as_in_paddle(model, load(model).compile(target))


@pytest.mark.parametrize("kind", GRAPHS)
def test_a_prefix_a_file_or_a_folder_names_the_model(kind):
    model = f"{kind}/flip_mlp"
    expected = str(load(model))
    assert "flip(" in expected
    for name in ("model", GRAPHS[kind], "model.pdiparams"):
        assert str(load(model, str(DATA / model / name))) == expected


@pytest.mark.parametrize("kind", GRAPHS)
@pytest.mark.wide
def test_a_dynamic_dimension_stays_open_unless_it_is_given(kind):
    folder = DATA / kind / "encoder"
    executable = co.load_paddle_model(folder).compile()
    recorded = np.load(folder / "io.npz")
    for found, name in zip(executable(recorded["tokens"]), recorded.files[1:], strict=True):
        np.testing.assert_allclose(found, recorded[name], rtol=1e-4, atol=1e-5)
    tokens = np.random.default_rng(0).standard_normal((3, 19, 8), np.float32)
    fixed = co.load_paddle_model(folder, [tokens.shape]).compile()
    for found, expected in zip(executable(tokens), fixed(tokens), strict=True):
        np.testing.assert_allclose(found, expected, rtol=1e-4, atol=1e-5)
    named = co.load_paddle_model(folder, {"tokens": ["batch", 5, 8]})
    assert [str(output.spec) for output in named.outputs] == [
        "float32[batch, 5, 8]",
        "float32[batch * 5, 8]",
    ]
    for shapes in ({"tokens": [1, 5, 9]}, {"tokens": [-2, 5, 8]}, {"x": [1, 5, 8]}, "158"):
        with pytest.raises(co.ArgumentError, match="input_shapes"):
            co.load_paddle_model(folder, shapes)
    program = co.load_paddle_model(folder, {"tokens": [2, 7, 8]})
    assert [output.shape() for output in program.outputs] == [[2, 7, 8], [14, 8]]


def test_every_unsupported_operator_is_listed_at_once(copy_of):
    folder = copy_of("pir/flip_mlp")
    text = (folder / "model.json").read_text()
    text = text.replace('"1.flip"', '"1.fft_c2c"').replace('"1.matmul"', '"1.svd"')
    (folder / "model.json").write_text(text)
    with pytest.raises(co.UnsupportedError, match=r"not supported: fft_c2c, svd"):
        load("pir/flip_mlp", folder)


@pytest.mark.parametrize("kind", GRAPHS)
@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda data: data[:-1], r"parameter '.+' in .*model\.pdiparams: the file is truncated"),
        (lambda data: b"", r"parameter '.+' in .*model\.pdiparams: the file is truncated"),
        (lambda data: data + b"\0", r"model\.pdiparams has 1 bytes after the last parameter, '"),
        (
            lambda data: (DATA / "pir/encoder/model.pdiparams").read_bytes(),
            r"parameter '.+' in .*model\.pdiparams: it is float32.*another model's",
        ),
    ],
    ids=["truncated", "empty", "longer", "another model's"],
)
def test_a_bad_parameter_file_names_the_file_and_the_parameter(copy_of, kind, damage, message):
    path = copy_of(f"{kind}/convnet") / "model.pdiparams"
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(co.ArgumentError, match=message):
        load(f"{kind}/convnet", path)


def test_a_parameters_name_is_no_path_outside_the_folder(copy_of):
    folder = copy_of("legacy/separate")
    name, outside = "flip_mlp_0.w_0", "../p_mlp_0.w_0"
    (folder / name).rename(folder / outside)
    graph = folder / "__model__"
    graph.write_bytes(graph.read_bytes().replace(name.encode(), outside.encode()))
    with pytest.raises(co.ArgumentError, match="expected the name of a file in the model's folder"):
        load("legacy/separate", folder)


def test_an_inputs_name_is_no_code(copy_of):
    folder, name = copy_of("pir/flip_mlp"), "x); exit(3); /*"

    def rename(ops):
        (data,) = (op for op in ops if op["#"] == "1.data")
        next(entry for entry in data["A"] if entry["N"] == "name")["AT"]["D"] = name

    edit_operators(folder, rename)
    program = load("pir/flip_mlp", folder)
    assert [variable.id() for variable in program.inputs] == [name]
    assert "exit(3)" not in program.compile("cuda:sm_80").source()


def test_what_is_no_model(tmp_path):
    with pytest.raises(co.ArgumentError, match="there is no model at"):
        co.load_paddle_model(tmp_path)
    with pytest.raises(co.ArgumentError, match="a pickle with no graph"):
        co.load_paddle_model(tmp_path / "model.pdparams")
    (tmp_path / "deep.json").write_text("[" * 100_000)
    with pytest.raises(co.ArgumentError, match="nested"):
        co.load_paddle_model(tmp_path / "deep.json")


@pytest.mark.parametrize("kind", GRAPHS)
@settings(max_examples=40, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(place=st.integers(0, 10**6), cut=st.integers(0, 2), inserted=st.binary(max_size=2))
def test_a_damaged_graph_loads_or_is_refused(copy_of, kind, place, cut, inserted):
    path = copy_of(f"{kind}/flip_mlp") / GRAPHS[kind]
    data = path.read_bytes()
    place %= len(data)
    path.write_bytes(data[:place] + inserted + data[place + cut :])
    try:
        assert load(f"{kind}/flip_mlp", path).outputs
    except co.Error as error:
        assert str(error).startswith(f"load_paddle_model: {path}")


def attribute_of(ops, operator, name):
    op = next(op for op in ops if op["#"] == f"1.{operator}")
    return next(entry for entry in op["A"] if entry["N"] == name)


def test_an_attribute_that_no_converter_reads_is_refused_unless_it_is_harmless(copy_of):
    def load_with(name, value):
        def append(ops):
            matmul = next(op for op in ops if op["#"] == "1.matmul")
            matmul["A"].append({"N": name, "AT": {"#": "0.a_bool", "D": value}})

        folder = copy_of("pir/flip_mlp")
        edit_operators(folder, append)
        return load("pir/flip_mlp", folder)

    for name, value in (("fuse_relu", False), ("use_cudnn", True)):
        assert str(load_with(name, value)) == str(load("pir/flip_mlp"))
    for name in ("fuse_relu", "conjugate"):
        with pytest.raises(co.UnsupportedError, match=f"matmul.*attribute '{name}' is True"):
            load_with(name, True)


def legacy_operator(name, x, stated, **attributes):
    """The program of one legacy operator on a constant, whose result the file says is `stated`."""
    source, result = Value("x", TensorType.of(x.shape, x.dtype.name)), Value("y", stated)
    model = Model(is_legacy=True)
    model.parameters, model.outputs = [("x", source)], [("y", result)]
    model.operations.append(translate(name, {"X": [source]}, {"Out": [result]}, attributes))
    return convert(model, name, {}, {"x": x}).program


def test_names_of_paddle_1_keep_their_meaning():
    """Paddle 2 has dropped these two, so the values are those that Paddle 1.8 documents."""
    flag, table = TensorType((1,), "bool"), TensorType((2, 3), "float32")
    for x, expected in (([1, 2], True), ([1, np.inf], False), ([np.nan, 1], False)):
        (found,) = legacy_operator("isfinite", np.float32(x), flag).compile("cpu")()
        assert found.tolist() == [expected]
    (found,) = legacy_operator("one_hot", np.int64([[2], [0]]), table, depth=3).compile("cpu")()
    assert found.tolist() == [[0, 0, 1], [1, 0, 0]]


def test_a_result_must_have_the_shape_that_the_file_states(copy_of):
    with pytest.raises(co.ArgumentError, match="the file expects"):
        legacy_operator("relu", np.float32([1, 2]), TensorType((3,), "float32"))
    folder = copy_of("pir/convnet")
    edit_operators(
        folder, lambda ops: attribute_of(ops, "conv2d", "strides")["AT"]["D"][0].update(D=3)
    )
    with pytest.raises(co.ArgumentError, match=r"conv2d.*the file expects"):
        load("pir/convnet", folder)
