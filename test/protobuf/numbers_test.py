"""Floating point is read exactly and written in the fewest digits, as Python and NumPy do it."""

import json
import math
import random
import struct
from decimal import Decimal, localcontext

import numpy
import pytest

COUNT = 5000


def printed(types, transcoder, field, values):
    message = types.new("kinds.Lists")
    getattr(message, field).extend(values)
    text = transcoder.to_json("kinds.Lists", message.SerializeToString())
    (numbers,) = json.loads(text, parse_float=Decimal, parse_int=Decimal).values()
    return numbers


def parsed(types, transcoder, field, texts):
    message = types.new("kinds.Lists")
    text = '{"%s": [%s]}' % (field, ",".join(texts))
    message.ParseFromString(transcoder.from_json("kinds.Lists", text))
    return list(getattr(message, field))


def samples(kind):
    """Every power of two and its neighbours, any bits at all, and everyday magnitudes."""
    rng, info = random.Random(1), numpy.finfo(kind)
    powers = [kind(2.0**power) for power in range(info.minexp - info.nmant, info.maxexp)]
    values = powers + [numpy.nextafter(p, kind(to)) for p in powers for to in (0, math.inf)]
    values += list(numpy.frombuffer(rng.randbytes(COUNT * info.bits // 8), kind))
    values += [kind(rng.random() * 10.0 ** rng.randint(-20, 20)) for _ in range(COUNT)]
    values += [kind(rng.randint(1, 9999) / 10 ** rng.randint(0, 8)) for _ in range(COUNT)]
    return [value for value in values + [info.max] if numpy.isfinite(value)]


@pytest.mark.parametrize(
    "field, kind", [("many_double", numpy.float64), ("many_float", numpy.float32)]
)
def test_reals_print_as_the_shortest_text_and_read_back(types, transcoder, field, kind):
    values = samples(kind)
    reals = [float(value) for value in values]
    shortest = [numpy.format_float_scientific(value, trim="-") for value in values]
    assert printed(types, transcoder, field, reals) == [Decimal(text) for text in shortest]
    assert parsed(types, transcoder, field, shortest) == reals


def test_decimals_of_any_length_round_as_python_does(types, transcoder):
    rng = random.Random(2)
    texts = [
        f"{rng.randrange(10 ** rng.randint(1, 22))}e{rng.randint(-45, 25)}" for _ in range(COUNT)
    ]
    assert parsed(types, transcoder, "many_double", texts) == [float(text) for text in texts]


@pytest.mark.parametrize("field, real, bits", [("many_double", "d", "Q"), ("many_float", "f", "I")])
def test_a_far_digit_decides_a_halfway_case(types, transcoder, field, real, bits):
    rng, texts, expected = random.Random(3), [], []
    with localcontext() as context:
        context.prec = 2000
        for _ in range(200):
            near = rng.random() * 10.0 ** rng.randint(-44, 20)
            (pattern,) = struct.unpack(bits, struct.pack(real, near))
            low, high = struct.unpack(2 * real, struct.pack(2 * bits, pattern, pattern + 1))
            half, nudge = (Decimal(low) + Decimal(high)) / 2, Decimal("1e-1000")
            texts += [f"{number:f}" for number in (half - nudge, half, half + nudge)]
            expected += [low, high if pattern % 2 else low, high]
    assert parsed(types, transcoder, field, texts) == expected
