"""The limits on the configuration, and on the files that it names."""

import os
import re
import subprocess

import pytest
from google.protobuf.descriptor_pb2 import FileDescriptorSet

from gateway import BINARY, IS_SANITIZED, PATIENCE, completed
from limits_support import CAP, GIB, KIB, LOCAL, MIB, assert_bound, capped
from proxy_support import answer, named
from typed_backend import SEARCH

pytest_plugins = ["rig"]

UPSTREAM = "upstreams: {u: {endpoints: [127.0.0.1:9]}}\n"


@pytest.fixture
def check(tmp_path):
    def attempt(text=None):
        if text is not None:
            (tmp_path / "g.conf").write_text(completed(text))
        cap = [] if IS_SANITIZED else ["prlimit", f"--data={CAP}"]
        command = [*cap, BINARY, "--check", "-c", tmp_path / "g.conf"]
        done = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE)
        assert done.returncode == bool(done.stderr), done.stderr
        return done.stderr

    return attempt


def write_padded(path, start, size):
    """Ends in a comment. What no reader should reach is a hole."""
    path.write_text(f"{start}#".ljust(min(size, 32 * MIB), "x"))
    os.truncate(path, size)


def test_the_configurations_size(check, tmp_path):
    def attempt(size):
        write_padded(tmp_path / "g.conf", completed(LOCAL), size)
        return check()

    assert_bound(attempt, 4 * MIB, 8 * GIB, "is over 4 MiB")


def test_a_token_files_size(check, tmp_path):
    def attempt(size):
        write_padded(tmp_path / "tokens", "secret\n", size)
        return check("routes: [{match: /, upstream: local, auth: {bearer_tokens_file: tokens}}]")

    assert_bound(attempt, 16 * MIB, 8 * GIB, "is over 16 MiB")


def test_a_descriptor_files_size(check, tmp_path):
    def attempt(size):
        """The types, then an unknown field that fills the rest."""
        length = size - len(SEARCH.protoset) - 6
        varint = [length >> shift & 127 | 128 * (shift < 28) for shift in range(0, 35, 7)]
        (tmp_path / "set").write_bytes(SEARCH.protoset + bytes([15 << 3 | 2, *varint]))
        os.truncate(tmp_path / "set", size)
        return check(LOCAL + "upstreams: {u: {endpoints: [127.0.0.1:9], descriptors: set}}")

    assert_bound(attempt, 64 * MIB, 8 * GIB, "is over 64 MiB")


def fields(count):
    numbers = range(20000, 20000 + count)
    return {"name": "M", "field": [dict(name=f"f{n}", number=n, type=8, label=1) for n in numbers]}


def nested_package(parts):
    return {"package": ".".join("p" * (parts - 1)), "message_type": [{"name": "M"}]}


@pytest.mark.parametrize(
    "file, limit, far",
    [
        (lambda size: {"message_type": [{"name": "M" * size}]}, 512, 30 * MIB),
        (nested_package, 32, 1_000_000),
        (lambda count: {"message_type": [fields(count)]}, 16384, 100_000),
    ],
    ids=["name", "parts", "fields"],
)
def test_what_descriptors_may_hold(check, tmp_path, file, limit, far):
    def attempt(size):
        more = FileDescriptorSet(file=[{"name": "more.proto", **file(size)}]).SerializeToString()
        (tmp_path / "set").write_bytes(SEARCH.protoset + more)
        return check(LOCAL + "upstreams: {u: {endpoints: [127.0.0.1:9], descriptors: set}}")

    assert_bound(attempt, limit, far, "not a usable descriptor set .*(too|over|more than)")


def repeated(pattern, count):
    return ",".join(pattern.replace("#", str(number)) for number in range(count))


def merges(depth):
    return LOCAL + "limits: " + "{<<: " * depth + "{streams: 1}" + "}" * depth


def brackets(depth):
    """A merged value that is overridden is never read, so it may have any shape."""
    nest = "[" * (depth - 3) + "]" * (depth - 3)
    return LOCAL + "limits: {streams: 1, <<: {streams: %s}}" % nest


def aliases(count):
    """The file, its listener, its route, `limits` and the list are entries too."""
    return LOCAL + "limits: {<<: [&a {}%s]}" % (",*a" * (count - 6))


def attempts(count):
    return UPSTREAM + "routes: [{match: /, upstream: u, retry: %d}]" % count


def variables(depth):
    return LOCAL + "drain_timeout: " + "${FANGATE_UNSET:-" * depth + "1s" + "}" * depth


def sums(count):
    merge = "{sum: [%s]}" % repeated("f#", count)
    return UPSTREAM + "routes: [{match: /, upstream: u, fanout: all, merge: %s}]" % merge


@pytest.mark.parametrize(
    "text, limit, far, cause",
    [
        (lambda n: f"{LOCAL}devices: {{{repeated('d#: ', n)}}}", 16384, 100_000, "16384 entries"),
        (aliases, 200_000, 400_000, "over 200000 entries"),
        (brackets, 32, 1_000_000, "nested over 32 deep"),
        (merges, 16, 500_000, "over (16|32) deep"),
        (variables, 8, 100_000, "nested over 8 deep"),
        (sums, 32, 10_000, "at most 32"),
        (attempts, 10, 10**30, "to 10"),
    ],
    ids=["entries", "aliases", "brackets", "merges", "variables", "sums", "attempts"],
)
def test_what_a_configuration_may_hold(check, text, limit, far, cause):
    assert_bound(lambda size: check(text(size)), limit, far, cause)


def test_the_text_that_aliases_stand_for(check):
    """Routes that share one long `match`, and a last one that makes up the rest."""

    def attempt(size):
        count = size // (256 * KIB) - 1
        routes = "".join(f"{{host: h{n}, match: *m, upstream: local}}, " for n in range(1, count))
        text = completed(f"routes: [{{host: h, match: &m #, upstream: local}}, {routes}"
                         "{match: %, upstream: local}]")
        words = len(re.sub(r"[][{},\s#%]|: |[&*]m", "", text))
        rest = "/".ljust(size - words - count * 256 * KIB, "r")
        return check(text.replace("#", "/".ljust(256 * KIB, "m")).replace("%", rest))

    assert_bound(attempt, 32 * MIB, 256 * MIB, "over 32 MiB of text")


@pytest.mark.parametrize(
    "text",
    [
        LOCAL + "limits: {<<: [&a {%s}%s]}" % ("handshake_timeout: 1s," * 5000, ",*a" * 50_000),
        LOCAL + "devices: {? &n %s : %s}" % ("n" * 2 * MIB, ", *n : " * 16_000),
        "routes: {upstream: local, match: '/%s'}" % ("${FANGATE_LONG}" * 100_000),
    ],
    ids=["keys", "names", "variables"],
)
def test_keys_names_and_variables_count_as_text_too(check, monkeypatch, text):
    monkeypatch.setenv("FANGATE_LONG", "v" * 100_000)
    assert "over 32 MiB of text" in check(text)


def test_a_reload_that_stands_for_too_much_is_refused(rig):
    gateway = capped(rig.proxy(rig.server(named("unharmed"))))
    route = "{match: /%s, upstream: local}" % ("m" * MIB)
    assert "over 32 MiB of text" in gateway.reload(f"routes: [&r {route}{', *r' * 16_000}]")
    assert answer(rig.client(gateway).call()) == "unharmed"


def test_the_most_upstreams_devices_and_routes_start_and_reload(rig):
    server = rig.server(named("reached"))

    def text(numbers):
        def each(pattern):
            return "".join(pattern.replace("#", str(number)) + "\n" for number in numbers)

        upstreams = each(f" u#: {{endpoints: {{address: {server.address}, device: d#}}}}")
        routes = each("- {match: /#, upstream: u#}")
        return f"devices:\n{each(' d#:')}upstreams:\n{upstreams}routes:\n{routes}"

    gateway = capped(rig.serve(text(range(16384))), 2 * CAP)
    client = rig.client(gateway)
    assert answer(client.call("/16383")) == "reached"
    assert "reloaded" in gateway.reload(text(range(24000, 24000 - 16384, -1)))
    assert answer(client.call("/16383")) == "reached" and len(server.peers) == 1
