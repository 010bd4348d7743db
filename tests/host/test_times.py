"""Sampled times stand for the calls and requests that they are drawn from."""

from datetime import datetime

import pytest

from support.habits import facts, habit
from support.series import bucket_edge


@pytest.mark.parametrize("pollers", [1, 3])
def test_completions_are_matched_by_position(launch, mlx5, pollers):
    run = habit(launch, "pipeline", pollers).finish()
    edges = [edge for edge, _ in run.total().one("completion_ns")["buckets"]]
    assert bucket_edge(1_000_000) <= min(edges) and max(edges) <= bucket_edge(facts(run)["longest_ns"])


def test_reset_forgets_what_was_posted(launch, mlx5):
    assert list(habit(launch, "reset").finish().total().by("completion_ns", "opcode")) == ["rdma_write"]


def test_first_call_on_a_queue_is_not_timed(launch, mlx5):
    total = habit(launch, "cold", 50).finish().total()
    assert total.by("calls", "verb", verb=("post_send", "poll_cq")) == {"post_send": 50, "poll_cq": 50}
    assert total.select("call_ns", verb=("post_send", "poll_cq")) == []


@pytest.mark.parametrize("preempted", [True, False])
def test_slow_call_is_a_sample_unless_it_was_preempted(launch, mlx5, preempted):
    total = habit(launch, "slow_posts", int(preempted)).finish().total()
    assert (total.sum("call_ns", verb="post_send") == 0) is preempted


def test_span_of_traffic_leaves_out_set_up_and_what_never_completed(launch, mlx5):
    run = habit(launch, "burst", 1000).finish()
    known, traffic = facts(run), run.total().json["traffic"]
    first, last = (round(datetime.fromisoformat(traffic[end]).timestamp() * 1000)
                   for end in ("first", "last"))
    milliseconds = {name: time // 10**6 for name, time in known.items()}
    assert milliseconds["before_first"] - 1 <= first <= milliseconds["after_first"] + 1
    assert milliseconds["near_last"] - 1 <= last <= milliseconds["after_last"] + 1
    assert run.total().json["unfinished_bytes"] == 640
