import importlib
import os
import resource
import shutil
import subprocess
import sys

import numba
import pytest

SOURCES = {
    "__init__": "",
    "constants": "OFFSET = 100",
    "inner": """
from manyclass_core.numerics.jit import kernel
@kernel
def scale(x):
    return 2 * x
""",
    "middle": """
from manyclass_core.numerics.jit import kernel
from kernels import inner
from kernels.constants import OFFSET
@kernel
def shifted(x):
    return inner.scale(x) + OFFSET
""",
    "outer": """
from manyclass_core.numerics.jit import kernel
from kernels.middle import shifted
@kernel
def answer(x):
    return shifted(x)
""",
}


class Package:
    """Kernels in three files, each of which calls the one before."""

    def __init__(self, folder):
        self.folder, self.cache = folder / "kernels", folder / "cache"
        self.folder.mkdir()
        for name, source in SOURCES.items():
            (self.folder / f"{name}.py").write_text(source)

    def edit(self, name, old, new):
        (self.folder / f"{name}.py").write_text(SOURCES[name].replace(old, new))

    def forget(self):
        for name in [name for name in sys.modules if name.partition(".")[0] == "kernels"]:
            del sys.modules[name]

    def imported(self):
        self.forget()
        return importlib.import_module("kernels.outer").answer

    def run(self):
        """The answer, as a new process would get it, and whether it came from the cache."""
        answer = self.imported()
        return answer(1), bool(answer.stats.cache_hits)

    def entries(self):
        return sorted(self.cache.rglob("*.nb?"))


@pytest.fixture
def package(tmp_path, monkeypatch):
    package = Package(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(package.cache))
    assert package.run() == (102, False)
    yield package
    package.forget()


@pytest.mark.parametrize(
    ("edit", "answer"), [(("inner", "2 *", "3 *"), 103), (("constants", "100", "200"), 202)]
)
def test_a_change_in_another_file_is_heeded_and_takes_the_old_entry_s_place(package, edit, answer):
    entries = package.entries()
    assert package.run() == (102, True)
    package.edit(*edit)
    assert [package.run(), package.run()] == [(answer, False), (answer, True)]
    assert package.entries() == entries


def test_a_process_from_before_an_upgrade_leaves_no_old_code_for_later_ones(package):
    shutil.rmtree(package.cache)
    old = package.imported()
    package.edit("inner", "2 *", "3 *")
    assert old(1) == 102
    assert package.run() == (103, False)


@pytest.mark.parametrize(
    "damage",
    [lambda content: b"", lambda content: content[:-900] + bytes(8) + b"\xff" + content[-891:]],
    ids=["emptied", "altered"],
)
def test_a_damaged_entry_is_compiled_anew(package, damage):
    for path in package.entries():
        path.write_bytes(damage(path.read_bytes()))
    assert [package.run(), package.run()] == [(102, False), (102, True)]


def test_a_full_disk_only_costs_the_cache(package):
    package.edit("inner", "2 *", "3 *")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1000, limits[1]))
    try:
        answers = [package.run(), package.run()]
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert answers == [(103, False)] * 2


def test_kernels_run_with_no_folder_that_can_be_written_to(package, monkeypatch):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(package.folder / "inner.py" / "cache"))
    monkeypatch.setattr(numba.config, "CACHE_LOCATOR_CLASSES", "UserProvidedCacheLocator")
    assert package.run() == (102, False)


def test_the_entries_of_kernels_that_are_gone_are_removed_in_time(package):
    entries = package.entries()
    (gone := entries[0].with_name("gone.kernel-7.py314.nbi")).touch()
    os.utime(gone, (0, 0))
    package.edit("inner", "2 *", "3 *")
    package.run()
    assert package.entries() == entries


def test_a_cached_kernel_runs_without_the_compiler_or_scipy_linalg(package):
    script = (
        "import sys; from kernels.outer import answer; "
        "print(answer(1), {'scipy.linalg', 'numba.np.arraymath'} & sys.modules.keys())"
    )
    output = subprocess.check_output(
        [sys.executable, "-c", script],
        cwd=package.folder.parent,
        env=os.environ | {"NUMBA_CACHE_DIR": str(package.cache)},
    )
    assert output == b"102 set()\n"
