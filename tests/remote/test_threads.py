import sys

from benchmarks import process
from tolman.remote.threads import thread_variables


def test_a_users_thread_count_holds_in_a_worker_but_not_in_a_benchmark(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "7")
    monkeypatch.delenv("MKL_NUM_THREADS", raising=False)
    ours = thread_variables(2)
    assert (ours["OMP_NUM_THREADS"], ours["MKL_NUM_THREADS"]) == ("7", "2")
    assert process.thread_variables(2) == dict.fromkeys(ours, "2")


def test_measuring_a_childs_memory_imports_nothing_large():
    code = "import sys, benchmarks.provenance; print(*sys.modules)"
    assert "numpy" not in process.run([sys.executable, "-c", code]).stdout.split()
