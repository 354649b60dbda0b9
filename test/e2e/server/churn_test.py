"""Everything goes wrong at once, by seeded choices. No call hangs, lies or runs twice."""

import random
from concurrent.futures import ThreadPoolExecutor

import pytest
from h2.errors import ErrorCodes

from http2_peer import GRPC_HEAD, OK, message

pytest_plugins = ["rig"]

CLIENTS, ROUNDS, CALLS_AT_ONCE = 4, 12, 10
SIZES = [0, 10, 2000, 70_000, 300_000]


def misbehave(stream, chance, started):
    roll = chance.random()
    if roll < 0.1:
        return stream.reset(ErrorCodes.REFUSED_STREAM)
    started.append(stream.await_head()[":path"])
    if roll < 0.13:
        stream.peer.goaway(2**31 - 1)
    if roll < 0.2:
        stream.await_end().headers(GRPC_HEAD).data(stream.body).headers(OK, end=True)
    elif roll < 0.22:
        stream.peer.close()
    elif roll < 0.3:
        stream.headers(GRPC_HEAD).data(bytes(chance.choice(SIZES))).reset(ErrorCodes.INTERNAL_ERROR)
    elif roll < 0.4:
        stream.headers([*GRPC_HEAD, ("grpc-status", "5")], end=True)
    else:
        stream.headers(GRPC_HEAD).await_end().data(stream.body).headers(OK, end=True)


def call_wildly(client, chance, name):
    """Returns how many calls succeeded."""
    successes = 0
    for turn in range(ROUNDS):
        calls = []
        for number in range(CALLS_AT_ONCE):
            timeout = [("grpc-timeout", f"{chance.randrange(3000)}u")] * (chance.random() < 0.15)
            body = message(chance.randbytes(chance.choice(SIZES)))
            call = client.open(f"/{name}/{turn}/{number}", *timeout)
            if chance.random() < 0.1:
                call.data(body, end=chance.random() < 0.5).reset()
            else:
                calls.append((call.data(body, end=True), body))
        for call, body in calls:
            if call.status()[0] == 0:
                assert call.body == body
                successes += 1
    return successes


@pytest.mark.parametrize("seed, budget", [(1, "1GiB"), (2, "1MiB")])
def test_every_call_ends_truthfully_amid_resets_goaways_cancels_and_deadlines(rig, seed, budget):
    chance, started = random.Random(seed), []
    servers = [
        rig.server(lambda stream: misbehave(stream, chance, started), MAX_CONCURRENT_STREAMS=limit)
        for limit in (3, 100)
    ]
    gateway = rig.proxy(*servers, extra=f"workers: 2\nlimits: {{buffered_bytes: {budget}}}")
    clients = [rig.client(gateway) for _ in range(CLIENTS)]
    chances = [random.Random(chance.random()) for _ in clients]
    with ThreadPoolExecutor(CLIENTS) as pool:
        assert sum(pool.map(call_wildly, clients, chances, range(CLIENTS))) > 0
    assert len(started) == len(set(started))
