"""Every kind of call at once, while clients cancel and vanish, backends are killed, frozen and
restarted, and the configuration reloads. Each call must end once, with a status that is true, and
with no reply but its own. Afterwards everything must be at rest.

Then the same calls, with healthy backends and little of every resource, beside clients that take
what they can and stall. No honest call may fail.

CHAOS_SECONDS and CHAOS_SEED make it longer, or different.
"""

import hashlib
import json
import os
import random
import threading
import time
from collections import Counter, deque
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from functools import partial

import numpy

import engine_support as engine
import misbehaving
import models_support as models
from admin_support import ADMIN, Admin
from fanout_support import listed
from gateway import PATIENCE, eventually
from http1_client import Http1Client
from http2_peer import Client, dial, message
from process_backend import ProcessBackend
from proxy_support import DEADLINE_EXCEEDED, RESOURCE_EXHAUSTED, UNAVAILABLE
from typed_backend import BUILTIN, SEARCH

SECONDS = float(os.environ.get("CHAOS_SECONDS", 6))
SEED = int(os.environ.get("CHAOS_SEED", 1))
CALLERS, CALLS_AT_ONCE = 4, 8
INVALID_ARGUMENT, NOT_FOUND, ABORTED = 3, 5, 10
INFERENCE = "/inference.GRPCInferenceService/"
SIZES = [0, 0, 100, 3000, 100_000]
ROWS = numpy.eye(64)
AT_REST = f"{ADMIN}workers: 2\n{engine.ROUTES}"
TABLES = {name: numpy.arange(50_000, dtype="f4") * (i + 1) for i, name in enumerate("abcdef")}
MODELS = "engine: {models: {path: models, batch: {a: 8, b: 8, c: 8}}}" if models.HAS_RUNTIME else ""


def save_model(folder, name):
    models.save(folder, f"models/{name}.onnx", models.lookup(TABLES[name]))


def sharded_upstream(chance, backends):
    """The first two backends are replicas of one shard. The shards' names and order vary."""
    pair, lone = chance.sample("abc", 2)
    shards = zip([pair, pair, lone], backends)
    endpoints = [f"{{shard: {shard}, address: {each.address}}}" for shard, each in shards]
    balance = chance.choice(["least_request", "round_robin", "{hash: content-type}"])
    slots = chance.choice(["", ", slots: 1"])
    if slots and "hash" in balance:
        balance = "{hash: content-type, spill: 2ms}"
    return f"endpoints: {listed(*chance.sample(endpoints, 3))}, balance: {balance}{slots}"


def configuration(chance, backends):
    some = listed(*chance.sample(backends, chance.choice([2, 3, 3])))
    patience = f"connect_timeout: {chance.choice([300, 400])}ms, keepalive: {{interval: 200ms}}"
    checks = chance.choice(["health_check: 100ms", "health_check: off"])
    hold = chance.choice(["release", "hold"])
    shared = listed(*(f"{{address: {each.address}, device: gpu0}}" for each in backends))
    return f"""
        {ADMIN}        workers: 2
        {MODELS}
        access_log: {chance.choice(["one.log", "two.log", "off"])}
        devices:
          gpu0: {{slots: {chance.randint(1, 3)}, on_cancel: {hold}, hold_limit: 200ms}}
          "cpu:0": {{slots: {chance.randint(1, 2)}, memory: 1MiB}}
        upstreams:
          plain: {{endpoints: {some}, {patience}, {checks}, descriptors: search.protoset}}
          shared: {{endpoints: {shared}, {patience}}}
          own: {{endpoints: {some}, {patience}, {checks}, slots: 1, queue_limit: 6}}
          sharded: {{{sharded_upstream(chance, backends)}, {patience}, {checks}}}
        routes:
          - {{match: /plain/, upstream: plain}}
          - {{match: /search.Search/, upstream: plain}}
          - {{match: /search.Search/, fields: {{user_id: 0}}, upstream: plain}}
          - {{match: /patient/, upstream: plain, wait_for_ready: true}}
          - {{match: /retried/, upstream: own, retry: 3, hedge: 5ms}}
          - {{match: /shared/, upstream: shared, priority: {chance.choice(["high", "low"])}}}
          - {{match: /own/, upstream: own, share_by: ":path", stream_idle_timeout: 1m}}
          - {{match: /first/, upstream: own, fanout: first}}
          - {{match: /all/, upstream: plain, fanout: all, merge: concat}}
          - {{match: /partial/, upstream: shared, fanout: partial, merge: concat}}
          - {{match: /stream/, upstream: plain, fanout: all, merge: stream}}
          - {{match: /shards/, upstream: sharded, fanout: partial, merge: concat}}
          - {{match: /hedged/, upstream: sharded, fanout: all, merge: concat, retry: 3, hedge: 5ms}}
          - {{match: /inference., upstream: local}}
          - {{match: /fangate.v1., upstream: local}}"""


class Errand:
    """A call, the failures that could be true of it, and a judge of its success."""

    def __init__(self, path, payloads, judge, excuses=(UNAVAILABLE, RESOURCE_EXHAUSTED)):
        self.path, self.judge, self.excuses = path, judge, set(excuses)
        self.body = b"".join(map(message, payloads))


def succeeded(call):
    return int(dict(call.blocks[-1])["fangate-succeeded"].partition("/")[0])


def only_reply(call, kind):
    assert len(call.body) == 5 + int.from_bytes(call.body[1:5], "big")
    return kind.FromString(bytes(call.body[5:]))


def proxied(chance, token):
    route = chance.choice(["plain", "patient", "retried", "shared", "own"])
    payloads = [token + bytes(chance.choice(SIZES)) for _ in range(chance.randint(1, 3))]
    path = f"/{route}/{chance.choice(['Echo', 'Slow'])}"
    return Errand(path, payloads, lambda call: call.body == b"".join(map(message, payloads)))


def refused(chance, token):
    path = f"/{chance.choice(['plain', 'retried', 'own'])}/Fail"
    return Errand(path, [token], lambda call: False, [ABORTED, UNAVAILABLE, RESOURCE_EXHAUSTED])


def fanned_out(chance, token):
    route, payload = chance.choice(["first", "all", "partial", "stream"]), token + bytes(200)
    expected = {
        "first": lambda count: message(payload),
        "stream": lambda count: message(payload) * count,
    }.get(route, lambda count: message(payload * count))
    path = f"/{route}/{chance.choice(['Echo', 'Slow'])}"
    return Errand(path, [payload], lambda call: call.body == expected(succeeded(call)))


def sharded(chance, token):
    """Each shard that succeeded must be in the reply once."""

    def judge(call):
        replies = bytes(call.body[5:]).split()
        is_own = set(replies) <= {token + b"@pair", token + b"@lone"}
        return is_own and len(replies) == len(set(replies)) == succeeded(call)

    return Errand(f"/{chance.choice(['shards', 'hedged'])}/Sign", [token], judge)


def gathered(chance, token):
    payloads = [token + b"%d" % i for i in range(chance.randint(1, 4))]
    calls = [
        {"method": f"/{chance.choice(['plain', 'own', 'retried'])}/Echo", "payload": payload}
        for payload in payloads
    ]
    request = BUILTIN["fangate.v1.GatherRequest"](calls=calls).SerializeToString()

    def judge(call):
        results = only_reply(call, BUILTIN["fangate.v1.GatherResponse"]).results
        return [result.payload for result in results] == payloads

    return Errand("/fangate.v1.Fanout/Gather", [request], judge)


def computed(chance, token):
    data = token + bytes(chance.choice(SIZES))
    request = engine.message("RunRequest")(**engine.request("sha256", data)).SerializeToString()

    def judge(call):
        output = only_reply(call, engine.message("RunResponse")).output
        return output.data == hashlib.sha256(data).digest()

    return Errand("/fangate.v1.Engine/Run", [request], judge, [])


def stored(chance, token):
    """Together these are three times the device's memory."""
    fields = {"name": f"o{chance.randrange(16)}", "tensor": {"data": bytes(200_000)}}
    request = engine.message("PutRequest")(evictable=True, **fields).SerializeToString()

    def judge(call):
        return only_reply(call, engine.message("ObjectInfo")).name == fields["name"]

    return Errand("/fangate.v1.Objects/Put", [request], judge, [RESOURCE_EXHAUSTED])


def pinning(chance, token):
    fields = engine.delay("3ms", f"o{chance.randrange(16)}")
    request = engine.message("RunRequest")(**fields).SerializeToString()
    return Errand("/fangate.v1.Engine/Run", [request], lambda call: True, [NOT_FOUND])


def searched(chance, token):
    """Searches that queue together are batched, and must each get their own answer."""
    row = chance.randrange(len(ROWS))
    request = engine.message("SearchRequest")(object="rows", query=ROWS[row], k=1)

    def judge(call):
        return engine.hits_of(only_reply(call, engine.message("SearchResponse"))) == [(row, 1)]

    return Errand("/fangate.v1.Engine/Search", [request.SerializeToString()], judge, [])


def inferred(chance, token, bad_share=0.1):
    """The models do not all fit in the memory. A bad index must fail only its own call."""
    name, is_bad = chance.choice(list(TABLES)), chance.random() < bad_share
    rows = [chance.randrange(50_000) + is_bad * 50_000 for _ in range(chance.randint(1, 3))]
    fields = models.infer_request(name, models.integers(*rows), id=token)
    request = engine.builtin_message("inference.ModelInferRequest")(**fields).SerializeToString()

    def judge(call):
        reply = only_reply(call, engine.builtin_message("inference.ModelInferResponse"))
        values = models.outputs_of(reply)["y"].tolist()
        return (reply.id, values) == (token.decode(), TABLES[name][rows].tolist())

    return Errand(INFERENCE + "ModelInfer", [request], judge, [INVALID_ARGUMENT] * is_bad)


def managed(chance, token):
    method = chance.choice(["RepositoryModelLoad", "RepositoryModelUnload"])
    request = engine.builtin_message(f"inference.{method}Request")(model_name=chance.choice("ad"))
    return Errand(INFERENCE + method, [request.SerializeToString()], lambda call: True, [])


KINDS = [proxied, refused, fanned_out, sharded, gathered, computed, stored, pinning, searched]
KINDS += [inferred, managed] if models.HAS_RUNTIME else []


class Caller:
    def __init__(self, address, seed):
        self.address, self.chance = address, random.Random(seed)
        self.outcomes, self.opened = Counter(), 0

    def token(self):
        return self.chance.randbytes(12).hex().encode()

    def start(self, client):
        """Returns what is needed to judge the call; or None, having cancelled it."""
        chance, token = self.chance, self.token()
        kind = chance.choice([proxied, *KINDS])
        errand, timeout = kind(chance, token), []
        if chance.random() < 0.15:
            timeout = [("grpc-timeout", f"{chance.randrange(30_000)}u")]
            errand.excuses.add(DEADLINE_EXCEEDED)
        call = client.open(errand.path, *timeout)
        self.opened += 1
        if chance.random() < 0.1:
            call.data(errand.body[: chance.choice([3, None])], end=chance.random() < 0.5).reset()
            return None
        return kind, errand, token, call.data(errand.body, end=True)

    def judge(self, kind, errand, token, call):
        code, why = call.status()
        assert call.events.count("END") == 1
        assert errand.judge(call) if code == 0 else code in errand.excuses, (errand.path, code, why)
        assert code != ABORTED or why == token.decode()
        assert code != UNAVAILABLE or "upstream " in why, why
        assert code != RESOURCE_EXHAUSTED or "queue_limit" in why or "memory" in why, why
        self.outcomes[kind.__name__, code] += 1

    def post_json(self):
        padding = self.chance.choice([0, 0, 300_000])  # So much is converted on another thread.
        sent = {"text": self.token().decode() + " " * padding}
        with closing(Http1Client(dial(self.address))) as client:
            body = json.dumps(sent).encode()
            kind = "Content-Type: application/json"
            reply = client.request("POST /search.Search/Echo", kind, body=body).reply()
        self.opened += 1
        assert reply.status == 503 or (reply.status, json.loads(reply.body)) == (200, sent)
        self.outcomes["json", 0 if reply.status == 200 else UNAVAILABLE] += 1

    def run(self, enough):
        while not enough.is_set():
            with closing(Client(dial(self.address))) as client:
                for _ in range(self.chance.randrange(8)):
                    for started in [self.start(client) for _ in range(CALLS_AT_ONCE)]:
                        if started:
                            self.judge(*started)
                for _ in range(CALLS_AT_ONCE):
                    self.start(client)  # And vanish.
                client.sync()
            self.post_json()


def wreak_havoc(chance, gateway, backends, folder):
    victim = chance.choice(backends)
    roll = chance.random()
    if roll < 0.15:
        victim.kill()
        victim.start()
    elif roll < 0.3:
        victim.freeze()
        time.sleep(chance.random() * 0.6)
        victim.thaw()
    elif roll < 0.35:
        assert "the reload failed" in gateway.reload("routes: [")
    else:
        if roll < 0.5:
            save_model(folder, chance.choice(list(TABLES)))
        assert "reloaded" in gateway.reload(configuration(chance, backends))
    time.sleep(chance.random() * 0.1)


def test_every_call_ends_truthfully_and_everything_comes_to_rest(serve, cleanup, tmp_path):
    chance = random.Random(SEED)
    (tmp_path / "search.protoset").write_bytes(SEARCH.protoset)
    for name in TABLES:
        save_model(tmp_path, name)
    backends = [ProcessBackend(cleanup, name) for name in ["pair", "pair", "lone"]]
    gateway = serve(AT_REST, env=engine.ENVIRONMENT)
    admin, local = Admin(gateway), engine.Engine(gateway)
    local.put("rows", ROWS)
    descriptors = gateway.descriptors()
    gateway.reload(configuration(chance, backends))

    callers = [Caller(gateway.address, chance.random()) for _ in range(CALLERS)]
    enough, end = threading.Event(), time.monotonic() + SECONDS
    wanted = {(kind.__name__, 0) for kind in KINDS if kind != refused} | {("json", 0)}

    def outcomes():
        return sum((caller.outcomes.copy() for caller in callers), Counter())

    with ThreadPoolExecutor(CALLERS) as pool:
        runs = [pool.submit(caller.run, enough) for caller in callers]
        try:
            while time.monotonic() < end and not any(run.done() for run in runs):
                wreak_havoc(chance, gateway, backends, tmp_path)
            eventually(lambda: wanted <= set(outcomes()) or any(run.done() for run in runs))
        finally:
            enough.set()
        for run in runs:
            run.result()
    print(sorted(outcomes().items()))

    for gauge in "calls_in_flight", "device_running", "device_queued", "device_pinned_bytes":
        eventually(lambda: not admin.family(gauge))
    assert sum(admin.family("calls_total").values()) == sum(each.opened for each in callers) + 1
    for _ in range(2):  # A log that is turned off stays open until the next reload.
        gateway.reload(AT_REST)
    for name in local.objects():
        local.call("Objects/Delete", {"name": name})
    eventually(lambda: not admin.family("device_memory_used_bytes"))
    eventually(lambda: gateway.descriptors() == descriptors)
    assert admin.metrics()["buffered_bytes"] <= 1 << 20  # What threads draw ahead.


# Misbehaving clients beside honest ones.

MIB = 1 << 20
CONNECTIONS = 24
SCARCE = f"""
    {ADMIN}    workers: 2
    %(models)s
    limits: {{buffered_bytes: 32MiB, connections: {CONNECTIONS}, handshake_timeout: 1h}}
    devices:
      gpu0: {{slots: 2, queue_limit: 256}}
      "cpu:0": {{slots: 2, memory: 8MiB}}
    upstreams:
      plain: {{endpoints: %(plain)s}}
      shared: {{endpoints: %(shared)s}}
      own: {{endpoints: %(plain)s, slots: 1, queue_limit: 256}}
    routes:
      - {{match: /plain/, upstream: plain}}
      - {{match: /patient/, upstream: plain, wait_for_ready: true}}
      - {{match: /retried/, upstream: own, retry: 3, hedge: 5ms}}
      - {{match: /shared/, upstream: shared}}
      - {{match: /own/, upstream: own}}
      - {{match: /first/, upstream: own, fanout: first}}
      - {{match: /all/, upstream: plain, fanout: all, merge: concat}}
      - {{match: /partial/, upstream: shared, fanout: partial, merge: concat}}
      - {{match: /stream/, upstream: plain, fanout: all, merge: stream}}
      - {{match: /inference., upstream: local}}
      - {{match: /fangate.v1., upstream: local}}"""
PUT = "/fangate.v1.Objects/Put"
ZEROS = misbehaving.compressed(bytes(6 * MIB))
SHAPE_ALONE = engine.serialized(
    "Objects/Put", {"name": "x", "tensor": {"type": "FLOAT32", "shape": [7 * MIB // 4]}}
)
LARGE_INFERENCE = engine.builtin_message("inference.ModelInferRequest")(
    **models.infer_request("a", numpy.zeros(MIB // 4, "i8"))
).SerializeToString()

MISBEHAVIOURS = [
    lambda client: None,
    lambda client: misbehaving.never_reads(client, "/all/Echo", bytes(MIB // 2), 8),
    lambda client: misbehaving.never_reads(client, "/shared/Echo", bytes(2 * MIB), 1),
    lambda client: misbehaving.never_reads(client, INFERENCE + "ModelInfer", LARGE_INFERENCE, 8),
    lambda client: misbehaving.never_half_closes(client, "/all/Echo", bytes(MIB), 12),
    lambda client: misbehaving.never_half_closes(client, PUT, SHAPE_ALONE, 2),
    lambda client: misbehaving.sends_only_headers(client, "/own/Echo", 300),
    lambda client: misbehaving.sends_only_headers(client, "/all/Echo", 1500),
    lambda client: misbehaving.withholds_the_last_byte(client, "/shared/Echo", message(b"ask"), 20),
    lambda client: misbehaving.withholds_the_last_byte(
        client, PUT, ZEROS, 6, ("grpc-encoding", "gzip")
    ),
    lambda client: [client.call("/shared/Echo") for _ in range(400)],
    lambda client: [client.call("/plain/Fail") for _ in range(30)],
    lambda client: client.call("/plain/Echo", ("x-large", "x" * 9000)),
]


def misbehave(address, chance, enough, done):
    """Goes through every misbehaviour, each on a connection that it then leaves open."""
    clients = deque()
    try:
        while not enough.is_set():
            for index in chance.sample(range(len(MISBEHAVIOURS)), len(MISBEHAVIOURS)):
                with suppress(AssertionError, OSError):  # It may be made to give way at any point.
                    clients.append(Client(dial(address), credits=False, INITIAL_WINDOW_SIZE=0))
                    MISBEHAVIOURS[index](clients[-1])
                done[index] += 1
                if len(clients) > CONNECTIONS:
                    clients.popleft().close()
    finally:
        for client in clients:
            client.close()


def call_honestly(client, chance, enough, done):
    kinds = [proxied, fanned_out, gathered, computed, stored, searched]
    kinds += [partial(inferred, bad_share=0)] if models.HAS_RUNTIME else []
    while not enough.is_set():
        calls = []
        for kind in chance.choices(kinds, k=4):
            errand = kind(chance, chance.randbytes(12).hex().encode())
            calls.append((errand, client.open(errand.path).data(errand.body, end=True)))
        for errand, call in calls:
            assert call.status() == (0, "") and errand.judge(call), errand.path
            done[errand.path] += 1


def test_no_honest_call_fails_beside_misbehaving_clients(serve, cleanup, tmp_path):
    chance, backends = random.Random(SEED), [ProcessBackend(cleanup) for _ in range(3)]
    shared = listed(*(f"{{address: {each.address}, device: gpu0}}" for each in backends))
    for name in TABLES:
        save_model(tmp_path, name)
    text = SCARCE % {"plain": listed(*backends), "shared": shared, "models": MODELS}
    gateway = serve(text, env=engine.ENVIRONMENT)
    engine.Engine(gateway).put("rows", ROWS)
    clients = [cleanup.enter_context(closing(Client(dial(gateway.address)))) for _ in range(2)]
    watches = [one.open("/plain/Echo").data(message(b"quiet")) for one in clients]
    for watch in watches:
        watch.await_body(1)

    enough, end = threading.Event(), time.monotonic() + SECONDS
    honest, misdeeds = Counter(), Counter()
    with ThreadPoolExecutor() as pool:
        runs = [
            pool.submit(call_honestly, one, random.Random(chance.random()), enough, honest)
            for one in clients
        ]
        runs.append(pool.submit(misbehave, gateway.address, chance, enough, misdeeds))
        try:
            eventually(
                lambda: any(run.done() for run in runs)
                or (time.monotonic() > end and misdeeds.total() >= 3 * len(MISBEHAVIOURS)),
                SECONDS + 4 * PATIENCE,
            )
        finally:
            enough.set()
        for run in runs:
            run.result()
    print(honest, misdeeds)
    assert honest
    for watch in watches:
        assert watch.data(end=True).status() == (0, "")
    admin = Admin(gateway)
    for gauge in "calls_in_flight", "device_running", "device_queued", "device_pinned_bytes":
        eventually(lambda: not admin.family(gauge))
    assert admin.metrics()["buffered_bytes"] <= MIB
