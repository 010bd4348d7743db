"""The order in which `./dev test` runs its jobs, and what it makes of their endings."""

import pytest

from vmtest import driver, pool
from vmtest.pool import Job, Outcome


@pytest.fixture
def job(tmp_path):
    def make(name, script="", after=(), stage="host", report=None):
        return Job(name, stage, ["sh", "-c", f'cd "$0"; {script}', tmp_path], tmp_path / f"{name}.log", after,
                   report)

    return make


def statuses(jobs, slots):
    return [(outcome.job.name, outcome.status) for outcome in pool.run(jobs, slots)]


def test_the_earliest_job_that_is_ready_runs_first(job):
    jobs = [job("late", "test -e made", after=["maker"]), job("maker", "touch made"), job("last", "exit 3")]
    assert statuses(jobs, slots=1) == [("maker", 0), ("late", 0), ("last", 3)]


def test_jobs_run_side_by_side(job, tmp_path):
    jobs = [job("pipe", "mkfifo pipe"), job("writer", "timeout 180 sh -c 'echo word >pipe'", after=["pipe"]),
            job("reader", "timeout 180 cat pipe", after=["pipe"])]
    assert dict(statuses(jobs, slots=2)) == {"pipe": 0, "writer": 0, "reader": 0}
    assert (tmp_path / "reader.log").read_text() == "word\n"


def test_a_failure_stops_only_the_jobs_that_depend_on_it(job):
    jobs = [job("build", "kill -9 $$"), job("test", after=["build"]), job("more", after=["test"]),
            job("lint")]
    assert dict(statuses(jobs, slots=2)) == {"build": -9, "test": None, "more": None, "lint": 0}


def test_a_job_that_could_never_start_is_an_error(job):
    with pytest.raises(ValueError, match="not listed: test"):
        statuses([job("test", after=["misspelt"])], slots=1)


@pytest.mark.parametrize("stage, status, summary", [
    ("build", 0, "0 passed, 0 failed"), ("build", 1, "0 passed, 1 failed"), ("lint", 0, "1 passed, 0 failed"),
    ("lint", 1, "0 passed, 1 failed"), ("host", None, "0 passed, 1 failed")])
def test_a_job_without_a_report_counts_by_its_status(job, stage, status, summary):
    assert str(driver.judge(Outcome(job("name", stage=stage), status, 0, 0, 0))) == summary


@pytest.mark.parametrize("stage", ["unit", "host", "guest"])
def test_a_skipped_test_is_a_failure_under_ci(job, tmp_path, monkeypatch, stage):
    report = tmp_path / "report.xml"
    report.write_text("<testsuite><testcase/><testcase><skipped/></testcase></testsuite>")
    outcome = Outcome(job("name", stage=stage, report=report), 0, 0, 0, 0)
    monkeypatch.setenv("CI", "true")
    assert str(driver.judge(outcome)) == "1 passed, 1 failed"
    monkeypatch.delenv("CI")
    assert str(driver.judge(outcome)) == "1 passed, 0 failed, 1 skipped"
