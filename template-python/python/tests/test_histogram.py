"""Runs on the GPU if there is one, and otherwise on the simulator."""

from my_package import Histogram, Summary


def test_counts_outlast_a_call_and_children_cover_the_text() -> None:
    with Histogram() as histogram:
        histogram.record(b"aab")
        assert histogram.record(b"bc") == Summary(total=5, distinct=3)
        assert histogram.count(b"abcda", ord("a")) == 2
