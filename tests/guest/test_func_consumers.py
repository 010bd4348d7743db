"""Functions and events inside a kernel consumer's verbs: NVMe over Fabrics, with both ends on one port."""

import json
import subprocess

import pytest

from support import nvme
from support.functions import calls, watch
from support.network import resources

NVME = ("nvme_rdma", "nvmet_rdma")


@pytest.fixture(scope="module", autouse=True)
def disk():
    with nvme.exported_disk():
        idle = resources()
        nvme.connect()
        yield
        nvme.disconnect(idle)


def test_function_by_consumer_caller_and_qp(launch):
    qps = json.loads(subprocess.check_output(["rdma", "-j", "resource", "show", "qp"]))
    observer = watch(launch, "rdma_rxe:rxe_post_send", "-a", "-e", "page-faults",
                     "--by", "consumer,caller,qp")
    subprocess.run(nvme.READS.split(), check=True, capture_output=True)
    report = observer.finish().total()
    assert (calls(report, "function", "module", "origin"), report.lost) == (
        {("rxe_post_send", "rdma_rxe", "kernel"): 2000}, {})
    # The target posts its data and its response as one chain.
    rows = calls(report, "consumer", "qp", "caller")
    assert sorted((consumer, caller.split()[0], count) for (consumer, _, caller), count in rows.items()) == [
        ("nvme_rdma", "nvme_rdma_post_send", 1000), ("nvmet_rdma", "nvmet_rdma_queue_response", 1000)]
    connections = [{str(qp["lqpn"]), str(qp["rqpn"])} for qp in qps if qp["type"] == "RC"]
    assert set(calls(report, "qp")) in connections
    assert report.sum("call_events") == 0 and len(report.select("call_events")) == 2


def test_events_inside_kernel_verbs(launch):
    report = nvme.observe(launch, nvme.READS, "-e", "page-faults,cpu-clock", "--by", "verb,consumer")
    posts = ("post_send", "post_recv")
    rows = {(consumer, verb): 1000 for consumer in NVME for verb in posts}
    assert (report.by("calls", "consumer", "verb", verb=posts), report.lost) == (rows, {})
    for consumer, verb in rows:
        row = report.only(consumer=consumer, verb=verb, device="rxe0", origin="kernel")
        assert row.one("call_events", event="page-faults")["value"] == 0
        assert row.one("call_events", event="cpu-clock")["raw"] > 0
    # Starting dd faults, but not inside a verb.
    assert report.sum("events", event="page-faults") > 0
