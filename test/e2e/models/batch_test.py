"""Batches. Each test holds the only slot while the calls queue, so the batches are certain."""

import numpy
import pytest

from engine_support import refusal
from models_support import (
    ONE_SLOT, adder, counter, floats, identity, integers, lookup, model, needs_runtime, node,
    outputs_of, value)

pytest_plugins = ["models_support"]
pytestmark = needs_runtime


def queue_up(server, *arrays):
    """Returns the calls, once they have been let go together."""
    server.ask("RepositoryModelLoad", model_name="m")
    holder, calls = server.occupy(), []
    for array in arrays:
        calls.append(server.begin("m", array))
        server.await_load(1, len(calls))
    holder.cancel()
    return calls


def answer(call):
    return outputs_of(call.result())["y"].tolist()


def counts(server):
    stats = server.statistics("m")
    return stats.inference_count, stats.execution_count


@pytest.mark.parametrize("config, batch, expected", [
    ("", None, (4, 4)),
    ("dynamic_batching {}", None, (4, 4)),
    ("", {"m": 8}, (7, 1)),
    ("max_batch_size: 8", None, (7, 1)),
    ("max_batch_size: 8", {"m": 1}, (7, 4)),
    ("max_batch_size: 4", None, (7, 2)),
    ("max_batch_size: 2", None, (7, 3)),
])
def test_calls_are_joined_only_as_the_settings_allow(models, config, batch, expected):
    server = models({"m/1/model.onnx": adder(1), "m/config.pbtxt": config}, ONE_SLOT, batch)
    arrays = [numpy.full((rows, 2), 10 * i, "f4") for i, rows in enumerate([1, 3, 2, 1])]
    calls = queue_up(server, *arrays)
    assert [answer(call) for call in calls] == [(x + 1).tolist() for x in arrays]
    assert counts(server) == expected


def test_only_calls_with_the_same_row_shape_are_joined_and_strings_are_split_exactly(models):
    server = models({"m.onnx": identity("BYTES", ["n", "k"])}, ONE_SLOT, {"m": 32})
    rows = [[[b"a", b""]], [[b"lone"]], [[b"bb", b"\0"], [b"c", b"ddd"]], [[b"other"]]]
    calls = queue_up(server, *(numpy.array(one, object) for one in rows))
    assert [answer(call) for call in calls] == rows
    assert counts(server) == (5, 2)


def test_a_bad_call_does_not_fail_the_others_in_its_batch(models):
    server = models({"m.onnx": lookup(floats(5, 6, 7))}, ONE_SLOT, {"m": 32})
    first, bad, last = queue_up(server, integers(0), integers(1, 99), integers(2, 1))
    assert (answer(first), answer(last)) == ([5], [7, 6])
    code, message = refusal(bad.result)
    assert (code, "idx=99" in message) == ("INVALID_ARGUMENT", True)


def test_calls_run_alone_if_the_outputs_have_other_rows(models):
    ends = [value("x", "INT64", ["n"])], [value("y", "INT64", ["k"])]
    server = models({"m.onnx": model([node("Unique", "x", "y")], *ends)}, ONE_SLOT, {"m": 32})
    calls = queue_up(server, integers(4, 4), integers(5, 4))
    assert [answer(call) for call in calls] == [[4], [4, 5]]


def test_a_model_with_a_fixed_first_dimension_is_served_without_batches(models):
    server = models({"m.onnx": adder(1, rows=1)}, ONE_SLOT, {"m": 32})
    calls = queue_up(server, floats([1, 2]), floats([3, 4]))
    assert [answer(call) for call in calls] == [[[2, 3]], [[4, 5]]]
    assert server.ask("ModelConfig", name="m").config.max_batch_size == 0
    server.gateway.await_log('model "m" runs without batches')


@pytest.mark.parametrize("endless_count, runs", [(1, 1), (3, 2)])
def test_cancelled_endless_calls_do_not_hold_up_their_batch(models, endless_count, runs):
    server = models({"m.onnx": counter()}, ONE_SLOT, {"m": 32})
    first, *endless, last = queue_up(server, integers(2), *[integers(1 << 62)] * endless_count,
                                     integers(3))
    server.await_load(1, 0)
    for call in endless:
        call.cancel()
    assert (answer(first), answer(last)) == ([2], [3])
    assert counts(server)[1] <= runs
