"""ONNX models: against the same runtime behind a Python server, in its own process, and unbatched.

The whole gateway has one core, and each rival has the same core. model_rival.py needs the Python
that .ci/run installs, or the one that FANGATE_MODEL_PYTHON names.
"""

import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

from engine import Runner, field, gateway, load, take_turns
from harness import Figure, Ratio, Result, Setting, free_ports, run, serve, usage

HERE = Path(__file__).resolve().parent
PYTHON = os.environ.get("FANGATE_MODEL_PYTHON", f"{HERE}/../../build-tools/python/bin/python")
RIVAL = [PYTHON, "-I", str(HERE / "model_rival.py")]
INFER, CLIENTS = "/inference.GRPCInferenceService/ModelInfer", 64


def calls(port: int, pid: int, model: str, conns: int, streams: int, least: int) -> Runner:
    request = field(1, model.encode()) + Path(f"{model}.request").read_bytes()
    return Runner(load(port, INFER, request, conns, streams), lambda: usage(pid)[0], least)


def in_process(stack: ExitStack, setting: Setting, model: str) -> Runner:
    command = ["taskset", "-c", str(setting.cores[-1]), *RIVAL, "repeat", model]
    process = stack.enter_context(
        subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True))

    def work(count: int) -> None:
        assert process.stdin and process.stdout
        print(count, file=process.stdin, flush=True)
        assert int(process.stdout.readline()) == count

    return Runner(work, lambda: usage(process.pid)[0], 16)


def models(setting: Setting) -> Iterator[Result]:
    if not Path(PYTHON).exists():
        print("models: skipped; run .ci/run once, or set FANGATE_MODEL_PYTHON", file=sys.stderr)
        return
    run(*RIVAL, "save")
    who, ports = setting.of_kind("fangate")[0], free_ports(5)
    with ExitStack() as stack:

        def ours(port: int, batch: str = "{}") -> tuple[int, int]:
            section = f"engine: {{models: {{path: models, batch: {batch}}}}}"
            return port, stack.enter_context(gateway(who, setting.cores, port, section))

        python = serve([*RIVAL, "serve", "small", str(ports[0])], setting.cores[-1:], ports[0])
        speeds = take_turns(setting, {
            "python": calls(ports[0], stack.enter_context(python), "small", 16, 16, 512),
            "small": calls(*ours(ports[1]), "small", 16, 16, 4096),
            "runtime": in_process(stack, setting, "images"),
            "images": calls(*ours(ports[2]), "images", 4, 1, 16),
            "unbatched": calls(*ours(ports[3]), "wide", CLIENTS, 1, 4 * CLIENTS),
            "batched": calls(*ours(ports[4], "{wide: 32}"), "wide", CLIENTS, 1, 4 * CLIENTS),
        })
    rivals = [
        ("model-small", "small", "python", "the runtime behind grpcio", 10.0),
        ("model-images", "images", "runtime", "the runtime in its own process", 0.9),
        ("model-batch", "batched", "unbatched", "unbatched", 3.0),
    ]
    for workload, mine, theirs, rival, floor in rivals:
        is_cpu = workload == "model-small"
        rates = [speeds[one].per_cpu_s if is_cpu else speeds[one].per_s for one in (mine, theirs)]
        unit = "calls per CPU-second" if is_cpu else "calls per second"
        for name, rate in zip((who.name, rival), rates):
            yield Figure(workload, name, rate, unit)
        yield Ratio(workload, rates[0] / rates[1], floor, rival)
