"""Model servers: what reading a field costs, and how a light tenant fares beside a heavy one."""

import asyncio
import random
import struct
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

from harness import HOST, Contender, Failure, Figure, Ratio, Result, Setting, free_ports
from proxies import Duty, proxy
from queueing import start_worker
from throughput import Workload, versus_itself

SERVICE_S, QUEUE_LIMIT, HEAVY_CALLERS = 0.020, 16, 24
REFUSED = float("inf")


async def light_waits(port: int, count: int) -> list[float]:
    """The light tenant's waits, in service times, while the heavy one keeps the queue full."""
    import grpc

    async def call(tenant: str) -> bool:
        try:
            await method(struct.pack("d", SERVICE_S), timeout=60, metadata=[("x-tenant", tenant)])
        except grpc.RpcError as error:
            if error.code() != grpc.StatusCode.RESOURCE_EXHAUSTED:
                raise Failure(f"a call failed: {error}") from None
            return False
        return True

    async def flood() -> int:
        refusals = 0
        while len(waits) < count:
            if not await call("heavy"):
                refusals += 1
                await asyncio.sleep(SERVICE_S * random.random())
        return refusals

    async def trickle() -> int:
        while len(waits) < count:
            await asyncio.sleep(SERVICE_S * (1 + random.random()))
            start = time.monotonic()
            is_served = await call("light")
            waits.append((time.monotonic() - start) / SERVICE_S - 1 if is_served else REFUSED)
        return 0

    waits: list[float] = []
    async with grpc.aio.insecure_channel(f"{HOST}:{port}", [("grpc.enable_http_proxy", 0)]) as to:
        method = to.unary_unary("/bench.v1.Bench/Call")
        if not sum(await asyncio.gather(trickle(), *(flood() for _ in range(HEAVY_CALLERS)))):
            raise Failure("the heavy tenant never filled the queue")
    return waits


def trial(who: Contender, route: str, cores: list[int], count: int) -> list[float]:
    async def run() -> list[float]:
        front, back = free_ports(2)
        worker = await start_worker(back)
        duty = Duty(has_slots=True, upstream=f", queue_limit: {QUEUE_LIMIT}", route=route)
        with proxy(who, duty, front, [back], cores):
            waits = await light_waits(front, count)
        await worker.stop(None)
        return waits

    return asyncio.run(run())


def share_by(setting: Setting) -> Iterator[Result]:
    who, count = setting.of_kind("fangate")[0], max(20, int(setting.rounds * setting.seconds * 20))
    for name, route in ("share-off", ""), ("share-by", ", share_by: x-tenant"):
        print(f"{name}: starting {who.name}", file=sys.stderr)
        with ProcessPoolExecutor(1, get_context("fork")) as pool:  # before grpc is loaded
            waits = pool.submit(trial, who, route, setting.cores, count).result()
        longest = max((wait for wait in waits if wait != REFUSED), default=0.0)
        yield Figure(f"{name}-refused", who.name, 100 * waits.count(REFUSED) / count, "% of calls")
        if longest:
            yield Figure(name, who.name, longest, "service times")
    yield Ratio("share-by", 2 / max(waits), 1.0, "two service times")


def fields(setting: Setting) -> Iterator[Result]:
    plain = Workload("fields-off", duty=Duty(json=True))
    routed = Workload("fields", duty=Duty(json=True, route=", fields: {state: SHIPPED}"))
    return versus_itself(setting, plain, {routed: 0.7})
