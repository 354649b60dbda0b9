"""A route's `split`, `mirror` and `name`, wildcard hosts, and refusals."""

from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest

from admin_support import ADMIN, HOSTILE, Admin, read_lines, reload, yaml_text
from config_support import edited, in_route
from gateway import eventually
from grpc_backend import dead_address
from http2_peer import http_request, message
from proxy_support import (
    INVALID_ARGUMENT,
    RESOURCE_EXHAUSTED,
    UNAUTHENTICATED,
    UNIMPLEMENTED,
    answer,
    make_calls,
    named,
    run,
)
from rest_support import LIBRARY, ask, called
from typed_backend import fails

pytest_plugins = ["browser", "config_support", "rig"]
JSON = "content-type: application/json"
TOKEN = "k3J9x7Qm2Zp5Lw8Rt4Vb6Nc1"


def upstreams(more="", **servers):
    def endpoints(group):
        group = group if isinstance(group, list) else [group]
        return ", ".join(getattr(one, "address", one) for one in group)

    lines = [f"  {name}: {{endpoints: [{endpoints(s)}], {more}}}\n" for name, s in servers.items()]
    return f"{ADMIN}upstreams:\n{''.join(lines)}"


def abc(rig, more=""):
    return upstreams(more, **{name: rig.server(named(name)) for name in "abc"})


def answers(clients, count, *arguments):
    calls = [clients[i % len(clients)].call(*arguments) for i in range(count)]
    return Counter(map(answer, calls))


@pytest.fixture
def auth(tmp_path):
    (tmp_path / "tokens").write_text(TOKEN + "\n")
    return f"auth: {{bearer_tokens_file: {tmp_path / 'tokens'}}}"


# Splits.


def test_a_split_is_exact_over_all_reactors_and_across_reloads(rig, tmp_path):
    log = tmp_path / "calls.log"
    routes = "routes: [{match: /, name: all, split: {a: 70, b: 25, c: 5}}]"
    gateway = rig.serve(f"{abc(rig)}{routes}\nworkers: 3\naccess_log: {log}")
    clients = [rig.client(gateway) for _ in range(7)]
    counts = answers(clients, 9)
    reload(gateway)
    counts += answers(clients, 11)
    assert counts == {"a": 14, "b": 5, "c": 1}
    lines = read_lines(log, 20)
    assert Counter(line["upstream"] for line in lines) == counts
    assert {line["route"] for line in lines} == {"all"}
    assert answers(clients, 100) == {"a": 70, "b": 25, "c": 5}
    Admin(gateway).await_metric(("calls_total", "all", "OK"), 120)


def test_a_reload_moves_a_split_with_no_failed_call(rig):
    gateway = rig.serve(abc(rig) + "routes: [{match: /, split: {a: 1, b: 0}}]\nworkers: 2")
    client, seen = rig.client(gateway), []

    def load():
        while "b" not in seen[-1:] or not moved:
            seen.extend(answers([client], 4))

    moved = False
    assert answers([client], 10) == {"a": 10}
    with ThreadPoolExecutor() as pool:
        running = pool.submit(load)
        try:
            reload(gateway, ("a: 1, b: 0", "a: 1, b: 1"))
            reload(gateway, ("a: 1, b: 1", "a: 0, b: 1"))
        finally:
            moved = True
        running.result()
    assert answers([client], 10) == {"b": 10}


def test_refused_calls_take_no_turn_of_a_split(rig, auth):
    routes = f"routes: [{{match: /, split: {{a: 1, b: 1}}, {auth}}}]"
    client = rig.client(rig.serve(abc(rig) + routes))
    counts = Counter()
    for _ in range(4):
        assert client.call().status()[0] == UNAUTHENTICATED
        counts += answers([client], 1, "/t.T/Call", ("authorization", f"Bearer {TOKEN}"))
    assert counts == {"a": 2, "b": 2}


def test_each_upstream_of_a_split_fans_out_and_hashes_as_its_own(rig):
    a, b = [[rig.server(named(f"{name}{i}")) for i in range(4)] for name in "ab"]
    text = upstreams(a=a, b=b).replace("  b: {", "  b: {balance: {hash: x-user}, ")
    client = rig.client(rig.serve(f"""{text}routes:
  - {{match: /t.T/, split: {{a: 1, b: 1}}}}
  - {{match: /t.All/, split: {{a: 1, b: 1}}, fanout: all, merge: stream}}"""))
    counts = answers([client], 16, "/t.T/Call", ("x-user", "ann"))
    assert [count for name, count in counts.items() if name[0] == "b"] == [8]
    replies = sorted(answer(client.call("/t.All/Call")) for _ in range(2))
    assert [(reply.count("a"), reply.count("b")) for reply in replies] == [(4, 0), (0, 4)]


def test_a_split_and_a_mirror_serve_json_rest_fields_gathers_and_reflection(serve, typed):
    a, b, c = servers = [typed(LIBRARY, {}) for _ in range(3)]
    gateway = serve(f"""{upstreams(a=a, b=b, c=c)}routes:
  - {{match: /library., split: {{a: 1, b: 1}}, mirror: c, rest: true}}
  - {{match: /library.Books/Delete, fields: {{name: x}}, split: {{a: 1, b: 1}}, mirror: c}}
  - {{match: /fangate.v1., upstream: local}}""")
    for _ in range(2):
        assert ask(gateway, "POST /library.Books/Get", {}, JSON).status == 200
    for _ in range(2):
        assert ask(gateway, "GET /v1/shelves/1/books/2").status == 200
    for _ in range(2):
        assert ask(gateway, "POST /library.Books/Delete", {"name": "x"}, JSON).status == 200
    for method in ["Get", "Delete"]:
        calls = [{"method": f"/library.Books/{method}", "json": {"name": "x"}}] * 2
        assert ask(gateway, "POST /fangate.v1.Fanout/Gather", {"calls": calls}, JSON).status == 200
    eventually(lambda: len(called(c)) == 10)
    half = Counter(Get=3, Delete=2)
    assert [Counter(called(server)) for server in servers] == [half, half, half + half]
    calls = [{"method": "/library.Books/Get", "json": {}, "target": a.address}]
    reply = ask(gateway, "POST /fangate.v1.Fanout/Gather", {"calls": calls}, JSON)
    assert "a split chooses its upstream" in reply.text
    assert run("grpcurl", "-plaintext", gateway.address, "list").count(b"library.Books\n") == 1


# Mirrors.


def mirrored(rig, main, copy, mirror="copy", more="", extra=""):
    routes = f"routes: [{{match: /, upstream: main, mirror: {mirror}}}]\n"
    gateway = rig.serve(upstreams(more, main=main, copy=copy) + routes + extra)
    return rig.client(gateway), Admin(gateway)


def test_a_mirror_gets_its_share_and_may_answer_after_the_caller_has_left(rig):
    copy = rig.server()
    client, admin = mirrored(rig, rig.server(named("a")), copy, "{upstream: copy, percent: 12.5}")
    assert answers([client], 40, "/t.T/Call", ("x-user", "ann")) == {"a": 40}
    client.close()
    for _ in range(5):
        served = copy.next().await_end()
        assert (served.await_head()["x-user"], served.body) == ("ann", message(b"ask"))
        served.reply(b"x" * 1_000_000)
    admin.await_metric(("mirrored_calls_total", "/", "succeeded"), 5)
    assert admin.family("mirrored_calls_total") == {("/", "succeeded"): 5}
    assert admin.family("endpoint_calls_total")["copy", copy.address, "OK"] == 5
    assert admin.family("calls_total") == {("/", "OK"): 40}


def test_a_dead_or_failing_mirror_is_only_counted(rig, cleanup):
    client, admin = mirrored(rig, rig.server(named("a")), dead_address(cleanup))
    assert answers([client], 5) == {"a": 5}
    eventually(lambda: sum(admin.family("mirrored_calls_total").values()) == 5)
    assert ("/", "succeeded") not in admin.family("mirrored_calls_total")

    def respond(status):
        head = [(":status", status)]
        return rig.server(lambda stream: stream.await_end().headers(head, end=True))

    client, admin = mirrored(rig, respond("204"), respond("500"), more="protocol: http2")
    assert client.request(http_request("GET", "/"), end=True).await_head()[":status"] == "204"
    admin.await_metric(("mirrored_calls_total", "/", "failed"), 1)


def test_a_mirror_that_stops_reading_is_dropped_and_the_stream_goes_on(rig):
    main, copy = rig.server(), rig.server(credits=False)
    client, admin = mirrored(rig, main, copy, extra="limits: {buffered_bytes: 16MiB}")
    body = message(b"x" * (3 << 20))
    call = client.open().data(body, end=True)
    served = main.next().await_end()
    served.reply(b"done")
    assert (served.body == body, answer(call)) == (True, "done")
    copy.next().await_reset()
    admin.await_metric(("mirrored_calls_total", "/", "dropped"), 1)


def test_copies_give_way_when_memory_is_short(rig):
    main, copy = rig.server(credits=False), rig.server()
    text = f"""{upstreams(main=main, copy=copy, quick=rig.server(named("a")))}routes:
  - {{match: /t., upstream: quick, mirror: copy}}
  - {{match: /big., upstream: main}}
limits: {{buffered_bytes: 1MiB}}"""
    gateway = rig.serve(text)
    client = rig.client(gateway)
    assert answer(client.call()) == "a"
    served = copy.next().await_end()
    for _ in range(4):
        rig.client(gateway).open("/big.T/Call").data(message(b"x" * 220_000))
    served.await_reset()
    assert answer(client.call()) == "a"
    Admin(gateway).await_metric(("mirrored_calls_total", "/t.", "dropped"), 2)


def test_a_silent_mirror_holds_a_bounded_number_of_copies(rig):
    main = rig.serve("routes: [{match: /fangate.v1., upstream: local}]")
    gateway = rig.serve(
        upstreams(main=main, copy=rig.server(is_mute=True))
        + "routes: [{match: /, upstream: main, mirror: copy}]"
    )
    make_calls(gateway, "/t.T/Call", 1100)
    assert Admin(gateway).family("mirrored_calls_total") == {("/", "dropped"): 1100 - 1024}


def test_a_call_that_a_split_sends_to_the_mirror_is_not_copied(rig):
    gateway = rig.serve(abc(rig) + "routes: [{match: /, split: {a: 3, b: 1}, mirror: b}]")
    assert answers([rig.client(gateway)], 8) == {"a": 6, "b": 2}
    admin = Admin(gateway)
    eventually(lambda: admin.family("mirrored_calls_total") == {("/", "succeeded"): 6})
    assert sum(admin.family("endpoint_calls_total").values()) == 8 + 6


def test_a_cancel_reaches_the_mirror(rig):
    copy = rig.server()
    client, admin = mirrored(rig, rig.server(), copy)
    call, served = client.call(), copy.next().await_end()
    call.reset()
    served.await_reset()
    admin.await_metric(("mirrored_calls_total", "/", "dropped"), 1)


@pytest.mark.parametrize(
    "keys, words",
    [
        ("split: {search: 1, nope: 1}", 'there is no upstream "nope"'),
        ("split: {search: 1, local: 1}", 'cannot name "local"'),
        ("split: {search: 0}", "every weight"),
        ("split: {}", "needs 1 to 64 upstreams"),
        ("split: {search: 0.5}", "write a whole number"),
        ("split: {search: 1, web: 1}", "give them the same protocol"),
        ("split: {search: 1}, upstream: search", "remove one of them"),
        ("split: {search: 9, one: 1}, fanout: {policy: quorum, quorum: 2}", 'endpoints of "one"'),
        ("split: {search: 9, one: 1}, share_by: x-user", 'waits for upstream "one"'),
        ("upstream: search, mirror: nope", 'there is no upstream "nope"'),
        ("upstream: search, mirror: search", "would run twice"),
        ("upstream: search, mirror: web", "give them the same protocol"),
        ("upstream: search, mirror: {upstream: one, percent: 101}", "from 0 to 100"),
        ("upstream: search, name: unrouted", "choose another"),
        ('upstream: search, host: "a.*.test"', "write one name"),
        ('upstream: search, host: "*example.test"', "write one name"),
    ],
)
def test_check_reports_wrong_traffic_settings(check, keys, words):
    more = "  web: {protocol: http1, endpoints: [127.0.0.1:1]}\n  one: {endpoints: [127.0.0.1:2]}\n"
    (report,) = check(edited("routes:\n", f"{more}routes:\n  - {{match: /t., {keys}}}\n"))
    assert report.startswith("g.conf:13:") and words in report


# Hosts.


def test_the_narrowest_host_wins_wherever_it_is_in_the_file(rig):
    client = rig.client(rig.serve(f"""{abc(rig)}routes:
  - {{match: /, host: "*.example.com", upstream: a}}
  - {{match: /, host: "*.EU.example.com", upstream: b}}
  - {{match: /, host: api.eu.example.com, upstream: c}}"""))
    expected = {"x.example.com": "a", "X.Y.Example.com.:8443": "a", "eu.example.com": "a"}
    expected |= {"x.eu.example.com": "b", "x.api.eu.example.com": "b", "api.eu.example.com": "c"}
    assert {host: answer(client.call(authority=host)) for host in expected} == expected
    for host in ["example.com", "badexample.com", ".example.com", "x.example.com.test"]:
        assert client.call(authority=host).status()[0] == UNIMPLEMENTED, host


def test_a_guarded_wildcard_stays_guarded(rig, auth):
    client = rig.client(rig.serve(f"""{abc(rig)}routes:
  - {{match: /, host: "*.example.com", upstream: a}}
  - {{match: /, host: "*.corp.example.com", upstream: b, {auth}}}
  - {{match: /, host: pay.example.com, upstream: b, {auth}}}
  - {{match: /, host: open.corp.example.com, upstream: c}}
  - {{match: /, upstream: a}}"""))
    for host in ["x.corp.example.com", "X.y.CORP.example.com.:443", "PAY.example.com."]:
        assert client.call(authority=host).status()[0] == UNAUTHENTICATED, host
    for host in ["x..corp.example.com", "*.corp.example.com", "x%2Ecorp.example.com"]:
        assert client.call(authority=host).status()[0] == INVALID_ARGUMENT, host
    assert answer(client.call(authority="open.corp.example.com")) == "c"
    assert answer(client.call(authority="corp.example.com")) == "a"


def test_check_finds_a_guarded_wildcard_that_can_be_avoided(check, auth):
    def after(conditions):
        route = '  - {match: /search.Search/, upstream: search, host: "*.a.test", ' + auth + "}"
        return check(in_route(conditions) + route)

    assert "never checked" in after('host: "*.A.test"')[0]
    assert "put this route before" in after("headers: {x-open: yes}")[0]
    assert after('host: "*.test"') == after("host: a.test") == after("host: b.a.test") == []


# Names and refusals.


def test_a_backends_refusal_is_not_the_gateways_in_any_protocol(serve, typed):
    server = typed(LIBRARY, {"Get": fails(grpc.StatusCode.PERMISSION_DENIED, "no")})
    gateway = serve(upstreams(a=server) + "routes: [{match: /library., upstream: a, rest: true}]")
    line = "POST /library.Books/Get"
    ask(gateway, line, {}, JSON)
    ask(gateway, line, {}, JSON, "connect-protocol-version: 1")
    ask(gateway, line, message(b""), "content-type: application/grpc-web")
    ask(gateway, "GET /v1/books/1")
    Admin(gateway).await_metric(("calls_total", "/library.", "PERMISSION_DENIED"), 4)
    assert Admin(gateway).family("refusals_total") == {}


def test_the_page_shows_names_splits_mirrors_and_refusals(rig, auth, page):
    def deny(stream):
        fields = [("content-type", "application/grpc"), ("grpc-status", "8")]
        stream.await_end().headers([(":status", "200"), *fields], end=True)

    gateway = rig.serve(f"""{abc(rig)}\
  busy: {{endpoints: [{rig.server().address}], slots: 1, queue_limit: 0}}
  strict: {{endpoints: [{rig.server(deny).address}]}}
routes:
  - {{match: /t., name: {yaml_text(HOSTILE)}, split: {{a: 19, b: 1}}, {auth},
     mirror: {{upstream: c, percent: 10}}}}
  - {{match: /busy., name: busy, upstream: busy}}
  - {{match: /busy.All/, name: busy, upstream: busy, fanout: all, merge: one}}
  - {{match: /strict., upstream: strict}}
  - {{match: /strict.All/, upstream: strict, fanout: all, merge: one}}""")
    client, admin = rig.client(gateway), Admin(gateway)
    assert client.call().status()[0] == UNAUTHENTICATED
    running = client.call("/busy.T/Call")
    for path in ["/busy.T/Call", "/busy.All/Call", "/strict.T/Call", "/strict.All/Call"]:
        assert client.call(path).status()[0] == RESOURCE_EXHAUSTED
    assert admin.family("refusals_total") == {(HOSTILE, "auth"): 1, ("busy", "limit"): 2}

    page.browser.get(f"http://{admin.address}/")
    row = eventually(lambda: page.row("routes", f"{HOSTILE}\n/t."))
    assert row["Upstream"] == "a 95%\nb 5%\nmirror: c 10%"
    assert row["So far"] == "1 UNAUTHENTICATED\n1 refused by auth"
    assert page.row("routes", "busy\n/busy.")["So far"].endswith("\n2 refused at a limit")
    assert page.row("routes", "/strict.")["So far"] == "1 RESOURCE_EXHAUSTED"
    assert page.evaluate("document.images.length") == 0
    running.reset()
