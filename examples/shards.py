#!/usr/bin/python3
"""A search service in three shards, a, b and c, with two replicas each, for gateway.conf.

Usage: shards.py [SHARD:PORT...]

Each argument starts one replica on 127.0.0.1. With no arguments, all six replicas start.
Needs Debian's python3-grpcio and python3-protobuf. Stop it with Ctrl-C.
"""

import re
import signal
import subprocess
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from difflib import SequenceMatcher
from pathlib import Path
from typing import Any

import grpc
from google.protobuf import descriptor_pb2, message_factory  # type: ignore

# Two shards hold "gateway", as they would while it moves from one to the other.
WORDS = {
    "a": ["fan", "gate", "queue", "slot"],
    "b": ["gateway", "merge", "shard", "stream"],
    "c": ["date", "deadline", "gateway", "route"],
}
REPLICAS = ["a:9001", "b:9002", "c:9003", "a:9011", "b:9012", "c:9013"]


def compile_protos() -> Any:
    here = Path(__file__).resolve().parent
    folders = [f"-I{here}", f"-I{here.parent}/proto"]
    sources = ["search.proto", "grpc/reflection/v1/reflection.proto"]
    protoset = subprocess.check_output(["protoc", *folders, "-o/dev/stdout", *sources])
    return descriptor_pb2.FileDescriptorSet.FromString(protoset).file


FILES = compile_protos()
TYPES = message_factory.GetMessages(FILES)


def reflect(requests: Iterator[bytes], context: Any) -> Iterator[bytes]:
    """Serves reflection. A real server would use grpcio-reflection, which Debian lacks."""
    for request in map(TYPES["grpc.reflection.v1.ServerReflectionRequest"].FromString, requests):
        response = TYPES["grpc.reflection.v1.ServerReflectionResponse"]()
        if request.HasField("list_services"):
            response.list_services_response.service.add(name="example.Search")
        else:
            file = FILES[0].SerializeToString()
            response.file_descriptor_response.file_descriptor_proto.append(file)
        yield response.SerializeToString()


def start_replica(shard: str, port: str) -> Any:
    words = WORDS[shard]

    def query(request: bytes, context: Any) -> Any:
        question = TYPES["example.Question"].FromString(request)
        scores = {w: round(SequenceMatcher(a=question.text, b=w).ratio(), 2) for w in words}
        ranked = sorted(words, key=lambda word: (-scores[word], word))
        page = ranked[question.offset :][: question.limit or None]
        hits = [dict(word=word, score=scores[word]) for word in page]
        return TYPES["example.Answer"](hits=hits, searched=len(words)).SerializeToString()

    def describe(request: bytes, context: Any) -> Any:
        return TYPES["example.Shard"](words=words).SerializeToString()

    unary, stream = grpc.unary_unary_rpc_method_handler, grpc.stream_stream_rpc_method_handler
    services = {
        "example.Search": {"Query": unary(query), "Describe": unary(describe)},
        "grpc.reflection.v1.ServerReflection": {"ServerReflectionInfo": stream(reflect)},
    }
    handlers = [grpc.method_handlers_generic_handler(*service) for service in services.items()]
    server = grpc.server(ThreadPoolExecutor(8), handlers)
    bound_port = server.add_insecure_port(f"127.0.0.1:{port}")
    server.start()
    print(f"shard {shard} on 127.0.0.1:{bound_port}", flush=True)
    return server


if __name__ == "__main__":
    replicas = sys.argv[1:] or REPLICAS
    if not all(re.fullmatch(r"[abc]:\d+", replica) for replica in replicas):
        sys.exit(__doc__)
    servers = [start_replica(*replica.split(":")) for replica in replicas]
    with suppress(KeyboardInterrupt):
        signal.pause()
    for server in servers:
        server.stop(None)
