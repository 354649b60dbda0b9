"""What a sharded search tier needs of a fan-out: a cheap merge, and cover for a slow replica."""

import asyncio
import random
import statistics
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from multiprocessing import get_context
from typing import Any, NamedTuple

from harness import HOST, Failure, Figure, Ratio, Result, Setting, free_ports
from proxies import SEARCH, Duty, proxy
from throughput import Workload, encoded, race, speeds

Hit = tuple[int, int]  # a score, which a float holds exactly, and an id


def hits_message(hits: list[Hit]) -> bytes:
    lines = (f'hits {{id: {id} score: {score} title: "document {id}"}}' for score, id in hits)
    return encoded("Hits", "\n".join(lines))


def search_workload(name: str, hits_per_shard: int, top_k: int | None) -> Workload:
    """Eight shards, each with its own hits, best first. Without `top_k`, they are concatenated."""
    rng, count = random.Random(1), 8 * hits_per_shard
    hits = list(zip(rng.sample(range(1, 1 << 24), count), rng.sample(range(10**9), count)))
    replies = tuple(hits_message(sorted(hits[i::8], reverse=True)) for i in range(8))
    merge = f"{{top_k: {top_k}, field: hits, by: score}}" if top_k else "concat"
    merged = hits_message(sorted(hits, reverse=True)[:top_k]) if top_k else b"".join(replies)
    duty = Duty(fans_out=True, merge=merge)
    return Workload(name, 4, 8, 1_000, endpoints=8, duty=duty, replies=replies, merged=merged)


def top_k(setting: Setting) -> Iterator[Result]:
    loads = [
        search_workload("top-k-concat", 100, None),
        search_workload("top-k", 100, 10),
        search_workload("top-k-10x", 1000, 100),
    ]
    ours = setting.of_kind("fangate")
    scores = race(setting, [(load, who) for load in loads for who in ours])
    yield from speeds(scores)
    concat, small, large = (scores[load, ours[0]] for load in loads)
    yield Figure("top-k-memory", ours[0].name, small.rss_growth_mib, "MiB")
    yield Figure("top-k-10x-memory", ours[0].name, large.rss_growth_mib, "MiB")

    speed = statistics.median(a / b for a, b in zip(small.rounds, concat.rounds))
    yield Ratio("top-k", speed, 1 / 2, "top-k-concat")
    speed = statistics.median(a / b for a, b in zip(large.rounds, small.rounds))
    yield Ratio("top-k-10x", 10 * speed, 1 / 1.2, "ten times top-k")
    memory = 10 * small.rss_growth_mib / large.rss_growth_mib
    yield Ratio("top-k-10x-memory", memory, 1 / 1.2, "ten times top-k-memory")


class Tier(NamedTuple):
    name: str
    hedge: str
    stall_share: float  # of the first replica's calls


SHARDS, REPLICAS, MEDIAN_S, SIGMA, STALL_S = 4, 2, 0.004, 0.5, 0.100
TIERS = [Tier("hedge-healthy", "10ms", 0), Tier("hedge-off", "", 0.05), Tier("hedge", "10ms", 0.05)]


async def start_replica(port: int, reply: bytes, stall_share: float) -> Any:
    import grpc

    async def search(request: bytes, context: Any) -> bytes:
        stall = STALL_S if random.random() < stall_share else 0
        await asyncio.sleep(MEDIAN_S * random.lognormvariate(0, SIGMA) + stall)
        return reply

    methods = {"Search": grpc.unary_unary_rpc_method_handler(search)}
    server = grpc.aio.server(
        handlers=[grpc.method_handlers_generic_handler("bench.v1.Bench", methods)]
    )
    server.add_insecure_port(f"{HOST}:{port}")
    await server.start()
    return server


async def time_calls(channel: Any, expected: bytes, seconds: float) -> list[float]:
    """Make one call at a time, and return the latencies in milliseconds."""
    method, latencies, end = channel.unary_unary(SEARCH), [], time.monotonic() + seconds
    while (start := time.monotonic()) < end:
        if await method(b"", timeout=10) != expected:
            raise Failure("a reply does not have exactly one hit from each shard")
        latencies.append(1e3 * (time.monotonic() - start))
    return latencies


async def race_tiers(setting: Setting, replies: list[bytes]) -> list[float]:
    """Have the tiers take turns, and return the 99th percentile of each."""
    import grpc

    # grpcio complains of each reply that crosses its call's cancel.
    asyncio.get_running_loop().set_exception_handler(lambda loop, context: None)
    who, expected = setting.of_kind("fangate")[0], b"".join(replies)
    ports = free_ports(len(TIERS) * (SHARDS * REPLICAS + 1))
    servers, channels = [], {}
    latencies: dict[Tier, list[float]] = {tier: [] for tier in TIERS}
    with ExitStack() as gateways:
        for n, tier in enumerate(TIERS):
            front, *backends = ports[n :: len(TIERS)]
            for i, port in enumerate(backends):
                stall_share = tier.stall_share if i == 0 else 0
                servers.append(await start_replica(port, replies[i // REPLICAS], stall_share))
            duty = Duty(fans_out=True, merge="concat", replicas=REPLICAS, hedge=tier.hedge)
            gateways.enter_context(proxy(who, duty, front, backends, setting.cores))
            options = [("grpc.enable_http_proxy", 0)]
            channels[tier] = grpc.aio.insecure_channel(f"{HOST}:{front}", options)
            await time_calls(channels[tier], expected, 0.2)
        for _ in range(setting.rounds):
            for tier in random.sample(TIERS, len(TIERS)):
                latencies[tier] += await time_calls(channels[tier], expected, 2 * setting.seconds)
        for channel in channels.values():
            await channel.close()
    for server in servers:
        await server.stop(None)
    return [sorted(times)[len(times) * 99 // 100] for times in latencies.values()]


def run_tiers(setting: Setting) -> list[float]:
    return asyncio.run(race_tiers(setting, [hits_message([(1, id)]) for id in range(SHARDS)]))


def hedge(setting: Setting) -> Iterator[Result]:
    who = setting.of_kind("fangate")[0]
    print("hedge: starting", who.name, file=sys.stderr)
    with ProcessPoolExecutor(1, get_context("fork")) as pool:  # grpc does not survive later forks
        healthy, _, hedged = p99s = pool.submit(run_tiers, setting).result()
    for tier, p99 in zip(TIERS, p99s):
        yield Figure(tier.name, who.name, p99, "ms")
    yield Ratio("hedge", healthy / hedged, 1 / 2, "hedge-healthy")
