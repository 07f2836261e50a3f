"""Sharing a process with other libraries, and sending programs to other processes."""

import copy
import pickle
import subprocess
import sys
import textwrap
import threading

import numpy as np
import pytest
from tvm import te

import compiler_ops as co
from compiler_ops.compiler.pickling import _by_name
from compiler_ops.interface.catalog import built_in_operators

X = np.linspace(-2, 2, 5 * 67, dtype=np.float32).reshape(5, 67)
W = np.linspace(-1, 1, 67 * 70, dtype=np.float32).reshape(67, 70)


def copied(thing):
    return pickle.loads(pickle.dumps(thing))


def network():
    builder = co.NetBuilder("net")
    product = builder.matmul(builder.create_input("float32", X.shape, "x"), W)
    return builder.build(outputs=[builder.relu(product), product])


def test_a_saved_program_needs_no_compiler_and_leaves_its_ffi_whole(tmp_path, python):
    network().compile().save(tmp_path / "net")
    script = f"""
        import pickle, sys, numpy as np, compiler_ops as co, compiler_ops.fasttext
        saved = pickle.loads(pickle.dumps(co.load({str(tmp_path / "net")!r})))
        x = np.ones((5, 67), "f")
        first = saved(x)[1]
        assert not {{"torch", "tvm", "tvm_ffi"}} & set(sys.modules)

        import ml_dtypes, torch, tvm_ffi
        from cuda.bindings import driver
        assert tvm_ffi.convert(torch.float16) == "float16"
        assert tvm_ffi.convert(np.dtype(ml_dtypes.bfloat16)) == "bfloat16"
        assert tvm_ffi.convert([torch.int8, torch.ones(3)])[1].shape == (3,)
        assert tvm_ffi.convert([driver.CUstream(7)])[0].value == 7
        assert (co.relu(-x) == 0).all() and (saved(x)[1] == first).all()
        print(first[0, 0])
    """
    assert float(python(script)) == pytest.approx(W[:, 0].sum(), abs=1e-4)


@pytest.mark.wide
def test_programs_compute_the_same_in_a_spawned_worker(tmp_path, torchless):
    script = """
        import multiprocessing, sys
        from concurrent.futures import ProcessPoolExecutor
        import numpy as np, compiler_ops as co
        from tvm import te

        GAIN = 2.0  # As the worker finds it.

        @co.operator(reference=np.copy)
        def amplified(x):
            return te.compute(x.shape, lambda i: x[i] * GAIN)

        def work(thing):
            if isinstance(thing, co.Program):
                thing = thing.compile(schedule="mine")
            return thing(np.arange(3, dtype="f"))[0].tolist(), "mine" in thing.explain()

        if __name__ == "__main__":
            GAIN = 3.0
            amplified.schedule("cpu", name="mine")(lambda sch: None)
            builder = co.NetBuilder()
            builder.apply(amplified, builder.create_input("float32", [3]))
            program = builder.build()
            program.compile().save(sys.argv[1])
            things = program, program, program.compile(), co.load(sys.argv[1])
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
                print(*pool.map(work, things), sep="\\n")
    """
    (tmp_path / "main.py").write_text(textwrap.dedent(script))
    printed = subprocess.check_output([sys.executable, tmp_path / "main.py", tmp_path / "saved"])
    assert printed.decode().splitlines() == ["([0.0, 3.0, 6.0], True)"] * 4


@pytest.mark.parametrize("duplicate", [copied, copy.copy, copy.deepcopy])
def test_a_copy_of_a_graph_keeps_its_weights_and_outputs(duplicate):
    program = network()
    assert repr(duplicate(program)) == repr(program)
    for executable in (duplicate(program).compile(), duplicate(program.compile())):
        positive, product = executable(x=X)
        np.testing.assert_allclose(product, X.astype(float) @ W, atol=1e-4)
        np.testing.assert_array_equal(positive, np.maximum(product, 0))


@pytest.mark.parametrize("target", ["cpu", "cuda", "cuda:sm_80", "ascend", "mlu:590"])
def test_an_executable_keeps_its_kernels_on_every_target(target):
    executable = co.flip.compile(X, axis=1, target=target)
    twin = copied(executable)
    language = "asm" if target == "cpu" else None
    assert twin.source(language) == executable.source(language)
    assert twin.explain() == executable.explain()


def test_a_copy_runs_on_a_simulator():
    twin = copied(co.flip.compile(X, axis=1, target="ascend+sim"))
    np.testing.assert_array_equal(twin(X)[0], X[:, ::-1])


def test_a_copy_keeps_open_extents_and_conditions():
    twin = copied(co.focal_loss_sigmoid.compile(X, np.zeros(5, np.int64)))
    assert twin(X[:3], [0, 1, 2])[0].shape == (3, 67)
    with pytest.raises(co.ArgumentError, match="row 1 of labels is 99"):
        twin(X[:2], [0, 99])


def test_constants_in_the_ir_keep_every_bit():
    values = [0.1 + 2**-55, -0.0, 5e-324, np.inf, -np.inf, np.nan]

    @co.operator(reference=np.copy)
    def constants(x):
        return [te.compute(x.shape, lambda i: te.const(v, "float64")) for v in values]  # noqa: B023

    builder = co.NetBuilder()
    builder.apply(constants, builder.create_input("float64", [1]))
    twin = copied(builder.build())
    assert twin.nodes[0].definition is constants.definition
    assert np.concatenate(twin.compile()([1.0])).tobytes() == np.array(values).tobytes()


def test_every_built_in_operator_goes_by_name():
    for operator in built_in_operators().values():
        find, arguments = _by_name(operator.definition)
        assert find(*arguments) is operator.definition


def test_an_operator_that_cannot_be_pickled_is_named_as_the_cause():
    lock = threading.Lock()
    locked = co.operator(reference=lambda x: lock, name="locked")(lambda x: x)
    with pytest.raises(co.ArgumentError, match=r"locked: an operator .* cannot be pickled: .*lock"):
        pickle.dumps(locked.compile(X))
