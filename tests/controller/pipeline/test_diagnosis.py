import pytest
from hypothesis import given
from hypothesis import strategies as st

from sandgate import BadInput, diagnose
from sandgate.pipeline.diagnosis import MAX_BUCKETS
from sandgate_sandbox import traces
from sandgate_sandbox.work import Instance, Result

RESULTS = [
    Result("a", "ok", True, metrics={"steps": 2}),
    Result("b", "ok", False, extra={"bucket": "timeout_far"}, interventions=3),
    Result("c", "ok", False, extra={"bucket": "timeout_far"}, metrics={"steps": 4}),
    Result("d", "error", False, "Traceback:\n  raise\nZeroDivisionError: division by zero"),
    Result("e", "cpu_limit", False),
    Result(
        "f", "ok", False, "expected 1, got \x1b[2J", trace=traces.pack([{"call": "f", "us": 9}])
    ),
]


def of(results):
    return diagnose([Instance(result.key, "task", "train") for result in results], results)


def test_each_failure_is_in_one_bucket_with_its_id():
    found = of(RESULTS)
    assert [(bucket.name, bucket.instance_ids) for bucket in found.buckets] == [
        ("timeout_far", ["b", "c"]),
        ("cpu_limit", ["e"]),
        ("error_ZeroDivisionError", ["d"]),
        ("wrong_answer", ["f"]),
    ]
    assert (found.successes, found.interventions, found.metrics) == (1, 3, {"steps": 3})


@given(st.permutations(RESULTS))
def test_order_of_results_does_not_change_the_diagnosis(shuffled):
    assert of(shuffled) == of(RESULTS)


def test_examples_hold_no_timing_and_no_control_character():
    [example] = of(RESULTS).buckets[-1].examples
    assert (example.last_calls, example.detail) == (
        ['{"call": "f"}'],
        "expected 1, got <U+001B>[2J",
    )


@pytest.mark.parametrize("split", ["validation", "heldout"])
def test_other_splits_are_refused(split):
    with pytest.raises(BadInput, match="train only"):
        diagnose([Instance("a", split=split)], RESULTS[:1])


def test_a_bucket_for_each_instance_is_bounded_and_drops_no_id():
    found = of([Result(f"k{n}", "ok", False, extra={"bucket": f"b{n}"}) for n in range(300)])
    assert len(found.buckets) == MAX_BUCKETS + 1
    assert sum(len(bucket.instance_ids) for bucket in found.buckets) == 300
