"""How func finds a function. Each is called a different number of times, which tells the rows apart."""

import shutil
import signal
from pathlib import Path

import pytest

from support.functions import NAMES, await_fresh_interval, calls, named, notes, release, start, steps, watch
from support.paths import WORKLOADS
from support.process import wait_until

COUNTS = {"compute": 2, "file_local": 3, "step_int": 5, "step_double": 7, "f_int": 11, "f_text": 13,
          "cloned": 17, "cloned_copy": 19, "half_melted": 23, "version_1": 29, "version_2": 31, "many": 4,
          "melted": 1, "getppid": 37}
WORK = steps({name: (count, 0) for name, count in COUNTS.items()})
VERSIONS = WORKLOADS / "libfunc_versions.so"
STRIPPED = WORKLOADS / "func_stripped"


def measure(launch, *functions, program=NAMES, **settings):
    return launch.func(*functions, "-e", "none", command=[program, *WORK], **settings).finish().total()


def refusal(launch, *functions):
    run = launch.func(*functions, command=["echo", "started"]).finish(2)
    assert run.stdout == "" and "started" not in run.stderr
    return run.stderr


@pytest.mark.parametrize("program", [NAMES, WORKLOADS / "func_fixed", STRIPPED], ids=lambda path: path.name)
def test_kinds_of_executable(launch, program):
    report = measure(launch, *named(program, "compute", "file_local"), program=program)
    rows = {("compute", program.name): 2, ("file_local", program.name): 3}
    assert calls(report, "function", "module") == report.by("call_ns", "function", "module") == rows


def test_stripped_file_without_its_debug_file(launch, folder):
    assert "file_local" in refusal(launch, *named(shutil.copy(STRIPPED, folder), "file_local"))


def test_relative_path(launch):
    assert calls(measure(launch, f"./{NAMES.name}:compute", cwd=WORKLOADS)) == {"compute": 2}


@pytest.mark.parametrize("variable, function, counts", [
    ("PATH", f"{NAMES.name}:compute", [2]), ("LD_LIBRARY_PATH", f"{VERSIONS.name}:versioned", [29, 31])])
def test_file_is_looked_for(launch, variable, function, counts):
    report = measure(launch, function, env={variable: f"/usr/bin:{WORKLOADS}"})
    assert sorted(calls(report).values()) == counts


def test_library_is_found_in_the_running_target(launch):
    target = start(launch, NAMES, *WORK)
    observer = watch(launch, f"{VERSIONS.name}:versioned", "-p", target.pid)
    release(target)
    assert sorted(calls(observer.finish().total()).values()) == [29, 31]


@pytest.mark.parametrize("name, counts", [
    ("ns::Solver::step", [5, 7]), ("ns::Solver::step(double)", [7]), ("ns::f", [11, 13]),
    ("ns::f(int)", [11]), ("ns::f(char const*)", [13]), ("_ZN2ns1fEi", [11]), ("ns::*", [5, 7, 11, 13])])
def test_cpp_names(launch, name, counts):
    rows = calls(measure(launch, *named(NAMES, name)))
    assert sorted(rows.values()) == counts
    assert all(function.startswith("ns::") for function in rows)


@pytest.mark.parametrize("name, counts", [("versioned@NAMES_1", [29]), ("versioned@NAMES_2", [31])])
def test_one_version(launch, name, counts):
    assert list(calls(measure(launch, *named(VERSIONS, name))).values()) == counts


def test_function_named_twice_is_counted_once(launch):
    assert calls(measure(launch, *named(NAMES, "compute", "comp*", "compute"))) == {"compute": 2}


def test_compilers_copies_have_rows(launch):
    assert calls(measure(launch, *named(NAMES, "cloned"))) == {"cloned": 17, "cloned.isra.0": 19}


def test_as_many_functions_as_the_limit(launch):
    report = measure(launch, *named(NAMES, "many_??"))
    assert calls(report) == report.by("call_ns", "function") == {f"many_{n:02x}": 4 for n in range(256)}


def test_one_function_past_the_limit(launch):
    message = refusal(launch, *named(NAMES, "many_*"))
    assert "257" in message and "256" in message


def test_partly_inlined_function_has_a_note(launch):
    report = measure(launch, *named(NAMES, "half_melted", "compute"))
    assert calls(report) == {"half_melted": 23, "compute": 2}
    assert notes(report, "half_melted", "inlined") and not notes(report, "compute", "inlined")


@pytest.mark.parametrize("function, words", [
    (f"{NAMES}:melted", "inlined"), ("libc.so.6:strlen", "indirect function"),
    (f"{NAMES}:compuet", "compute"), (f"{NAMES}:ns::Solver::stpe", "ns::Solver::step"),
    (f"{NAMES}:nothing_like_*", "nothing_like_*"), (f"{VERSIONS}:versioned@NAMES_3", "NAMES_"),
    ("./no_such_file:compute", "no_such_file"), (f"{__file__}:compute", __file__),
], ids=["inlined", "indirect", "misspelt", "misspelt_cpp", "empty_glob", "version", "no_file", "not_elf"])
def test_refusals(launch, function, words):
    assert words in refusal(launch, function)


def test_no_function(launch):
    assert refusal(launch)


class TestLibc:
    def test_command(self, launch):
        assert calls(measure(launch, "libc.so.6:getppid"), "function", "module") == {
            ("getppid", "libc.so.6"): 37}

    def test_running_process(self, launch):
        target, bystander = (start(launch, NAMES, "malloc", count, 100) for count in (1000, 77))
        observer = watch(launch, "libc.so.6:malloc", "-p", target.pid)
        for process in (bystander, target):
            release(process)
        report = observer.finish().total()
        assert (calls(report), report.sum("call_ns"), report.lost) == ({"malloc": 1000}, 1000, {})

    def test_process_without_its_first_thread_is_declared(self, launch):
        target = launch.command(NAMES, "end_first_thread", 1, 0)
        wait_until(lambda: Path(f"/proc/{target.pid}/stat").read_text().split()[2] == "Z", "its first thread")
        report = watch(launch, "libc.so.6:getppid", "-p", target.pid).finish().total()
        target.signal(signal.SIGKILL)
        assert report.lost == {"probe_gaps": 1}
        assert [entry["labels"] for entry in report.health["unobserved"]] == [{"pid": str(target.pid)}]

    def test_probes_are_renewed_after_an_exec_by_another_thread(self, launch):
        target = start(launch, NAMES, "exec_in_thread", 1, 0)
        observer = watch(launch, "libc.so.6:getppid", "-p", target.pid, "-I", 20)
        target.tell()
        wait_until(lambda: target.stdout.count("ready 1") == 2, "the new program")
        await_fresh_interval(observer)
        release(target)
        report = observer.finish().total()
        assert (calls(report), report.lost) == ({"getppid": 21}, {"probe_gaps": 1})

    def test_glob_skips_what_cannot_be_probed(self, launch):
        report = measure(launch, "libc.so.6:getppid", "libc.so.6:str[ls]e[np]")
        assert calls(report) == {"getppid": 37}
        assert notes(report, "strlen") or notes(report, "skip")
