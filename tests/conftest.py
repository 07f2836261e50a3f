import os
import signal
import subprocess
import sys
import textwrap

import pytest
from hypothesis import HealthCheck, settings

import compiler_ops as co

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=20,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def interruptible():
    """A shell starts background jobs deaf to Ctrl-C, and some tests end only by it."""
    signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    """Tests neither read nor fill the user's cache, and use threads even on a machine of one core."""
    own = tmp_path_factory.getbasetemp()
    # Workers share one, so that each simulator is built once.
    folder = own.parent if "PYTEST_XDIST_WORKER" in os.environ else own
    os.environ["COMPILER_OPS_CACHE"] = str(folder / "cache")
    os.environ["COMPILER_OPS_COMPILE_JOBS"] = "1"  # Other tests keep the cores busy.
    co.set_num_threads(3)


@pytest.fixture
def register():
    """`co.schedule`, undone when the test ends."""
    made = []

    def decorator(*args, **options):
        def add(function):
            made.append(co.schedule(*args, **options)(function))
            return made[-1]

        return add

    yield decorator
    for candidate in made:
        candidate.unregister()


@pytest.fixture
def builds(monkeypatch):
    """The names of the kernels that the CPU target is asked for during the test."""
    from compiler_ops.targets.cpu.target import CpuTarget

    names, build = [], CpuTarget.build
    monkeypatch.setattr(CpuTarget, "build", lambda self, k: names.append(k.name) or build(self, k))
    return names


@pytest.fixture
def torchless(tmp_path_factory, monkeypatch):
    """New processes find no PyTorch. TVM imports it if it can, which doubles their time to start."""
    folder = tmp_path_factory.mktemp("torchless")
    (folder / "torch.py").write_text("raise ModuleNotFoundError('hidden', name='torch')")
    monkeypatch.setenv("PYTHONPATH", str(folder), prepend=os.pathsep)


@pytest.fixture
def python(request):
    """Runs a script in a new process, and returns what it printed."""

    def run(script, **environment):
        if "torch" not in script:
            request.getfixturevalue("torchless")
        done = subprocess.run(
            [sys.executable, "-c", textwrap.dedent(script)],
            env={**os.environ, **environment},
            capture_output=True,
            text=True,
            timeout=300,
        )
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    return run
