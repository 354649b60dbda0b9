"""The engine: a trivial op against our own proxying, and exact search against FAISS.

The whole gateway, reactor and worker alike, has one core, and FAISS has one thread on that same
core. They take turns. Every reply must have the right length, and one is checked in full.
"""

import json
import os
import statistics
import struct
import time
import urllib.request
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import throughput
from harness import HOST, Contender, Failure, Figure, Ratio, Result, Setting
from harness import find, free_ports, run, serve, usage
from proxies import proxy

ROWS, WIDTH, K, CLIENTS = 100_000, 128, 10, 64
ENGINE = "/fangate.v1.Engine"


class Runner(NamedTuple):
    work: Callable[[int], object]  # does that many
    cpu_seconds: Callable[[], float]
    least: int


class Speed(NamedTuple):
    per_s: float
    per_cpu_s: float


def take_turns(setting: Setting, runners: dict[str, Runner]) -> dict[str, Speed]:
    """The medians. A first round warms each up, and its rate sizes the next."""
    samples: dict[str, list[Speed]] = {name: [] for name in runners}
    for _ in range(setting.rounds + 2):
        for name, runner in runners.items():
            rate = samples[name][-1].per_s if samples[name] else 0
            count = runner.least * max(1, round(rate * setting.seconds / runner.least))
            cpu, start = runner.cpu_seconds(), time.monotonic()
            runner.work(count)
            wall, cpu = time.monotonic() - start, runner.cpu_seconds() - cpu
            samples[name].append(Speed(count / wall, count / cpu))
    return {
        name: Speed(*(statistics.median(speed[i] for speed in runs[2:]) for i in range(2)))
        for name, runs in samples.items()
    }


@contextmanager
def gateway(who: Contender, cores: list[int], port: int, extra: str = "") -> Iterator[int]:
    routes = "routes: [{match: /, upstream: local}]"
    Path("engine.conf").write_text(f"workers: 1\nlisteners: {HOST}:{port}\n{routes}\n{extra}")
    with serve([who.path, "-c", "engine.conf"], cores[-1:], port) as pid:
        yield pid


def ask(port: int, method: str, request: object) -> Any:
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    url = f"http://{HOST}:{port}{ENGINE}/{method}"
    with direct.open(url, json.dumps(request).encode(), timeout=60) as reply:
        return json.load(reply)


def field(number: int, value: bytes) -> bytes:
    length, rest = bytearray(), len(value)
    while rest >= 128:
        length.append(rest % 128 | 128)
        rest //= 128
    return bytes([number << 3 | 2, *length, rest]) + value


def load(port: int, path: str, request: bytes, conns: int, streams: int) -> Callable[[int], None]:
    """Returns what makes that many calls. One that fails has no reply, which shows in the sum."""
    Path(f"{port}.request").write_bytes(throughput.framed(request))
    call = ["-d", f"{port}.request", *(f"--header={header}" for header in throughput.HEADERS)]
    call.append(f"http://{HOST}:{port}{path}")
    find("(grpc-status: 0)\n", run("nghttp", "-t60", "-nv", *call))
    size = int(find(r"\(([1-9]\d*)\) data", run("h2load", "-n1", *call)))

    def drive(calls: int) -> None:
        report = run("h2load", f"-n{calls}", f"-c{conns}", f"-m{streams}", *call, timeout=300)
        find(rf"(\({calls * size}\) data)", report)

    return drive


def op(setting: Setting) -> Iterator[Result]:
    who, unary = setting.of_kind("fangate")[0], throughput.UNARY
    port, front, *backends = free_ports(2 + unary.endpoints)
    values = [1.0, 2.0, 3.0, 4.0]
    operand = field(2, field(1, field(3, struct.pack("<4f", *values))))
    with (
        throughput.backend(unary, backends, setting.cores),
        proxy(who, unary.duty, front, backends, setting.cores) as proxy_pid,
        gateway(who, setting.cores, port) as pid,
    ):
        reply = ask(port, "Run", {"op": "add", "inputs": [{"tensor": {"floats": values}}] * 2})
        if reply["output"]["floats"] != [2 * value for value in values]:
            raise Failure(f"add gave {reply}")
        request = field(1, b"add") + operand * 2
        adds = load(port, f"{ENGINE}/Run", request, unary.conns, unary.streams)
        runners = {
            "add": Runner(adds, lambda: usage(pid)[0], unary.warmup),
            "unary": Runner(
                lambda calls: throughput.drive(who, unary, front, calls),
                lambda: usage(proxy_pid)[0],
                unary.warmup,
            ),
        }
        speeds = take_turns(setting, runners)
    for name, workload in ("add", "op"), ("unary", "op-unary"):
        yield Figure(workload, who.name, speeds[name].per_cpu_s, "calls per CPU-second")
    yield Ratio("op", speeds["add"].per_cpu_s / speeds["unary"].per_cpu_s, 0.5, "own unary")


@contextmanager
def on_cores(cores: list[int]) -> Iterator[None]:
    before = os.sched_getaffinity(0)
    os.sched_setaffinity(0, cores)
    try:
        yield
    finally:
        os.sched_setaffinity(0, before)


def search(setting: Setting) -> Iterator[Result]:
    os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")  # read as they load
    import faiss
    import numpy

    random = numpy.random.default_rng(0)
    rows, queries = (random.standard_normal((n, WIDTH), numpy.float32) for n in (ROWS, CLIENTS))
    numpy.save("rows.npy", rows)
    index = faiss.IndexFlatIP(WIDTH)
    index.add(rows)

    def of_faiss(batch: int) -> Runner:
        def work(count: int) -> None:
            with on_cores(setting.cores[-1:]):
                for first in range(0, count, batch):
                    index.search(queries[first % CLIENTS :][:batch], K)

        return Runner(work, time.process_time, batch)

    (port,) = free_ports(1)
    who = setting.of_kind("fangate")[0]
    with gateway(who, setting.cores, port, "engine: {objects: {rows: rows.npy}}") as pid:
        hits = ask(port, "Search", {"object": "rows", "query": queries[0].tolist(), "k": K})["hits"]
        if [int(hit.get("id", 0)) for hit in hits] != index.search(queries[:1], K)[1][0].tolist():
            raise Failure(f"FAISS disagrees with {hits}")
        request = field(1, b"rows") + field(2, queries[0].tobytes()) + bytes([3 << 3, K])
        searches = load(port, f"{ENGINE}/Search", request, CLIENTS, 1)
        ours = Runner(searches, lambda: usage(pid)[0], 16 * CLIENTS)
        single, batched = "FAISS, one at a time", f"FAISS, batches of {CLIENTS}"
        runners = {"fangate": ours, single: of_faiss(1), batched: of_faiss(CLIENTS)}
        speeds = take_turns(setting, runners)
    for name, speed in speeds.items():
        yield Figure("search", name, speed.per_s, "queries per second")
        yield Figure("search-cpu", name, speed.per_cpu_s, "queries per CPU-second")
    for name, rival, floor in ("search", single, 3.0), ("search-batched", batched, 0.7):
        yield Ratio(name, speeds["fangate"].per_s / speeds[rival].per_s, floor, rival)
