"""`verbstat res` where there is no RDMA."""

import pytest

from support import schema

pytestmark = pytest.mark.usefixtures("no_devices")


def test_a_machine_without_devices_says_so(launch):
    table = launch.table(subcommand="res").finish()
    assert "this machine has no RDMA device" in table.stdout

    report = launch.stat("qp", subcommand="res").finish().total()
    schema.validate(report.json)
    assert (report.entries, report.json["resources"], report.sources["netlink"]) == ([], [], "off")


def test_an_empty_listing_has_its_header(launch, folder):
    run = launch.table("ctx", "--format", "csv", "-o", folder / "out", subcommand="res").finish()
    assert (folder / "out").read_bytes() == b"object,device,ctxn,origin,consumer,tid,pid,comm\r\n"
    assert "no RDMA device" in run.stderr


@pytest.mark.parametrize("words", [(), ("qp", "--format", "csv")])
def test_gates_set_the_status(launch, words):
    launch.table(*words, "--fail-if", "live{object=qp} > 0", "--strict", subcommand="res").finish(0)
    launch.table(*words, "--fail-if", "live{object=qp} < 1", subcommand="res").finish(3)


@pytest.mark.parametrize("words, message", [
    (("qps",), "no type of object 'qps'; choose from ctx, pd, cq, qp, srq, mr, ah, cm_id"),
    (("mr", "--where", "state=rts"), "no field 'state'; choose from object, device, mrn, mrlen,"),
    (("--where", "state"), "'state' is not a condition"),
    (("--by", "qp"), "choose from process, consumer"),
    (("-d", "mlx5_0"), "there is no RDMA device 'mlx5_0'"),
    (("-p", "0"), "-p cannot be '0'"),
    (("-p", "4194304"), "there is no process 4194304"),
    (("qp", "--format", "csv", "-M", "x = live"), "no place for metrics"),
    (("--fail-if", "lvie > 1"), "lvie"),
    (("--fail-if", "registered_bytes > 1"), "registered_bytes is counted by stat, not by res"),
])
def test_bad_usage(launch, words, message):
    run = launch.table(*words, subcommand="res").finish(2)
    assert message in run.stderr
    assert run.stdout == ""
