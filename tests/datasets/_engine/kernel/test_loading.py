"""Compiling and caching. Only the slow tests compile; the others share the suite's own code."""

import functools
import platform
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import llvmlite.binding as llvm
import numba
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from support import run_python

from multiled.datasets import LedDataset
from multiled.datasets._engine.kernel import compiling, loading

HERE = Path(__file__).parent
X = np.arange(70, dtype="f2").reshape(1, 2, 5, 7)
PROGRAM = """
import sys
import numpy as np
from multiled.datasets import LedDataset
x = np.arange(70, dtype="f2").reshape(1, 2, 5, 7)
assert (LedDataset(x)[0][0].numpy() == x[0]).all()
print("numba" in sys.modules)
"""


@pytest.fixture(scope="module")
def machine_code():
    name = f"kernel-{loading._cache_key(llvm)}.bin"
    cached = loading._read_cache([folder / name for folder in loading._cache_folders()])
    return cached or loading._compiled()


@pytest.fixture
def cache(monkeypatch, tmp_path):
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def compiles(machine_code, cache, monkeypatch):
    """List the calls of a compiler that answers at once."""
    calls = []
    monkeypatch.setattr(compiling, "object_code", lambda name: calls.append(name) or machine_code)
    # The other tests keep the kernel that this process has loaded.
    forgetful = functools.cache(loading._kernel_or_none.__wrapped__)
    monkeypatch.setattr(loading, "_kernel_or_none", forgetful)
    return calls


def kernel_of_a_new_process():
    loading._kernel_or_none.cache_clear()
    return loading.kernel()


def test_it_is_compiled_once_and_again_after_any_damage(compiles, cache):
    assert kernel_of_a_new_process() and kernel_of_a_new_process() and len(compiles) == 1
    (path,) = cache.rglob("*.bin")
    whole = path.read_bytes()
    for count, damaged in enumerate([b"", whole[:-1], whole[:99] + b"damage" + whole[99:]], 2):
        path.write_bytes(damaged)
        assert kernel_of_a_new_process() and len(compiles) == count
        assert path.read_bytes() == whole


def test_code_that_was_cached_under_another_key_is_not_run(tmp_path):
    loading._write_cache([tmp_path / "a.bin"], b"code")
    assert loading._read_cache([tmp_path / "a.bin"]) == b"code"
    assert loading._read_cache([(tmp_path / "a.bin").rename("b.bin")]) is None


def test_a_read_only_install_falls_to_the_next_folder(compiles, tmp_path, monkeypatch):
    (tmp_path / "install").write_text("a file, since root can write to any folder")
    monkeypatch.setattr(loading, "_cache_folders", lambda: [Path("install"), Path("home")])
    assert kernel_of_a_new_process() and kernel_of_a_new_process() and len(compiles) == 1


def test_with_nowhere_to_write_it_works_and_says_so(compiles, cache, caplog):
    cache.write_text("a file, since root can write to any folder")
    assert kernel_of_a_new_process() and "cannot keep its kernel" in caplog.text


def test_the_key_has_each_setting_that_may_change_the_code(monkeypatch):
    keys = [loading._cache_key(llvm)]
    for name in ("CACHE_DIR", "NUM_THREADS", "DISABLE_JIT", "DISABLE_CUDA"):
        monkeypatch.setenv(f"NUMBA_{name}", "1")
    assert loading._cache_key(llvm) == keys[0]
    for name in ("OPT", "CPU_NAME", "LOOP_VECTORIZE", "BOUNDSCHECK", "DEBUGINFO", "NEW_SETTING"):
        for value in "01":
            monkeypatch.setenv(f"NUMBA_{name}", value)
            keys.append(loading._cache_key(llvm))
    Path(".numba_config.yaml").write_text("opt: 0")
    assert len({*keys, loading._cache_key(llvm)}) == 14


def code_of(body):
    """Return machine code in the kernel's place, from LLVM's instructions."""
    machine = llvm.Target.from_triple(llvm.get_process_triple()).create_target_machine(jit=True)
    text = f"declare i64 @numba_helper() define i64 @multiled_read(i64 %a, i64 %b) {{ {body} }}"
    return compiling.self_contained_code(llvm.parse_assembly(text), machine)


def new_numba(name):
    raise AttributeError("no attribute 'targetctx'\nand pages more")


@pytest.mark.parametrize(
    ("break_it", "cause"),
    [
        (lambda patch: patch.setitem(sys.modules, "numba", None), "ModuleNotFoundError: .*numba"),
        (lambda patch: patch.setitem(sys.modules, "llvmlite.binding", None), "llvmlite.binding"),
        (lambda patch: patch.setattr(numba.config, "DISABLE_JIT", 1), "NUMBA_DISABLE_JIT is set"),
        (lambda patch: patch.setattr(compiling, "object_code", new_numba), r"'targetctx'\)"),
        (
            lambda patch: patch.setattr(compiling, "object_code", lambda _: code_of("ret i64 0")),
            "wrong values in a trial",
        ),
        (
            lambda patch: patch.setattr(
                compiling,
                "object_code",
                lambda _: code_of("%c = call i64 @numba_helper() ret i64 %c"),
            ),
            "makes it need numba_helper",
        ),
    ],
    ids=["no numba", "no llvmlite", "switched off", "new numba", "wrong code", "code needs numba"],
)
def test_without_a_working_compiler_it_warns_once_and_keeps_nothing(
    compiles, cache, monkeypatch, break_it, cause
):
    break_it(monkeypatch)
    with pytest.warns(UserWarning, match=cause) as warned:
        for _ in range(2):
            assert_array_equal(LedDataset(X)[0][0], X[0])
    assert [one.filename for one in warned] == [__file__] and not cache.exists()


def test_a_warning_that_is_made_an_error_is_raised_only_once(compiles, monkeypatch):
    monkeypatch.setattr(compiling, "object_code", new_numba)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        with pytest.raises(UserWarning):
            kernel_of_a_new_process()
        assert loading.kernel() is None


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="needs prctl")
def test_a_system_that_forbids_executable_memory():
    Path("train.py").write_text("""
import ctypes, sys
PR_SET_MDWE, REFUSE_EXEC_GAIN = 65, 1
if ctypes.CDLL(None).prctl(PR_SET_MDWE, *map(ctypes.c_ulong, (REFUSE_EXEC_GAIN, 0, 0, 0))):
    sys.exit("no MDWE")
import numpy as np, torch
from multiled.datasets import LedDataset, Loader
if __name__ == "__main__":
    x = np.arange(140, dtype="f2").reshape(2, 2, 5, 7)
    dataset = LedDataset(x)
    stock = [
        torch.utils.data.DataLoader(dataset, 2, num_workers=1, multiprocessing_context=way)
        for way in ("fork", "spawn")
    ]
    for loader in (Loader(dataset, 2), *stock):
        ((found, _),) = loader
        assert (found.numpy() == x).all()
""")
    result = run_python("train.py", expect=None)
    if "no MDWE" in result.stderr:
        pytest.skip("needs Linux 6.3")
    assert result.returncode == 0, result.stderr
    assert result.stderr.count("cannot allocate executable memory") == 1


@pytest.mark.slow
def test_ranks_that_start_at_once_leave_one_file_that_needs_no_compiler(cache, monkeypatch):
    """They compile for a processor without F16C or AVX, so that this route is checked too."""
    monkeypatch.setenv("NUMBA_CPU_NAME", "generic")
    with ThreadPoolExecutor(2) as pool:
        scripts = [["-c", PROGRAM], [HERE / "kernel_checks.py"]]
        firsts = list(pool.map(lambda script: run_python(*script), scripts))
    assert any(first.stderr.count("compiling its kernel") == 1 for first in firsts)
    assert len([path for path in cache.rglob("*") if path.is_file()]) == 1
    later = run_python("-c", PROGRAM)
    assert (later.stdout.strip(), later.stderr) == ("False", "")


@pytest.mark.slow
@pytest.mark.skipif(
    platform.machine() != "x86_64" or sys.platform != "linux", reason="from x86 Linux"
)
def test_it_compiles_for_arm_and_needs_only_the_c_library():
    """stnp is Arm's streaming store, and fcvtl widens float16."""
    program = """
import re
import llvmlite.binding as llvm
from multiled.datasets._engine.kernel import compiling, memory
triple = "aarch64-unknown-linux-gnu"
memory.processor = lambda context: (triple, "")
module = compiling.llvm_module("entry")
llvm.initialize_all_targets()
llvm.initialize_all_asmprinters()
machine = llvm.Target.from_triple(triple).create_target_machine()
module.triple, module.data_layout = triple, str(machine.target_data)
code = machine.emit_assembly(module)
called = {name for name in re.findall(r"\\tbl\\t(\\w+)", code) if "multiled" not in name}
print("stnp" in code and "fcvtl" in code, *sorted(called))
"""
    found = run_python("-c", program).stdout.split()
    assert found == ["True", "free", "malloc", "memcpy", "memset"]
