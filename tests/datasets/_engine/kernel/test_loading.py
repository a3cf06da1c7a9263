"""Compiling and caching, in processes of their own."""

import platform
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from support import run_python

from multiled.datasets._engine.kernel import loading

HERE = Path(__file__).parent
PROGRAM = """
import sys
import numpy as np
from multiled.datasets import LedDataset
x = np.arange(70, dtype="f2").reshape(1, 2, 5, 7)
assert (LedDataset(x)[0][0].numpy() == x[0]).all()
print("numba" in sys.modules)
"""


@pytest.fixture
def cache(monkeypatch, tmp_path):
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


def test_ranks_that_start_at_once_leave_one_file_that_needs_no_compiler(cache):
    with ThreadPoolExecutor(2) as pool:
        firsts = list(pool.map(lambda _: run_python("-c", PROGRAM), range(2)))
    assert any(first.stderr.count("compiling its kernel") == 1 for first in firsts)
    assert len([path for path in cache.rglob("*") if path.is_file()]) == 1
    later = run_python("-c", PROGRAM)
    assert (later.stdout.strip(), later.stderr) == ("False", "")


def test_with_nowhere_to_write_it_works_and_says_so(cache):
    cache.write_text("a file, since root can write to any folder")
    assert "cannot keep its kernel" in run_python("-c", PROGRAM).stderr


def test_a_read_only_install_falls_to_the_next_folder_and_damage_is_passed_over(
    tmp_path, monkeypatch
):
    from multiled.datasets._engine.kernel import compiling

    monkeypatch.setattr(compiling, "object_code", lambda name: b"code")
    (tmp_path / "install").touch()
    paths = [tmp_path / "install/kernel.bin", tmp_path / "home/kernel.bin"]
    assert loading._cached(paths) is None
    assert loading._compiled(paths) == loading._cached(paths) == b"code"
    paths[1].write_bytes(paths[1].read_bytes()[:-1])
    assert loading._cached(paths) is None


def test_with_numba_switched_off_torch_does_the_work(cache, monkeypatch):
    monkeypatch.setenv("NUMBA_DISABLE_JIT", "1")
    assert run_python("-c", PROGRAM).stderr == "" and not cache.exists()


def test_a_processor_without_f16c_or_avx(cache, monkeypatch):
    import llvmlite.binding as llvm

    own = loading._version(llvm)
    monkeypatch.setenv("NUMBA_CPU_NAME", "generic")
    assert "compiling its kernel" in run_python(HERE / "kernel_checks.py").stderr
    (path,) = cache.rglob("*.bin")
    assert own not in path.name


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
