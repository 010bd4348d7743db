"""`stat -p` on programs whose habits could mislead it."""

from support.attach import attach, await_probes, gated


def observed(launch, case):
    target = gated(launch, "attach_cases", case)
    observer = attach(launch, "-p", target.pid, "--by", "process")
    target.tell()
    target.expect("done")
    return target, observer.finish().total()


def test_a_busy_queue_whose_ids_repeat_is_not_timed(launch):
    _, report = observed(launch, "busy")
    assert (report.sum("completions"), report.select("completion_ns")) == (216, [])
    assert "completion_ns" in report.unobserved


def test_every_call_is_timed(launch):
    _, report = observed(launch, "busy")
    assert report.by("call_ns", "verb") == report.by("calls", "verb")


def test_another_thread_completes_a_batch(launch):
    target = gated(launch, "attach_cases", "two_threads")
    observer = attach(launch, "-p", target.pid, "-I", 20)
    target.tell()
    target.expect("made")
    await_probes(observer)
    target.tell()
    target.expect("done")
    report = observer.finish().total()
    assert (report.sum("send_wrs"), report.sum("send_bytes"), report.sum("completions")) == (3, 192, 3)


def test_a_short_child_with_inherited_queues_is_declared(launch):
    target, report = observed(launch, "short_children")
    declared = {gap["labels"]["pid"] for gap in report.health["unobserved"]
                if "may be missing" in gap["reason"]}
    assert target.expect(r"posted in (\d+)")[1] in declared
    assert report.lost == {"probe_gaps": len(declared)}
