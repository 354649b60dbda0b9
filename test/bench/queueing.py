"""Four workers that each do one thing at a time, behind each proxy's queue.

Calls arrive at random. Most take 20 ms and one in ten takes 200, and a worker stops when its call
is cancelled. Every proxy gets the same calls at the same moments, with workers of its own.
"""

import asyncio
import random
import struct
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from typing import Any

from harness import HOST, Contender, Failure, Figure, Ratio, Result, Setting, free_ports
from proxies import Duty, proxy

WORKERS, SHORT_S, LONG_S, LONG_SHARE = 4, 0.020, 0.200, 0.1
CAPACITY = WORKERS / (SHORT_S * (1 - LONG_SHARE) + LONG_S * LONG_SHARE)  # calls a second
DEADLINE_S = 0.5

Calls = list[tuple[float, float]]  # when each arrives, and how long it takes


def schedule(load: float, seconds: float) -> Calls:
    now, calls = 0.0, []
    while (now := now + random.expovariate(load * CAPACITY)) < seconds:
        calls.append((now, LONG_S if random.random() < LONG_SHARE else SHORT_S))
    return calls


async def start_worker(port: int) -> Any:
    import grpc

    slot = asyncio.Lock()

    async def work(request: bytes, context: Any) -> bytes:
        async with slot:
            await asyncio.sleep(struct.unpack("d", request)[0])
        return request

    methods = {"Call": grpc.unary_unary_rpc_method_handler(work)}
    server = grpc.aio.server(
        handlers=[grpc.method_handlers_generic_handler("bench.v1.Bench", methods)]
    )
    server.add_insecure_port(f"{HOST}:{port}")
    await server.start()
    return server


async def offer(port: int, calls: Calls, timeout: float) -> list[float]:
    """The latencies of the calls that were answered in time."""
    import grpc

    async def call(arrival: float, service: float) -> float | None:
        await asyncio.sleep(start + arrival - time.monotonic())
        request = struct.pack("d", service)
        try:
            if await method(request, timeout=timeout) != request:
                raise Failure("a call got another's reply")
        except grpc.RpcError as error:
            if timeout > DEADLINE_S:
                raise Failure(f"a call failed: {error}") from None
            return None
        return time.monotonic() - start - arrival

    async with grpc.aio.insecure_channel(f"{HOST}:{port}", [("grpc.enable_http_proxy", 0)]) as to:
        method, start = to.unary_unary("/bench.v1.Bench/Call"), time.monotonic() + 0.5
        latencies = await asyncio.gather(*(call(*each) for each in calls))
    return sorted(latency for latency in latencies if latency is not None)


def trial(
    who: Contender, ports: list[int], cores: list[int], steady: Calls, flood: Calls
) -> tuple[float, float]:
    """The 99th percentile in milliseconds under one load, and the share in time under the other."""

    async def both() -> tuple[float, float]:
        # grpcio complains of each reply that crosses its call's cancel.
        asyncio.get_running_loop().set_exception_handler(lambda loop, context: None)
        workers = [await start_worker(port) for port in ports[1:]]
        with proxy(who, Duty(has_slots=True), ports[0], ports[1:], cores):
            latencies = await offer(ports[0], steady, 60)
            in_time = await offer(ports[0], flood, DEADLINE_S)
        for worker in workers:
            await worker.stop(None)
        return 1e3 * latencies[len(latencies) * 99 // 100], 100 * len(in_time) / len(flood)

    return asyncio.run(both())


def queueing(setting: Setting) -> Iterator[Result]:
    rivals = [who for kind in ("fangate", "haproxy") for who in setting.of_kind(kind)[:1]]
    print("queueing: starting", *(who.name for who in rivals), file=sys.stderr)
    seconds = setting.rounds * setting.seconds
    steady, flood = schedule(0.8, 6 * seconds), schedule(1.5, 2 * seconds)
    ports = free_ports(len(rivals) * (WORKERS + 1))
    with ProcessPoolExecutor(len(rivals), get_context("fork")) as pool:  # before grpc is loaded
        trials = [
            pool.submit(trial, who, ports[i :: len(rivals)], setting.cores, steady, flood)
            for i, who in enumerate(rivals)
        ]
        p99s, shares = zip(*(each.result() for each in trials))
    for who, p99, share in zip(rivals, p99s, shares):
        yield Figure("queue-p99", who.name, p99, "ms")
        yield Figure("queue-overload", who.name, share, "% in time")
    if len(rivals) == 2:
        yield Ratio("queue-p99", p99s[1] / p99s[0], 1 / 1.05, "HAProxy")
        yield Ratio("queue-overload", shares[0] / max(shares[1], 100 / len(flood)), 1.0, "HAProxy")
