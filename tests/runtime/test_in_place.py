"""Updates in place: eagerly, in graphs, in saved programs and in exports."""

import mmap
import pickle
import runpy
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import compiler_ops as co
from compiler_ops.targets.cuda.simulator import Program as CudaProgram
from compiler_ops.targets.sim import Program as NpuProgram

make = co.Maker("float32")
SIMULATED = ["cuda+sim", "ascend+sim", "mlu+sim"]
TARGETS = ["cpu", *(pytest.param(name, marks=pytest.mark.wide) for name in SIMULATED)]
SHAPE, ROWS, AT = (6, 64), (2, 64), np.array([4, 1])


def _put_reference(cache, rows, at):
    cache[at] = rows


@co.operator(
    reference=_put_reference,
    mutates=["cache"],
    samples=lambda make: [co.Sample(make(SHAPE), make(ROWS), AT)],
)
def put(cache, rows, at):
    co.scatter(cache, rows.shape, lambda n, j: ((at[n], j), rows[n, j]))


@co.operator(mutates=["counts"])
def tally(ids, counts):
    def body(ids, counts, _):
        for n in range(ids.shape[0]):
            counts[ids[n]] += 1

    co.sequential(body, reads=[ids], mutates=[counts])


@co.operator(mutates=["x"])
def rotate(x):
    """It reads the values that it replaces."""
    co.scatter(x, x.shape, lambda i: (((i + 1) % x.shape[0],), x[i]))


def assigned(x, rows, at):
    _put_reference(result := x.copy(), rows, at)
    return result


def inputs_of(builder, *arrays):
    return [builder.create_input(x.dtype, x.shape) for x in arrays]


def two_layers(target):
    """Each layer writes to its cache and reads all of it. The second also looks a label up."""
    builder = co.NetBuilder("layers")
    caches = [builder.create_input("float32", SHAPE, name) for name in ("first", "second")]
    rows, at, labels = inputs_of(builder, make(ROWS), AT, AT)
    for cache in caches:
        builder.scatter_assign(cache, rows, at, out=cache)
        rows = builder.add(builder.gather(cache, labels), rows)
    return builder.build().compile(target)


@pytest.mark.parametrize("target", TARGETS)
def test_an_operator_changes_its_input_and_returns_nothing(target):
    cache, rows, counts = make(SHAPE), make(ROWS), np.zeros(3, np.int32)
    expected = assigned(cache, rows, AT)
    assert put(cache, rows, AT, target=target) is None
    with pytest.raises(co.ArgumentError, match="row 1 of at is 6"):
        put(cache, -rows, np.array([0, 6]), target=target)
    np.testing.assert_array_equal(cache, expected)
    tally(np.array([2, 0, 2]), counts, target=target)
    rotate(counts, target=target)
    assert counts.tolist() == [2, 1, 0]


def test_the_generic_suite_compares_what_is_changed():
    assert co.testing.check_operator(put)[0].compared
    idle = co.Operator(replace(put.definition, reference=lambda cache, rows, at: None))
    with pytest.raises(AssertionError, match="put-float32-cpu"):
        co.testing.check_operator(idle)


@pytest.mark.parametrize("target", TARGETS)
def test_a_skipped_update_of_16_bit_floats_may_point_anywhere(target):
    @co.operator(mutates=["x"])
    def add_some(x, rows, at):
        co.scatter(x, rows.shape, lambda n, j: ((at[n], j), rows[n, j], at[n] >= 0), "add")

    x = np.ones(SHAPE, np.float16)
    add_some(x, np.ones((3, 64), np.float16), np.array([2, -(2**30), 2]), target=target)
    assert x.mean(1).tolist() == [1, 1, 3, 1, 1, 1]


def test_a_tensor_is_changed_and_autograd_knows():
    weight, cache = torch.ones(SHAPE, requires_grad=True), torch.zeros(SHAPE)
    compiled = put.compile(cache, make(ROWS), AT)
    for write in (put, compiled, lambda *args: co.scatter_assign(*args, out=cache)):
        loss, rows = (weight * cache).sum(), make(ROWS)
        write(cache, torch.from_numpy(rows), AT)
        np.testing.assert_array_equal(cache[AT], rows)
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            loss.backward()
    for unfit, rows in ((torch.zeros(64, 6).T, make(ROWS)), (cache, cache[:2])):
        with pytest.raises(co.ArgumentError, match="cache is changed in place"):
            put(unfit, rows, AT)


def pages_in_use(array):
    """Of untouched anonymous memory. Linux's page map tells which pages have been read or written."""
    with open("/proc/self/pagemap", "rb", buffering=0) as file:
        file.seek(array.ctypes.data // mmap.PAGESIZE * 8)
        return (np.frombuffer(file.read(array.nbytes // mmap.PAGESIZE * 8), "i8") < 0).sum()


@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_out_touches_only_what_changes(dtype, tmp_path):
    rows, shape = np.ones(ROWS, dtype), (2**16, 64)
    compiled = co.scatter_add.compile(co.Spec(("n", 64), dtype), rows, AT)
    compiled.save(tmp_path / "add")
    memory = mmap.mmap(-1, rows.nbytes * shape[0] // 2, mmap.MAP_PRIVATE)
    memory.madvise(mmap.MADV_NOHUGEPAGE)
    cache = np.frombuffer(memory, dtype).reshape(shape)

    assert co.scatter_assign(cache, rows, AT, out=cache) is cache
    for program in (compiled, co.load(tmp_path / "add")):
        program.run([cache, rows, AT], out=cache[...])
        with pytest.raises(co.ArgumentError, match="row 1 of index is -1"):
            program.run([cache, rows, [0, -1]], out=cache)
        assert program(cache[:6], rows, AT)[0][4, 0] == cache[4, 0] + 1
    co.slice_assign(cache, rows, [0], [2], [-(2**16) - 1], [-2], out=cache)
    assert pages_in_use(cache) == 1
    assert cache[:6].mean(1).tolist() == [1, 3, 1, 0, 3, 0]


def test_out_means_what_a_copy_would():
    x = make(SHAPE)
    for view in (lambda x: x, lambda x: x.T.copy().T):
        cache = view(x.copy())
        co.scatter_assign(cache, cache[:2], [1, 0], out=cache)
        np.testing.assert_array_equal(cache, x[[1, 0, 2, 3, 4, 5]])
    total = np.zeros((2, 1), np.float16)
    co.scatter_add(total, np.ones((4096, 1), np.float16), np.ones(4096, int), out=total)
    assert total.tolist() == [[0], [4096]]


@pytest.mark.parametrize("target", TARGETS)
def test_a_graph_updates_its_caches_or_none_of_them(target, tmp_path):
    programs = [layers := two_layers(target)]
    assert layers.explain().count(" in place") == 2 and "copy" not in repr(layers)
    if target == "cpu":
        layers.save(tmp_path / "layers")
        programs += [co.load(tmp_path / "layers"), pickle.loads(pickle.dumps(layers))]
    for program in programs:
        first, second, rows, labels = make(SHAPE), make(SHAPE), make(ROWS), np.array([1, 2])
        before = first.copy(), second.copy()
        with pytest.raises(co.ArgumentError, match=r"gather: row 1 of index is 6"):
            program(first, second, rows, AT, [0, 6])
        np.testing.assert_array_equal((first, second), before)
        (found,) = program(first, second, rows, AT, labels)
        for cache, old in zip((first, second), before, strict=True):
            np.testing.assert_array_equal(cache, assigned(old, rows, AT))
            rows = cache[labels] + rows
        np.testing.assert_array_equal(found, rows)


def test_a_condition_on_the_new_values_costs_a_copy_and_never_the_old_ones():
    builder, ids = co.NetBuilder(), np.array([0, 1])
    state, new = inputs_of(builder, ids, ids[:1])
    builder.scatter_assign(state, new, [1], out=state)
    program = builder.build(outputs=builder.gather(np.array([5.0, 6, 7]), state)).compile()
    with pytest.raises(co.ArgumentError, match="row 1 of index is 3"):
        program(ids, [3])
    assert ids.tolist() == [0, 1] and " in place" not in program.explain()
    assert program(ids, [2])[0].tolist() == [5, 7] and ids.tolist() == [0, 2]


def test_the_old_values_are_read_first():
    builder = co.NetBuilder()
    x, at = inputs_of(builder, make(SHAPE), AT)
    doubled, rows = builder.add(x, x), builder.slice(x, [0], [0], [2])
    builder.scatter_assign(x, rows, at, out=x)
    program = builder.build(outputs=builder.relu(doubled)).compile()
    assert "updates input_0 in place" in program.explain()
    cache = (old := make(SHAPE)).copy()
    np.testing.assert_array_equal(program(cache, AT)[0], np.maximum(2 * old, 0))
    np.testing.assert_array_equal(cache, assigned(old, old[:2], AT))


STEP = st.tuples(
    st.sampled_from(["scatter", "scatter", "put", "out", "update", "add"]), *[st.integers(0, 9)] * 2
)


@pytest.mark.wide
@given(st.lists(STEP, min_size=1, max_size=6), st.sets(st.integers(0, 9), max_size=2), st.randoms())
def test_a_graph_means_what_its_steps_do_in_order(tmp_path_factory, steps, returned, random):
    builder, arrays = co.NetBuilder(), [make(SHAPE), make(SHAPE), make(ROWS), AT]
    *variables, rows, at = inputs_of(builder, *arrays)
    values = [x.copy() for x in arrays[:2]]
    for number, (kind, *picks) in enumerate(steps):
        a, b = (pick % len(values) for pick in picks)
        index = builder.flip(at) if number % 2 else at
        scattered = assigned(values[a], arrays[2], AT[::-1] if number % 2 else AT)
        if kind == "scatter":
            variables.append(builder.scatter_assign(variables[a], rows, index))
            values.append(scattered)
        elif kind == "add":
            variables.append(builder.add(variables[a], variables[b]))
            values.append(values[a] + values[b])
        elif kind == "put":
            builder.apply(put, variables[a], rows, index)
            values[a] = scattered
        elif kind == "out":
            builder.scatter_assign(variables[a], rows, index, out=variables[b])
            values[b] = scattered
        else:
            builder.update(variables[a], variables[b])
            values[a] = values[b]
    picked = [-1, *(pick % len(values) for pick in returned)]
    program = builder.build(outputs=[variables[n] for n in picked]).compile(schedule="serial")
    if random.random() < 0.5:
        program.save(path := tmp_path_factory.mktemp("saved") / "program")
        program = co.load(path)
    outs = random.sample([*arrays[:2], make(SHAPE), make(SHAPE)], len(picked))
    program.run(arrays, out=outs)
    np.testing.assert_array_equal(outs, [values[n] for n in picked])
    for array, value in zip(arrays[:2], values, strict=False):
        assert any(array is out for out in outs) or np.array_equal(array, value)


def test_an_intermediate_that_nothing_reads_again_is_updated():
    builder = co.NetBuilder()
    x, rows, at = inputs_of(builder, make(SHAPE), make(ROWS), AT)
    builder.scatter_add(builder.scatter_assign(x, rows, at), rows, at)
    program, x, rows = builder.build().compile(), make(SHAPE), make(ROWS)
    assert [len(kernel.overwrites) for kernel in program.kernels] == [0, 1]
    np.testing.assert_array_equal(program(x, rows, AT)[0], assigned(x, 2 * rows, AT))


def test_a_model_cast_to_16_bits_keeps_its_updates():
    builder = co.NetBuilder()
    cache, rows, at = inputs_of(builder, make(SHAPE), make(ROWS), AT)
    builder.scatter_assign(cache, builder.matmul(rows, np.eye(64, dtype="f4")), at, out=cache)
    program = co.cast_model(builder.build(), "float16").compile(schedule="serial")
    cache, rows = np.zeros(SHAPE, np.float32), make(ROWS)
    assert program(cache, rows, AT) == () and program.kernels[-1].overwrites
    np.testing.assert_array_equal(cache[AT], rows.astype(np.float16))


def test_a_wrong_update_is_refused():
    builder = co.NetBuilder()
    x, rows = inputs_of(builder, make(SHAPE), make(ROWS))
    for wrong, message in (
        (lambda: builder.update(x, rows), r"variable is float32\[6, 64\]; expected float32\[2, 64"),
        (lambda: builder.update(x, make(SHAPE)), "value is .*; expected a variable"),
        (lambda: builder.relu(x, out=rows), "relu: out is float32"),
        (lambda: builder.apply(put, builder.add_constant(make(SHAPE)), rows, AT), "is a constant"),
    ):
        with pytest.raises(co.ArgumentError, match=message):
            wrong()


@pytest.mark.wide
@pytest.mark.parametrize("target", ["ascend+sim", "mlu+sim"])
def test_the_cycles_do_not_grow_with_the_cache(target):
    def cycles(length):
        arrays = make((length, 64)), make(ROWS), AT
        return put.compile(*arrays, target=target).profile(*arrays).cycles

    assert cycles(8192) < 1.05 * cycles(8)


@pytest.mark.wide
@pytest.mark.parametrize("target", ["cuda", "ascend", "mlu"])
def test_an_export_updates_in_place(target, tmp_path):
    builder = co.NetBuilder()
    cache, x, rows, at = inputs_of(builder, make(SHAPE), make(SHAPE), make(ROWS), AT)
    builder.apply(put, cache, rows, at)
    builder.scatter_add(x, builder.gather(cache, at), at)
    folder = builder.build().compile(target).export(tmp_path / "project")
    files = *folder.glob("launcher.*"), folder / "self_check.cpp"
    sources = {file.name: file.read_text() for file in files}
    kind = CudaProgram if target == "cuda" else NpuProgram
    done = kind(sources, chip=target, include=[folder]).run(folder=folder)
    assert done.status == 0 and done.output.count("384 of 384 elements agree") == 6, done.output


@pytest.mark.wide
@pytest.mark.parametrize("target", ["cpu", *SIMULATED])
def test_a_transformer_decodes_with_its_cache(target, capsys):
    """The example compares each step's logits with those of a NumPy model."""
    runpy.run_path(str(Path(__file__).parents[2] / "examples/models/decode.py"))["decode"](target)
    assert "4 caches in place" in capsys.readouterr().out
