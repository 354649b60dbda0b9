#!/usr/bin/python3
"""Three gRPC shards for the shipped gateway.conf, on 127.0.0.1:9001-9003 or the ports given.

Needs Debian's python3-grpcio and python3-protobuf. Stop it with Ctrl-C.
"""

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

WORDS = ["fan gate queue slot", "gateway merge shard stream", "date deadline quorum route"]


def compile_protos() -> Any:
    folders = [f"-I{Path(__file__).parent}", f"-I{Path(__file__).parent.parent}/proto"]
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


def start_shard(port: int, words: list[str]) -> Any:
    def query(request: bytes, context: Any) -> Any:
        text = TYPES["example.Question"].FromString(request).text
        hits = [dict(word=w, score=round(SequenceMatcher(a=text, b=w).ratio(), 2)) for w in words]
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
    port = server.add_insecure_port(f"127.0.0.1:{port}")
    server.start()
    print(f"shard on 127.0.0.1:{port}", flush=True)
    return server


if __name__ == "__main__":
    ports = list(map(int, sys.argv[1:])) or [9001, 9002, 9003]
    shards = [start_shard(port, words.split()) for port, words in zip(ports, WORDS)]
    with suppress(KeyboardInterrupt):
        signal.pause()
    for shard in shards:
        shard.stop(None)
