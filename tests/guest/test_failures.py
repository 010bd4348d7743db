"""Failed posts, error completions and crashes: the report, the books and the known outcome all agree."""

from support import books
from support.paths import workload
from support.process import AS_NOBODY


def observe(launch, case, *prefix, status=0):
    run = launch.stat("--by", "process", command=[*prefix, *workload("failures", case)]).finish(status)
    books.assert_agrees(run.total(), run.books(), "pid")
    return run.total()


def test_too_many_sges(launch):
    report = observe(launch, "too_many_sges")
    assert report.by("failures", "verb", "errno") == {("post_send", "EINVAL"): 7}
    assert report.sum("send_wrs") == 0


def test_post_on_a_qp_in_reset(launch):
    report = observe(launch, "reset_qp")
    assert report.by("failures", "verb", "errno") == {("post_send", "EINVAL"): 10}
    assert report.sum("send_wrs") == 0


def test_full_queue(launch):
    report = observe(launch, "full_queue")
    assert report.by("failures", "verb", "errno") == {("post_send", "ENOMEM"): 73}
    assert report.by("send_wrs", "opcode") == {"send": 127}


def test_bad_rkey(launch):
    assert observe(launch, "bad_rkey").by("completions", "status", "opcode") == {
        ("rem_access_err", "unknown"): 1, ("wr_flush_err", "unknown"): 4}


def test_extended_batches(launch):
    report = observe(launch, "extended_batches")
    assert report.by("calls", "api", verb="post_send") == {"extended": 20}
    assert report.by("send_wrs", "opcode") == report.by("completions", "opcode") == {"rdma_write": 100}


def test_memory_that_cannot_be_registered(launch):
    report = observe(launch, "reg_mr", "prlimit", "--memlock=65536", *AS_NOBODY)
    assert report.by("failures", "errno", verb="reg_mr") == {"ENOMEM": 1, "EFAULT": 1, "EINVAL": 1}
    assert (report.sum("calls", verb="reg_mr"), report.sum("created", object="mr")) == (4, 1)


def test_objects_are_reaped_after_sigkill(launch):
    report = observe(launch, "crash", status=137)
    expected = {"created": 10, "destroyed": 10, "reaped": 7, "live": 0}
    assert {name: report.sum(name, object="ah") for name in expected} == expected
    assert report.sum("calls", verb="destroy_ah") == 3


def test_objects_stay_their_creators_after_fork(launch):
    report = observe(launch, "orphan")
    (creator, made), = report.by("created", "pid", object="ah").items()
    assert made == 5
    for name in ("reaped", "destroyed"):
        assert report.by(name, "pid", object="ah") == {creator: 5}
