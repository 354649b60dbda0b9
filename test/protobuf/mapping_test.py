"""Compares both directions of the JSON mapping with Python's protobuf."""

import json

import pytest
from generated_messages import Generator
from google.protobuf import json_format
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

seeded = settings(
    max_examples=60, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck)
)
PLAIN_TYPES = ["kinds.Scalars", "kinds.Lists", "kinds.Maps", "kinds.Tree", "legacy.Record"]
ALL_TYPES = PLAIN_TYPES + ["kinds.Known", "google.protobuf.Any", "google.protobuf.Value"]


def python_json(types, message, **options):
    return json_format.MessageToDict(message, descriptor_pool=types.pool, **options)


def parse_wire(types, name, wire):
    message = types.new(name)
    message.ParseFromString(wire)
    return message


def without_duplicates(pairs):
    assert len(dict(pairs)) == len(pairs)
    return dict(pairs)


def assert_same(ours, theirs):
    """Python's floats are not always the shortest, so two may be equal only as floats."""
    if isinstance(theirs, dict):
        assert ours.keys() == theirs.keys()
        for key in theirs:
            assert_same(ours[key], theirs[key])
    elif isinstance(theirs, list):
        assert len(ours) == len(theirs)
        for pair in zip(ours, theirs):
            assert_same(*pair)
    elif isinstance(theirs, float):
        assert ours == pytest.approx(theirs, rel=2**-23, abs=2**-149)
    else:
        assert (type(ours), ours) == (type(theirs), theirs)


def assert_prints_as(types, text, message):
    expected = python_json(types, message)
    assert_same(json.loads(text, object_pairs_hook=without_duplicates), expected)
    copy = types.new(message.DESCRIPTOR.full_name)
    json_format.Parse(text, copy, descriptor_pool=types.pool)
    assert python_json(types, copy) == expected


@pytest.mark.parametrize("name", ALL_TYPES)
@seeded
@given(data=st.data())
def test_to_json_agrees_with_python(types, transcoder, name, data):
    message = Generator(types, data).message(name)
    text = transcoder.to_json(name, message.SerializeToString())
    assert "\n" not in text
    assert_prints_as(types, text, message)


@pytest.mark.parametrize("name", PLAIN_TYPES)
@seeded
@given(data=st.data())
def test_concatenated_messages_print_as_their_merge(types, transcoder, name, data):
    generator = Generator(types, data)
    wire = b"".join(generator.message(name).SerializeToString() for _ in range(3))
    assert_prints_as(types, transcoder.to_json(name, wire), parse_wire(types, name, wire))


def reversed_keys(value):
    """Puts "@type" last, among other things."""
    if isinstance(value, dict):
        return {key: reversed_keys(value[key]) for key in reversed(value)}
    return [reversed_keys(item) for item in value] if isinstance(value, list) else value


@pytest.mark.parametrize("name", ALL_TYPES)
@seeded
@given(data=st.data(), flags=st.tuples(*[st.booleans()] * 5))
def test_from_json_agrees_with_python(types, transcoder, name, data, flags):
    original_names, enum_numbers, is_reversed, is_ascii, is_indented = flags
    message = Generator(types, data).message(name)
    value = python_json(
        types,
        message,
        preserving_proto_field_name=original_names,
        use_integers_for_enums=enum_numbers,
    )
    text = json.dumps(
        reversed_keys(value) if is_reversed else value,
        ensure_ascii=is_ascii,
        indent=2 if is_indented else None,
    )
    copy = parse_wire(types, name, transcoder.from_json(name, text))
    assert python_json(types, copy) == python_json(types, message)


@pytest.mark.parametrize("name", ["kinds.Scalars", "kinds.Lists"])
@seeded
@given(data=st.data())
def test_a_round_trip_gives_the_bytes_that_python_writes(types, transcoder, name, data):
    wire = Generator(types, data).message(name).SerializeToString()
    assert transcoder.from_json(name, transcoder.to_json(name, wire)) == wire


@pytest.mark.parametrize("direction", ["to_json", "from_json"])
@settings(seeded, max_examples=200)
@given(data=st.data(), name=st.sampled_from(ALL_TYPES), patch=st.binary(max_size=2))
def test_damaged_input_is_refused_or_gives_valid_output(
    types, transcoder, direction, data, name, patch
):
    intact = Generator(types, data).message(name).SerializeToString()
    if direction == "from_json":
        intact = transcoder.to_json(name, intact).encode()
    place = data.draw(st.integers(0, len(intact)))
    damaged = intact[:place] + patch + intact[place + 1:]
    code, result = transcoder.attempt(direction, name, damaged)
    if code != "OK":
        assert code == "INVALID_ARGUMENT" and result.decode()
    elif direction == "to_json":
        json.loads(result, object_pairs_hook=without_duplicates)
    else:
        json.loads(damaged.strip() or "{}")
        parse_wire(types, name, result)
