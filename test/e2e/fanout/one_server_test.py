"""A fan-out over random shards and replicas answers as one server that holds all their data.

ONE_SERVER_SEED chooses the first round, and ONE_SERVER_ROUNDS says how many rounds each test runs.
A failure names its round's seed, which repeats that round alone.
"""

import http.client
import http.server
import json
import os
import threading
from contextlib import ExitStack, closing
from random import Random
from typing import NamedTuple
from urllib.parse import parse_qs, urlencode, urlsplit

import grpc
import pytest
from google.protobuf.json_format import MessageToDict

from gateway import PATIENCE
from grpc_backend import dead_address
from index_model import MAX_END, Search, pruned, random_partition
from typed_backend import TypedBackend, Types

SEED = int(os.environ.get("ONE_SERVER_SEED", 1))
ROUNDS = int(os.environ.get("ONE_SERVER_ROUNDS", 5))
SEARCHES, REQUESTS = 12, 3  # Routes in a round, and calls to each route.
MAX_SHARDS, MAX_LIVE_REPLICAS = 6, 2
UNLIMITED = 1000

TYPES = Types("index.proto")
Request = TYPES["index.Request"]
REPLIES = {
    "Flat": TYPES["index.Result"],
    "Nested": TYPES["index.NestedReply"],
    "Batch": TYPES["index.BatchReply"],
}


class Outcome(NamedTuple):
    reply: object  # Or the name of the status, if the call failed.
    succeeded: str = None
    failed: list = []


def outcome(reply, metadata):
    failed = [value.split()[0] for name, value in metadata if name == "fangate-failed"]
    return Outcome(pruned(reply), dict(metadata)["fangate-succeeded"], sorted(failed))


class Replica:
    """A server's data, which each round replaces, and the pages that it was asked for."""

    def load(self, partition, searches, style):
        self.partition, self.searches, self.style, self.pages = partition, searches, style, []

    def answer(self, number, request):
        search = self.searches[int(number)]
        search = search._replace(size=UNLIMITED)  # Only the gateway knows the default size.
        self.pages.append((request["id"], search.page(request)))
        return search.answer([self.partition], request)


class Protobuf:
    """grpcio servers and a grpcio client."""

    is_typed = has_nested_request = True

    def start(self, cleanup, replica):
        def handler(method):
            def handle(requests, context):
                request = Request.FromString(next(requests))
                metadata = dict(context.invocation_metadata())
                fields = {name: getattr(request, name) for name in ("topics", "limit", "offset")}
                fields["page"] = {"size": request.page.size, "skip": request.page.skip}
                reply = replica.answer(metadata["x-search"], fields | {"id": metadata["x-id"]})
                yield REPLIES[method](**reply).SerializeToString()

            return handle

        server = TypedBackend(TYPES, {method: handler(method) for method in REPLIES})
        cleanup.callback(server.stop)
        return server.address

    def upstream(self, random, is_gateway):
        return random.choice([{}, {"descriptors": "index.protoset"}])

    def as_received(self, method, reply):
        return pruned(MessageToDict(REPLIES[method](**reply)))

    def call(self, gateway, method, headers, request):
        with gateway.channel() as channel:
            stub = channel.unary_unary(f"/index.Index/{method}")
            message = Request(**request).SerializeToString()
            try:
                reply, call = stub.with_call(message, PATIENCE, list(headers.items()))
            except grpc.RpcError as error:
                print(error.details())
                return Outcome(error.code().name)
        return outcome(MessageToDict(REPLIES[method].FromString(reply)), call.trailing_metadata())


class JsonHandler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        self.reply(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))

    def do_GET(self):
        query = parse_qs(urlsplit(self.path).query, strict_parsing=True)
        topics = query.pop("topics")
        self.reply({name: int(value) for name, (value,) in query.items()} | {"topics": topics})

    def reply(self, request):
        replica = self.server.replica
        reply = replica.answer(self.headers["x-search"], request | {"id": self.headers["x-id"]})
        body = json.dumps(reply, default=bytes.hex, **replica.style).encode()
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", len(body))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *arguments):
        pass


class Json:
    """Python's HTTP servers and client. Bytes are written in hex, which keeps their order."""

    is_typed = False

    def __init__(self, has_body):
        self.has_nested_request = self.has_body = has_body

    def start(self, cleanup, replica):
        server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), JsonHandler)
        server.replica = replica
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        cleanup.enter_context(server)
        cleanup.callback(server.shutdown)
        return "%s:%d" % server.server_address

    def upstream(self, random, is_gateway):
        return {"protocol": random.choice(["http1", "http2"]) if is_gateway else "http1"}

    def as_received(self, method, reply):
        return json.loads(json.dumps(reply, default=bytes.hex))

    def call(self, gateway, method, headers, request):
        path = f"/index.Index/{method}"
        with closing(http.client.HTTPConnection(gateway.address, timeout=PATIENCE)) as client:
            if self.has_body:
                headers = headers | {"content-type": "application/json"}
                client.request("POST", path, json.dumps(request), headers)
            else:
                client.request("GET", f"{path}?{urlencode(request, doseq=True)}", None, headers)
            response = client.getresponse()
            body = response.read()
        if response.status != 200:
            print(body)
            return Outcome({400: "INVALID_ARGUMENT"}.get(response.status, response.status))
        return outcome(json.loads(body), response.getheaders())


class Round:
    """Random data on random replicas, and the gateways in front of them."""

    def __init__(self, seed, codec, servers, serve, cleanup):
        self.seed, self.codec, self.serve, self.cleanup = seed, codec, serve, cleanup
        self.random = random = Random(seed)
        self.searches = [
            Search.random(random, codec.is_typed, codec.has_nested_request) for _ in range(SEARCHES)
        ]
        # The names are in no order, so that only the configuration's order can break ties.
        names = random.sample("abcdefgh", random.randint(1, MAX_SHARDS))
        self.lost = sorted(random.sample(names, random.choice([0, 0, len(names) // 2])))
        self.partitions, self.replicas, self.addresses = [], [], {}
        idle = random.sample(servers, len(servers))
        for name in names:
            live = 0 if name in self.lost else random.randint(1, MAX_LIVE_REPLICAS)
            addresses = [dead_address(cleanup) for _ in range(random.randint(not live, 2))]
            partition = random_partition(random, name)
            self.partitions += [partition] * bool(live)
            for replica, address in (idle.pop() for _ in range(live)):
                style = {"ensure_ascii": random.random() < 0.5, "indent": random.choice([None, 1])}
                replica.load(partition, self.searches, style)
                self.replicas.append(replica)
                addresses.append(address)
            self.addresses[name] = random.sample(addresses, len(addresses))

    def gateway(self, endpoints, is_outer=False):
        upstream = {"endpoints": endpoints} | self.codec.upstream(self.random, is_outer)
        routes = [
            {
                "match": f"/index.Index/{search.method}",
                "headers": {"x-search": str(number)},
                "upstream": "index",
                "fanout": "partial" if self.lost else "all",
                "merge": search.merge(),
            }
            # So short a delay races two replicas on most calls.
            | ({} if is_outer else self.random.choice([{}, {"hedge": "1ms"}]))
            for number, search in enumerate(self.searches)
        ]
        # Reflection, which an outer gateway may use, omits routes that need a header.
        routes.append({"match": "/index.", "upstream": "index"})
        lines = [f"upstreams: {json.dumps({'index': upstream})}", "routes:"]
        gateway = self.serve("\n".join(lines + [f"  - {json.dumps(route)}" for route in routes]))
        self.cleanup.callback(gateway.stop)
        return gateway

    def gateway_of(self, names):
        """Lists each shard's first replica in order, and the other replicas anywhere after them."""
        first = [{"shard": name, "address": self.addresses[name][0]} for name in names]
        rest = [{"shard": name, "address": a} for name in names for a in self.addresses[name][1:]]
        return self.gateway(first + self.random.sample(rest, len(rest)))

    def flat(self):
        return self.gateway_of(list(self.addresses))

    def tree(self):
        """Splits the shards among up to three inner gateways, each with a live shard."""
        names = list(self.addresses)
        live = [i for i, name in enumerate(names) if name not in self.lost]
        cuts = [0, *sorted(self.random.sample(live[1:], min(2, len(live) - 1))), len(names)]
        inner = [self.gateway_of(names[start:end]) for start, end in zip(cuts, cuts[1:])]
        return self.gateway([gateway.address for gateway in inner], is_outer=True)

    def check(self, gateway, number, call_id):
        search = self.searches[number]
        request = search.random_request(self.random)
        headers = {"x-search": str(number), "x-id": call_id}
        context = f"seed {self.seed}: {request} with merge: {json.dumps(search.merge())}"
        received = self.codec.call(gateway, search.method, headers, request)
        pages = {page for r in self.replicas for asker, page in r.pages if asker == call_id}

        _, end = search.page(request)
        if search.limit_from and end > MAX_END:
            assert (received, pages) == (Outcome("INVALID_ARGUMENT"), set()), context
            return
        expected = self.codec.as_received(search.method, search.answer(self.partitions, request))
        assert received.reply == expected, context
        assert received.succeeded == f"{len(self.partitions)}/{len(self.addresses)}", context
        assert received.failed == self.lost, context
        assert pages == {(0, end if search.limit_from else UNLIMITED)}, context


CODECS = {"protobuf": Protobuf(), "json-body": Json(True), "json-query": Json(False)}


@pytest.mark.parametrize("layout", [Round.flat, Round.tree], ids=["flat", "tree"])
@pytest.mark.parametrize("codec", CODECS.values(), ids=CODECS)
def test_the_reply_equals_that_of_one_server(codec, layout, serve, cleanup, tmp_path):
    (tmp_path / "index.protoset").write_bytes(TYPES.protoset)
    replicas = [Replica() for _ in range(MAX_SHARDS * MAX_LIVE_REPLICAS)]
    servers = [(replica, codec.start(cleanup, replica)) for replica in replicas]
    for seed in range(SEED, SEED + ROUNDS):
        with ExitStack() as stack:
            round = Round(seed, codec, servers, serve, stack)
            gateway = layout(round)
            for call in range(SEARCHES * REQUESTS):
                round.check(gateway, call % SEARCHES, f"{seed}/{call}")
