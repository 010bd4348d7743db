"""QPs, processes and threads that come and go."""

import pytest

from support.habits import facts, habit, next_interval, problems

CHURNED = 8000


def test_memory_follows_the_live_qps(launch, mlx5):
    run = habit(launch, "churn", CHURNED, options=("--by", "qp", "--max-rows", 32768, "-I", 200))
    run.expect("done")
    held, known = next_interval(run), facts(run)
    total = run.finish().total()
    # The records and cells of the 6,000 QPs in between would take over 1 MB.
    assert known["late_bytes"] - known["early_bytes"] < 300_000
    mlx5.assert_counted(total)
    assert total.by("completions", "status") == {"success": CHURNED + 10, "wr_flush_err": CHURNED}
    assert (total.sum("created", object="qp"), total.lost, problems(total)) == (CHURNED + 3, {}, [])
    assert total.sum("send_wrs", qp=known["first_qp"]) == 7
    assert held.sum("qps") == 3
    assert held.by("outstanding", "qp", "queue") == {(str(known["last_qp"]), "recv"): 5}


@pytest.mark.parametrize("way", ["clone", "_Fork"])
def test_child_that_runs_no_fork_handler_has_counters_of_its_own(launch, mlx5, way):
    run = habit(launch, way, 100, options=("--by", "process")).finish()
    parent, child = (str(facts(run)[name]) for name in ("parent", "child"))
    total = run.total()
    assert total.by("send_wrs", "pid") == total.by("completions", "pid") == {parent: 3, child: 100}
    assert total.by("calls", "pid", verb="alloc_pd") == {parent: 1, child: 1}


def test_object_that_a_child_destroys_is_not_silently_left_open(launch, mlx5):
    assert "reaped" in habit(launch, "child_destroys").finish().total().unobserved


def test_batch_may_move_between_threads(launch, mlx5):
    total = habit(launch, "batch_across_threads", 20).finish().total()
    assert total.by("send_bytes", "opcode") == {"rdma_write": 2000, "rdma_read": 600}
    mlx5.assert_counted(total)
