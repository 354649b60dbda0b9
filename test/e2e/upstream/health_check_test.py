"""Active health checks, and the ejection of endpoints that keep failing."""

from collections import Counter

import pytest
from h2.errors import ErrorCodes

from gateway import eventually
from http2_peer import GRPC_HEAD, message
from process_backend import ProcessBackend
from proxy_support import INVALID_ARGUMENT, PERMISSION_DENIED, UNAUTHENTICATED, UNAVAILABLE
from proxy_support import UNIMPLEMENTED, answer, named

pytest_plugins = ["rig"]

CHECK = "/grpc.health.v1.Health/Check"
SERVING, NOT_SERVING = b"\x08\x01", b"\x08\x02"
PATIENT = "health_check: {interval: 20ms, timeout: 30s}, balance: round_robin"


def refuse(stream, code):
    stream.await_end().headers([*GRPC_HEAD, ("grpc-status", str(code))], end=True)


class Patient:
    """A handler whose health is a reply or a status code. Its calls fail with `code`, if set."""

    def __init__(self, name, health=SERVING, code=None):
        self.name, self.health, self.code, self.questions = name, health, code, []

    def __call__(self, stream):
        if stream.await_head()[":path"] == CHECK:
            self.questions.append(bytes(stream.await_end().body))
            health = self.health
            return refuse(stream, health) if isinstance(health, int) else stream.reply(health)
        if self.code is None:
            return named(self.name)(stream)
        trailers = [("grpc-status", str(self.code)), ("grpc-message", self.name)]
        stream.await_end().headers(GRPC_HEAD).headers(trailers, end=True)


def who_answers(client, count=6):
    """Counts the backends' names, whether their calls succeed or fail."""
    calls = (client.call() for _ in range(count))
    return Counter(call.status()[1] or answer(call) for call in calls)


def test_an_endpoint_is_skipped_for_as_long_as_it_is_not_serving(rig):
    ailing = Patient("ailing")
    server = rig.server(ailing)
    gateway = rig.proxy(server, rig.server(Patient("well")), upstream=PATIENT, extra="workers: 2")
    clients = [rig.client(gateway) for _ in range(2)]
    ailing.health = NOT_SERVING
    gateway.await_log(f"{server.address} is down: its health check says NOT_SERVING")
    for client in clients:
        client.sync()
        assert who_answers(client) == {"well": 6}
    ailing.health = SERVING
    gateway.await_log(f"{server.address} passes its health check")
    for client in clients:
        client.sync()
        assert who_answers(client) == {"well": 3, "ailing": 3}


@pytest.mark.parametrize("code", [UNIMPLEMENTED, UNAUTHENTICATED, PERMISSION_DENIED])
def test_a_server_that_has_no_health_service_or_wants_a_key_is_alive(rig, code):
    plain = Patient("plain", health=code)
    gateway = rig.proxy(rig.server(plain), upstream=PATIENT)
    eventually(lambda: len(plain.questions) > 2)
    assert answer(rig.client(gateway).call()) == "plain"
    assert "is down" not in gateway.log


def test_the_service_is_named_and_the_cause_reaches_the_caller(rig):
    patient = Patient("unknown", health=5)
    server = rig.server(patient)
    gateway = rig.proxy(server, upstream="health_check: {service: t.T, timeout: 30s}")
    gateway.await_log("is down")
    client = rig.client(gateway)
    assert client.call().status() == (
        UNAVAILABLE,
        f"upstream main: {server.address} is down: its health check failed with NOT_FOUND",
    )
    assert patient.questions[0] == message(b"\n\x03t.T")


def test_a_fan_out_counts_an_unfit_endpoint_as_failed(rig):
    unfit = rig.server(Patient("unfit", health=NOT_SERVING))
    gateway = rig.proxy(
        rig.server(Patient("fit")), unfit, upstream=PATIENT, route="fanout: partial, merge: concat"
    )
    gateway.await_log("is down")
    call = rig.client(gateway).call()
    assert answer(call) == "fit"
    assert dict(call.blocks[-1])["fangate-failed"] == f"{unfit.address} UNAVAILABLE"


def test_a_call_can_wait_for_an_endpoint_to_be_fit(rig):
    patient = Patient("warm", health=NOT_SERVING)
    gateway = rig.proxy(rig.server(patient), upstream=PATIENT, route="wait_for_ready: true")
    gateway.await_log("is down")
    client = rig.client(gateway)
    call = client.call()
    client.sync()
    patient.health = SERVING
    assert answer(call) == "warm"


def test_an_endpoint_gets_no_calls_until_its_first_check_while_others_will_do(rig):
    well, silent = Patient("well"), rig.server()
    gateway = rig.proxy(silent, rig.server(well), upstream=PATIENT)
    eventually(lambda: len(well.questions) > 1)
    client = rig.client(gateway)
    assert who_answers(client) == {"well": 6}
    assert [stream.await_head()[":path"] for stream in silent.streams] == [CHECK]


def test_a_reload_that_ends_the_checks_restores_the_endpoint(rig):
    gateway = rig.proxy(rig.server(Patient("back", health=NOT_SERVING)), upstream=PATIENT)
    gateway.await_log("is down")
    gateway.reload(gateway.path.read_text().replace(PATIENT, "health_check: off"))
    assert answer(rig.client(gateway).call()) == "back"


def test_a_reload_that_makes_new_connections_still_prefers_the_endpoints_that_passed(rig):
    patients, is_silent = [Patient("ailing", health=NOT_SERVING), Patient("well")], []

    def falling_silent(patient):
        def handler(stream):
            if not (is_silent and stream.await_head()[":path"] == CHECK):
                patient(stream)

        return rig.server(handler)

    gateway = rig.proxy(*map(falling_silent, patients), upstream=PATIENT)
    eventually(lambda: all(len(patient.questions) > 1 for patient in patients))
    is_silent.append(True)
    gateway.reload(gateway.path.read_text().replace(PATIENT, f"{PATIENT}, connect_timeout: 20s"))
    assert who_answers(rig.client(gateway)) == {"well": 6}


def test_a_call_does_not_wait_for_a_check_that_has_gone_with_its_upstream(rig):
    patient = Patient("warm", health=NOT_SERVING)
    gateway = rig.proxy(rig.server(patient), upstream=PATIENT, route="wait_for_ready: true")
    gateway.await_log("is down")
    client = rig.client(gateway)
    call = client.call()
    client.sync()
    gateway.reload(gateway.path.read_text().replace("main", "renamed"))
    patient.health = SERVING
    assert answer(call) == "warm"


def test_calls_that_a_hash_has_queued_for_a_worker_move_when_it_fails_its_check(rig):
    patients, holders = [Patient("a"), Patient("b")], []

    def holding_the_first_call(patient):
        def handler(stream):
            if stream.await_head()[":path"] == CHECK or holders:
                return patient(stream)
            holders.append(patient)

        return rig.server(handler)

    upstream = "health_check: {interval: 20ms, timeout: 30s}, slots: 1, balance: {hash: user}"
    gateway = rig.proxy(*map(holding_the_first_call, patients), upstream=upstream)
    eventually(lambda: all(len(patient.questions) > 1 for patient in patients))
    client = rig.client(gateway)
    _, queued = (client.call("/t.T/Call", ("user", "ada")) for _ in range(2))
    (stuck,) = eventually(lambda: holders)
    client.sync()
    stuck.health = NOT_SERVING
    assert answer(queued) == {"a": "b", "b": "a"}[stuck.name]


@pytest.mark.parametrize("path, fails_with", [(", path: /healthz", 404), ("", 503)])
def test_an_http_upstream_is_asked_for_a_path(rig, path, fails_with):
    status, paths = [200 if path else 404], []

    def handler(stream):
        paths.append((stream.await_head()[":method"], stream.await_head()[":path"]))
        stream.headers([(":status", str(status[0]))], end=True)

    gateway = rig.proxy(
        rig.server(handler),
        upstream=f"protocol: http2, health_check: {{interval: 20ms, timeout: 30s{path}}}",
    )
    eventually(lambda: len(paths) > 2)
    assert set(paths) == {("GET", "/healthz" if path else "/")}
    for status[0] in 401, 403:
        count = len(paths)
        eventually(lambda: len(paths) > count + 2)
    assert "is down" not in gateway.log
    status[0] = fails_with
    gateway.await_log(f"is down: its health check answered HTTP {fails_with}")


class Computing(Patient):
    """It answers no health check while it has a call, which the test finishes."""

    def __init__(self):
        super().__init__("computing")
        self.calls, self.ignored = [], []

    def __call__(self, stream):
        if stream.await_head()[":path"] != CHECK:
            self.calls.append(stream)
        elif self.calls:
            self.ignored.append(stream)
        else:
            super().__call__(stream)


@pytest.mark.parametrize("balance", ["least_request", "{hash: user}"])
def test_late_checks_do_not_fail_the_calls_queued_for_the_only_worker(rig, balance):
    worker = Computing()
    upstream = f"health_check: {{interval: 20ms, timeout: 300ms}}, slots: 1, balance: {balance}"
    gateway = rig.proxy(rig.server(worker), upstream=upstream)
    client = rig.client(gateway)
    eventually(lambda: len(worker.questions) > 2)
    calls = [client.call("/t.T/Call", ("user", "ada")) for _ in range(3)]
    eventually(lambda: worker.calls)
    eventually(lambda: len(worker.ignored) > 2)
    for index, call in enumerate(calls):
        eventually(lambda: worker.calls[index:])[0].reply(b"done")
        assert answer(call) == "done"


def test_the_only_endpoint_is_down_after_two_late_checks_if_it_has_no_work(rig):
    server = rig.server()
    gateway = rig.proxy(server, upstream="health_check: {interval: 20ms, timeout: 300ms}")
    gateway.await_log("is down: it did not answer a health check")
    assert rig.client(gateway).call().status()[0] == UNAVAILABLE


def test_a_frozen_backend_is_taken_out_and_comes_back(rig, cleanup):
    frozen = ProcessBackend(cleanup)  # It echoes "ask".
    gateway = rig.proxy(
        frozen, rig.server(Patient("well")), upstream="health_check: 400ms, balance: round_robin"
    )
    client = rig.client(gateway)
    eventually(lambda: "ask" in who_answers(client))
    frozen.freeze()
    gateway.await_log(f"{frozen.address} is down: it did not answer a health check within 0.6s")
    client.sync()
    assert "ask" not in who_answers(client)
    frozen.thaw()
    eventually(lambda: "ask" in who_answers(client))


# Ejection.


def test_an_endpoint_whose_trailers_keep_failing_is_ejected(rig):
    broken = rig.server(Patient("broken", code=UNAVAILABLE))
    gateway = rig.proxy(broken, rig.server(Patient("well")), upstream="eject: {time: 1h}")
    assert who_answers(rig.client(gateway), 30) == {"broken": 5, "well": 25}
    gateway.await_log(f"{broken.address} is ejected for 3600s: it failed 5 calls in a row")


@pytest.mark.parametrize(
    "drop",
    [
        lambda stream: stream.reset(ErrorCodes.INTERNAL_ERROR),
        lambda stream: stream.reset(ErrorCodes.REFUSED_STREAM),
        lambda stream: stream.headers([("no-status", "at all")], end=True),
        lambda stream: stream.peer.close(),
    ],
    ids=["reset", "refusal", "nonsense", "close"],
)
def test_an_endpoint_that_drops_calls_before_their_heads_is_ejected(rig, drop):
    broken = rig.server(lambda stream: drop(stream.await_end()))
    gateway = rig.proxy(broken, rig.server(Patient("well")), upstream="eject: {time: 1h}")
    client = rig.client(gateway)
    eventually(lambda: who_answers(client) and f"{broken.address} is ejected" in gateway.log)
    assert who_answers(client) == {"well": 6} and len(broken.streams) == 5


@pytest.mark.parametrize("code, setting", [(INVALID_ARGUMENT, ""), (UNAVAILABLE, "eject: off")])
def test_the_callers_own_mistakes_eject_nobody_and_nor_does_off(rig, code, setting):
    servers = rig.server(Patient("strict", code=code)), rig.server(Patient("well"))
    gateway = rig.proxy(*servers, upstream=f"balance: round_robin, {setting}")
    assert who_answers(rig.client(gateway), 20) == {"strict": 10, "well": 10}


def test_a_success_starts_the_count_again(rig):
    flaky = Patient("flaky")
    gateway = rig.proxy(rig.server(flaky), rig.server(Patient("well")), upstream="eject: 3")
    client = rig.client(gateway)
    for flaky.code in [UNAVAILABLE, None] * 3:
        assert who_answers(client, 4) == {"flaky": 2, "well": 2}


@pytest.mark.parametrize("slots", ["", "slots: 1"])
def test_ejection_never_empties_an_upstream(rig, slots):
    servers = [rig.server(Patient(name, code=UNAVAILABLE)) for name in "ab"]
    gateway = rig.proxy(*servers, upstream=f"eject: {{failures: 1, time: 1h}}, {slots}")
    assert who_answers(rig.client(gateway), 20).keys() == {"a", "b"}
    gateway.await_log("is ejected", 2)


def test_an_ejected_endpoint_returns_and_one_more_failure_doubles_its_time(rig):
    patient = Patient("broken", code=UNAVAILABLE)
    servers = rig.server(patient), rig.server(Patient("well"))
    gateway = rig.proxy(*servers, upstream="eject: {failures: 2, time: 50ms}")
    client = rig.client(gateway)
    eventually(lambda: who_answers(client) and "for 0.1s: it failed 3 calls" in gateway.log)
    patient.code = None
    eventually(lambda: who_answers(client) == {"broken": 3, "well": 3})


def test_a_fan_out_still_asks_an_ejected_endpoint(rig):
    patient = Patient("shard", code=UNAVAILABLE)
    gateway = rig.proxy(
        rig.server(patient), rig.server(Patient("")),
        upstream="eject: {failures: 1, time: 1h}", route="fanout: all, merge: concat",
    )
    client = rig.client(gateway)
    assert client.call().status()[0] == UNAVAILABLE
    gateway.await_log("is ejected")
    patient.code = None
    assert answer(client.call()) == "shard"
