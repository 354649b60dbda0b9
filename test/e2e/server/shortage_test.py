"""Failed allocations fail a call at worst.

Each kind of call is made while allocations fail: only the Nth, all from the Nth on, and a seeded
share. A few values of N are tried; with FANGATE_THOROUGH=1, every one.
"""

import gzip
import itertools
import json
import os
import random
import re
import struct
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import grpc
import numpy
import pytest

from gateway import Gateway, completed, eventually
from http2_peer import Client, dial, grpc_request, http_request, message
from jwt_support import Key, KeyServer, bearer, jwt, key_set
from proxy_support import answer, named
from rest_support import LIBRARY
from shortage import FOR_EVER, ShortGateway, ask_http1, ask_http2
from typed_backend import SEARCH, Question, TypedBackend, fails, hits
from web_support import STREAM_JSON, UNARY, WEB_TEXT

pytest_plugins = ["pki", "rig"]

IS_THOROUGH = "FANGATE_THOROUGH" in os.environ
# RESOURCE_EXHAUSTED; or UNAVAILABLE, when a connection to a backend was lost.
TRUTHFUL_CODES = {8, 14}
# Fields that differ from one good reply to the next.
INCIDENTAL = {"content-length", "date", "x-request-id", "elapsed", "target", "pins"}
KEY = Key()

CONFIGURATION = """
listeners:
  - 127.0.0.1:0
  - {{address: 127.0.0.1:0, tls: {{{identity}, client_ca: {ca}}}}}
workers: 2
access_log: calls.log
admin: 127.0.0.1:0
tracing: {{upstream: untyped{n}, sample: 0}}
engine: {{objects: {{vectors: vectors.npy}}}}
upstreams:
  shards{n}: {{endpoints: [{shards[0].address}, {shards[1].address}],
              descriptors: types, eject: off}}
  untyped{n}: {{endpoints: {shards[0].address}, eject: off}}
  worker{n}: {{endpoints: {shards[0].address}, slots: 1, descriptors: types, eject: off}}
  secure{n}: {{endpoints: {relay.address}, tls: {{ca: {ca}}}, descriptors: types, eject: off}}
  library{n}: {{endpoints: {library.address}, descriptors: library, eject: off}}
  keyed{n}: {{endpoints: {shards[0].address}, slots: 1, descriptors: types, eject: off,
             balance: {{hash: {{field: text}}, spill: 1s}}}}
  web{n}: {{endpoints: {web}, protocol: http1, eject: off}}
routes:
  - {{match: /search., headers: {{x-way: top}}, upstream: shards{n}, fanout: all,
      merge: {{top_k: 3, field: hits, by: score, sum: total}}}}
  - {{match: /search., headers: {{x-way: concat}}, upstream: shards{n}, fanout: all, merge: concat}}
  - {{match: /search., headers: {{x-way: page}}, upstream: shards{n}, fanout: all,
      merge: {{top_k: {{from: page.size}}, offset: {{from: user_id}}, field: hits, by: score,
              unique: id, sum: total}}}}
  - {{match: /web/page, headers: {{x-way: page}}, upstream: web{n}, fanout: all,
      merge: {{top_k: {{from: limit}}, offset: {{from: skip}}, field: hits, by: id}}}}
  - {{match: /search., headers: {{x-way: stream}}, upstream: shards{n}, fanout: all, merge: stream}}
  - {{match: /search., headers: {{x-way: learn}}, upstream: untyped{n}}}
  - {{match: /search., headers: {{x-way: slot}}, upstream: worker{n}}}
  - {{match: /search., headers: {{x-way: secure}}, upstream: secure{n}}}
  - {{match: /search., headers: {{x-way: repeat}}, upstream: shards{n},
      retry: {{codes: not_found, backoff: 1ms}}, hedge: 1ms}}
  - {{match: /search., headers: {{x-way: locked}}, upstream: shards{n},
      auth: {{bearer_tokens_file: tokens, client_names: loopback}}}}
  - {{match: /search., headers: {{x-way: front}}, split: {{shards{n}: 1, worker{n}: 1}},
      mirror: untyped{n}, rate_limit: {{rate: 1000000/s, by: {{claim: sub}}}},
      auth: {{jwt: {{issuer: "https://id.test", audience: api, jwks_file: keys.json,
                   forward: {{x-user: sub}}}}}},
      request_headers: {{set: {{x-note: edited}}}}, reply_headers: {{set: {{x-by: edge}}}}}}
  - {{match: /library., upstream: library{n}, rest: true}}
  - {{match: /search., headers: {{x-way: keys}}, upstream: keyed{n}, share_by: x-note,
      first_reply_timeout: 60s}}
  - {{match: /search., headers: {{x-way: fields}}, fields: {{user_id: 1}}, upstream: shards{n},
      auth: {{bearer_tokens_file: tokens}}}}
  - {{match: /search., headers: {{x-way: fields}}, fields: {{user_id: 0}}, upstream: keyed{n}}}
  - {{match: /search., headers: {{x-way: fields}}, upstream: local}}
  - {{match: /model/, fields: {{model: m}}, upstream: web{n}}}
  - {{match: /search., upstream: shards{n}, origins: https://a.test}}
  - {{match: /web/, upstream: web{n}}}
  - {{match: /, upstream: local}}
"""


def mirror(requests, context):
    """Echoes the messages, and a field that must not have been lost on the way."""
    note = [("x-note", dict(context.invocation_metadata()).get("x-note", "lost"))]
    context.send_initial_metadata(note)
    context.set_trailing_metadata(note)
    yield from requests


class WebHandler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    wbufsize = -1

    def do_POST(self):
        body = self.rfile.read(int(self.headers["content-length"]))
        self.send_response(200)
        self.send_header("x-note", self.headers["x-note"])
        self.send_header("transfer-encoding", "chunked")
        self.end_headers()
        self.wfile.write(b"%x\r\n%s\r\n0\r\n\r\n" % (len(body), body))

    def handle(self):
        with suppress(ConnectionError):
            super().handle()

    def log_message(self, *arguments):
        pass


class World:
    """The backends, which have all the memory that they want."""

    def __init__(self, stack, ca, folder):
        methods = {
            "Query": hits(("a", 1), ("b", 3), total=2),
            "Echo": mirror,
            "Chat": mirror,
            "Index": fails(grpc.StatusCode.NOT_FOUND, "no such index", [("x-why", "gone")]),
        }
        shards = [TypedBackend(SEARCH, methods) for _ in range(2)]
        library = TypedBackend(LIBRARY)
        stack.callback(library.stop)
        for shard in shards:
            stack.callback(shard.stop)
        (folder / "relay.conf").write_text(completed(f"""
            listeners: {{address: 127.0.0.1:0, tls: {{{ca.loopback()}}}}}
            upstreams: {{main: {{endpoints: {shards[0].address}}}}}
            routes: {{match: /, upstream: main}}"""))
        relay = Gateway(["-c", folder / "relay.conf"])
        stack.callback(relay.stop)
        web = stack.enter_context(ThreadingHTTPServer(("127.0.0.1", 0), WebHandler))
        threading.Thread(target=web.serve_forever, args=[0.05]).start()
        stack.callback(web.shutdown)
        self.tls = ca.context(ca.loopback())
        self._names = dict(identity=ca.loopback(), ca=ca.cert, shards=shards, relay=relay,
                           web="%s:%d" % web.server_address, library=library)
        self._generations = itertools.count()

    def configuration(self):
        """With new names for the upstreams, so that no connection or schema is carried over."""
        return CONFIGURATION.format(n=next(self._generations), **self._names)


@pytest.fixture(scope="module")
def world(ca, tmp_path_factory):
    with ExitStack() as stack:
        yield World(stack, ca, tmp_path_factory.mktemp("world"))


def prepare(folder):
    (folder / "tokens").write_text("secret\n")
    (folder / "keys.json").write_text(key_set(KEY))
    (folder / "types").write_bytes(SEARCH.protoset)
    (folder / "library").write_bytes(LIBRARY.protoset)
    numpy.save(folder / "vectors.npy", numpy.arange(600, dtype="f8").reshape(200, 3))


@pytest.fixture
def gateway(world, cleanup, tmp_path):
    prepare(tmp_path)
    gateway = ShortGateway(tmp_path, world.configuration(), listeners=2)
    gateway.tls = world.tls
    cleanup.callback(gateway.stop)
    return gateway


def by_grpc(path, body, way="plain", *fields, tls=False):
    head = grpc_request(path, ("x-way", way), ("x-note", "kept"), *fields)
    return lambda gateway: ask_http2(gateway.addresses[tls], head, body, tls and gateway.tls)


def by_http1(path, body, way="plain", method="POST", tls=False):
    fields = {"x-way": way, "x-note": "kept", "authorization": "Bearer secret"}
    body = body if isinstance(body, bytes) else json.dumps(body).encode()
    return lambda gateway: ask_http1(
        gateway.addresses[tls], method, path, fields, body, tls and gateway.tls
    )


def by_front_door(gateway):
    """Each token is new, so none is in the cache."""
    sampled = "traceparent", f"00-{'a' * 32}-{'b' * 16}-01"
    return by_grpc(ECHO, SMALL, "front", bearer(KEY.token()), sampled)(gateway)


def by_web(path, form, payload, *fields):
    fields = *form.headers.items(), ("origin", "https://a.test"), ("x-note", "kept"), *fields
    head, body = http_request("POST", path, *fields), form.body(payload)
    return lambda gateway: ask_http2(gateway.address, head, body)


QUERY, ECHO, CHAT, INDEX = (f"/search.Search/{name}" for name in ["Query", "Echo", "Chat", "Index"])
GATHER = "/fangate.v1.Fanout/Gather"
REFLECTION = "/grpc.reflection.v1.ServerReflection/ServerReflectionInfo"
REQUEST = {"text": "words " * 400, "userId": "7", "since": "2024-05-17T09:30:00Z"}
SMALL = message(SEARCH["search.Request"](text="hello").SerializeToString())
LARGE = message(SEARCH["search.Request"](text="x" * 40000).SerializeToString())
ZIPPED = struct.pack(">BI", 1, len(packed := gzip.compress(SMALL[5:]))) + packed
MANY_HITS = {"limit": 2, "hits": [{"id": f"\u00e9{n}", "text": "x" * 5000} for n in range(20)]}
BATCH = {
    "calls": [{"json": REQUEST}, {"method": QUERY, "target": "*"}, {"payload": "CgFh"}],
    "defaults": {"method": ECHO, "metadata": {"x-way": "slot"}, "timeout": "60s"},
}
QUESTIONS = [Question(list_services=""), Question(file_containing_symbol="search.Search")]
ENGINE = "/fangate.v1.Engine/"
# A multiple of 16, or OpenBLAS's AVX-512 kernels would allocate for the remainder.
MATRIX = {"tensor": {"shape": [48, 48], "floats": [i % 7 for i in range(48 * 48)]}}
PRODUCT = {"op": "matmul", "inputs": [MATRIX, MATRIX], "device": "cpu"}
STEPS = [
    {"run": {**PRODUCT, "storeAs": "product"}},
    {"run": {"op": "sha256", "inputs": [{"object": "product"}], "device": "cpu"}},
    {"wait": {}},
]

CALLS = {
    "grpc": by_grpc(CHAT, SMALL + LARGE + SMALL, "plain", ("grpc-timeout", "60S")),
    "grpc failure": by_grpc(INDEX, SMALL),
    "tls upstream": by_grpc(ECHO, SMALL, "secure"),
    "tls and auth": by_http1(ECHO, REQUEST, "locked", tls=True),
    "tls and http2": by_grpc(ECHO, LARGE, tls=True),
    "front door": by_front_door,
    "json": by_http1(ECHO, REQUEST),
    "large json": by_http1(CHAT, json.dumps({"text": "x" * 300_000}).encode() * 2 + b"{}"),
    "json by reflection": by_http1(ECHO, REQUEST, "learn"),
    "json stream": by_http1(CHAT, b'{"text": "a"} {"text": "b"}'),
    "json failure": by_http1(INDEX, {}),
    "rest": by_http1("/v1/books/E?" + "years=1&" * 300, {"pageCount": 3}, method="PATCH"),
    "rest body": by_http1("/v1/covers/7:pipe", b"x" * 3000),
    "grpc-web": by_web(ECHO, WEB_TEXT, SMALL[5:]),
    "connect": by_web(ECHO, UNARY, packed, ("content-encoding", "gzip")),
    "connect stream": by_web(CHAT, STREAM_JSON, json.dumps(REQUEST).encode()),
    "top_k": by_http1(QUERY, {}, "top"),
    "concat": by_grpc(ECHO, ZIPPED, "concat", ("grpc-encoding", "gzip")),
    "paging": by_grpc(QUERY, ZIPPED, "page", ("grpc-encoding", "gzip")),
    "http paging": by_http1("/web/page?skip=1", MANY_HITS, "page"),
    "stream merge": by_grpc(QUERY, SMALL, "stream"),
    "gather": by_http1(GATHER, BATCH),
    "gather stream": by_http1(GATHER + "Stream", {"calls": [{"method": QUERY}]}),
    "reflection": by_grpc(REFLECTION, b"".join(message(q.SerializeToString()) for q in QUESTIONS)),
    "health": by_http1("/grpc.health.v1.Health/Check", {}),
    "slot": by_grpc(ECHO, SMALL, "slot"),
    "keys": by_http1(ECHO, REQUEST, "keys"),
    "fields": by_grpc(CHAT, ZIPPED + LARGE, "fields", ("grpc-encoding", "gzip")),
    "large fields": by_http1("/model/chat", {"prompt": "a\n" * 40_000, "model": "m"}),
    "gather by fields": by_http1(GATHER, {"calls": [{"method": ECHO}]}, "fields"),
    "retry": by_grpc(INDEX, SMALL, "repeat"),
    "hedge": by_grpc(ECHO, LARGE, "repeat"),
    "http1 upstream": by_http1("/web/page", b"page " * 4000),
    "op": by_http1(ENGINE + "Run", PRODUCT),
    "search": by_http1(ENGINE + "Search", {"object": "vectors", "query": [1, 0, -2], "k": 3}),
    "executor": by_http1(ENGINE + "Enqueue", "".join(map(json.dumps, STEPS)).encode()),
    "put": by_http1("/fangate.v1.Objects/Put", {"name": "kept", "tensor": MATRIX["tensor"]}),
    "get": by_http1("/fangate.v1.Objects/Get", {"name": "vectors"}),
}


def essence(reply):
    """What every good reply to one call has in common."""

    def keep(pairs):
        return {name: value for name, value in pairs if name not in INCIDENTAL}

    body = reply.body
    if reply.head.get("content-type") in ("application/json", "application/x-ndjson"):
        body = [json.loads(line, object_pairs_hook=keep) for line in body.splitlines()]
    return keep(reply.head.items()), body, reply.trailers


def is_good(reply, good):
    return reply is not None and essence(reply) == essence(good)


def assert_truthful(reply, good, shortage):
    assert not re.search("does not speak|broke the", str(reply)), (shortage, reply)
    if reply is None or reply.code in TRUTHFUL_CODES:
        return
    assert reply.code == good.code, (shortage, reply)
    if good.code == 0:  # A failure may lose its message.
        assert essence(reply) == essence(good), shortage


def shortages(name, allocations):
    chosen = range(1, allocations + 1)
    if not IS_THOROUGH:
        chosen = random.Random(name).sample(chosen, 4)
    for number in chosen:
        yield dict(first=number, last=number)
        yield dict(first=number)
        yield dict(first=number, one_in=5, seed=number)


@pytest.mark.parametrize("name", CALLS)
def test_a_call_is_answered_truly_or_fails_truly(world, gateway, name):
    call = CALLS[name]
    good = call(gateway)
    assert good.code == (5 if name in ("grpc failure", "json failure", "retry") else 0), good
    gateway.reload(world.configuration())
    with gateway.shortage(first=FOR_EVER):
        assert is_good(call(gateway), good)

    spoiled = 0
    for shortage in shortages(name, gateway.controls.allocations):
        gateway.reload(world.configuration())
        with gateway.shortage(**shortage):
            reply = call(gateway)
        assert_truthful(reply, good, shortage)
        spoiled += not is_good(reply, good)
        eventually(lambda: is_good(call(gateway), good))
    assert spoiled and gateway.controls.failures


@pytest.mark.parametrize("name", ["health", "gather", "http1 upstream", "grpc failure"])
def test_a_header_that_is_lost_is_neither_overlooked_nor_blamed_on_a_peer(gateway, name):
    call = CALLS[name]
    good = call(gateway)
    for number in range(1, 45):
        eventually(lambda: is_good(call(gateway), good))
        with gateway.shortage(first=number, last=number):
            reply = call(gateway)
        assert_truthful(reply, good, number)


def test_a_bystander_is_not_told_that_its_backend_broke_the_protocol(world, cleanup, tmp_path):
    """A new header has to enter the HPACK table of the connection that the two calls share."""
    prepare(tmp_path)
    one_reactor = world.configuration().replace("workers: 2", "workers: 1")
    gateway = ShortGateway(tmp_path, one_reactor, listeners=2)
    cleanup.callback(gateway.stop)
    causes = set()
    for number in range(1, 70):
        eventually(lambda: CALLS["json by reflection"](gateway).code == 0)
        with closing(Client(dial(gateway.address))) as client:
            bystander = client.open(CHAT, ("x-way", "learn"))
            bystander.data(SMALL)
            bystander.await_body(len(SMALL))
            with gateway.shortage(first=number, last=number):
                by_grpc(ECHO, SMALL, "learn", ("x-new", str(number)))(gateway)
            bystander.data(end=True)
            causes.add(bystander.status()[1].rpartition("was lost: ")[2])
    assert causes == {"", "Cannot allocate memory"}


def test_a_message_of_100_bytes_is_whole_or_absent(gateway):
    """That is the size of the first buffer of glibc's asprintf."""
    call = by_grpc("/" + "x" * 60 + "/..", SMALL)
    whole = call(gateway).head["grpc-message"]
    padding = "x" * (60 + 100 - len(whole))
    call = by_grpc(f"/{padding}/..", SMALL)
    whole = call(gateway).head["grpc-message"]
    assert len(whole) == 100
    for number in range(1, 80):
        with gateway.shortage(first=number, last=number):
            reply = call(gateway)
        if reply and reply.code == 3:
            assert reply.head.get("grpc-message", whole) == whole


def test_a_shortage_in_a_fetch_of_keys_withdraws_none(rig, cleanup, tmp_path):
    keys = [KEY, Key(kid="other")]
    server = cleanup.enter_context(KeyServer(*keys))
    text = f"""
        upstreams: {{main: {{endpoints: [{rig.server(named("")).address}]}}}}
        routes: [{{match: /, upstream: main, {jwt(source=f'jwks_url: "{server.url}"')}}}]"""
    gateway = ShortGateway(tmp_path, text, listeners=1)
    cleanup.callback(gateway.stop)
    client = rig.client(gateway)

    def codes():
        return [client.call("/t.T/M", bearer(key.token())).status()[0] for key in keys]

    eventually(lambda: codes() == [0, 0])
    for number in range(1, 100):
        server.may_answer.clear()
        fetches, failures = len(server.paths), gateway.controls.failures
        gateway.reload()
        eventually(lambda: len(server.paths) > fetches)
        with gateway.shortage(first=number, last=number):
            server.may_answer.set()
            eventually(lambda: gateway.controls.failures > failures)
        assert codes() == [0, 0], number
    gateway.await_log("does not fit in memory", 3)  # For the tree, the set and a key.
    assert "not a JSON" not in gateway.log


def test_a_shortage_in_the_first_handshakes_leaves_the_certificates_valid(gateway):
    call = CALLS["tls and auth"]
    assert CALLS["health"](gateway).code == 0
    for number in itertools.count(1, 10 if IS_THOROUGH else 60):
        failures = gateway.controls.failures
        with gateway.shortage(first=number):
            call(gateway)
        if gateway.controls.failures == failures:
            break
    eventually(lambda: (reply := call(gateway)) and reply.code == 0)


def test_openssl_never_meets_a_failed_allocation(world, gateway):
    call = CALLS["tls upstream"]
    for number in range(1000, 3000, 400):  # These fall within the handshake.
        gateway.reload(world.configuration())
        with gateway.shortage(first=number, last=number):
            call(gateway)
        eventually(lambda: call(gateway).code == 0)
    assert set(gateway.await_log("is down: (.*)")) == {"the gateway is out of memory"}


@pytest.mark.parametrize("seed", range(50 if IS_THOROUGH else 2))
def test_calls_of_all_kinds_at_once(gateway, seed):
    # A full CPU would otherwise start a search for accelerators, and load libraries, at any moment.
    assert by_http1(ENGINE + "ListDevices", {})(gateway).code == 0
    good = {name: call(gateway) for name, call in CALLS.items()}
    names = random.Random(seed).choices(list(CALLS), k=150)
    with ThreadPoolExecutor(6) as pool, gateway.shortage(1, one_in=(50, 500)[seed % 2], seed=seed):
        for name, reply in zip(names, pool.map(lambda name: CALLS[name](gateway), names)):
            assert_truthful(reply, good[name], name)
    assert gateway.controls.failures
    for name, call in CALLS.items():
        eventually(lambda: is_good(call(gateway), good[name]))


def test_a_reload_that_runs_out_of_memory_is_never_called_a_success(rig, cleanup, tmp_path):
    servers = {name: rig.server(named(name)) for name in ("old", "new")}

    def configuration(name):
        return f"""
            workers: 2
            upstreams: {{main: {{endpoints: [{servers[name].address}]}}}}
            routes: [{{match: /{name}/, upstream: main}}]"""

    gateway = ShortGateway(tmp_path, configuration("old"), listeners=1)
    cleanup.callback(gateway.stop)
    clients = [rig.client(gateway) for _ in range(2)]  # One for each reactor.

    def reload_with(**shortage):
        assert "reloaded" in gateway.reload(configuration("old"))
        with gateway.shortage(**shortage):
            return gateway.reload(configuration("new"))

    reload_with(first=FOR_EVER)
    total, outcomes = gateway.controls.allocations, Counter()
    for number in range(total - 24, total + 1):  # Those after the file has been read.
        log = reload_with(first=number, last=number)
        outcome = re.search("reloaded|keeping the configuration|keep their old endpoints", log)[0]
        outcomes[outcome] += 1
        name = {"reloaded": "new", "keeping the configuration": "old"}.get(outcome)
        assert not name or {answer(client.call(f"/{name}/")) for client in clients} == {name}, log
    assert outcomes["keeping the configuration"] and outcomes["keep their old endpoints"]
