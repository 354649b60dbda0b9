"""The configuration and the command line: what is understood, and how errors are explained."""

import os
import re
import socket
import subprocess
from pathlib import Path

import pytest

from config_support import ENDPOINT, SAMPLE, UPSTREAM, edited, in_route, in_upstream
from gateway import PATIENCE, Gateway

pytest_plugins = ["config_support"]


@pytest.fixture
def echoes(cleanup, backend, tmp_path):
    """Starts a gateway from a variant of SAMPLE, and returns whether it proxies a call."""

    def run(text, encoding="utf-8", **variables):
        text = re.sub(r"127\.0\.0\.1:900\d", backend().address, text)
        (tmp_path / "g.conf").write_bytes(text.encode(encoding))
        gateway = Gateway(["-c", tmp_path / "g.conf"], env={**os.environ, **variables})
        cleanup.callback(gateway.stop)
        return gateway.channel().unary_unary("/search.Search/Q")(b"x", timeout=PATIENCE) == b"x"

    return run


# Each row has the file, then the line, the offending word and the fix.
ERRORS = [
    # Keys.
    (in_route("timout: 1s"), 13, '"timout"', 'did you mean "timeout"?'),
    (in_route("Timeout: 1s"), 13, '"Timeout"', 'did you mean "timeout"?'),
    (in_route("colour: red"), 13, '"colour" in a route', "write one of: match, host"),
    (edited("upstream: search", "upsteam: search"), 12, '"upsteam"', 'did you mean "upstream"?'),
    (edited("listeners:", "listener:"), 1, '"listener"', 'did you mean "listeners"?'),
    (edited("{slots: 1}", "{slots:1}"), 4, '"slots:1"', "put a space after the colon"),
    (in_upstream("timeout: 1s"), 7, '"timeout" in an upstream', "it belongs in a route"),
    (in_route("wait_for_all: true"), 13, '"wait_for_all"', "it belongs in fanout"),
    (in_route("slots: 1"), 13, '"slots"', "it belongs in a device or an upstream"),
    (SAMPLE + "message_size: 1MiB", 14, '"message_size"', "it belongs in limits"),
    (SAMPLE + "workers: 1\nworkers: 2", 15, '"workers" was already given on line 14', "remove"),
    (in_route("match: /"), 13, '"match" was already given on line 11', 'entry with "- "'),
    (edited("  gpu0: {slots: 1}", "  gpu0:\n  gpu0:"), 5, '"gpu0" is already', "rename or remove"),
    (edited("    upstream: search\n", ""), 11, 'lacks "upstream"', "add it, as in"),
    (SAMPLE.partition("routes")[0], 1, 'lacks "routes"', "add it, as in"),
    # Shapes.
    (in_route("timeout:"), 13, "timeout has no value", "give it one"),
    (in_route("timeout: [1s]"), 13, "timeout takes a single value", "remove the brackets"),
    (in_route("headers: [x-tier]"), 13, "headers takes names as keys", "`x-tier: interactive`"),
    (edited("{slots: 1}", "2"), 4, '"2"', "`gpu0: {slots: 1}`"),
    (edited("\n  - address: 127.0.0.1:0", " []"), 1, "listeners needs 1 to", "- address: "),
    # Values.
    (SAMPLE + "workers: 0", 14, 'workers cannot be "0"', "from 1 to 1024, or auto"),
    (edited("slots: 1", "slots: -1"), 4, '"-1"', "a whole number from 1"),
    (edited("slots: 1", "slots: 18446744073709551617"), 4, "551617", "a whole number from 1"),
    (in_route("timeout: 500"), 13, '"500"', "a number and a unit, such as 500ms"),
    (in_route("timeout: 1,5s"), 13, '"1,5s"', "a number and a unit"),
    (in_route("timeout: 1m30"), 13, '"1m30"', "a number and a unit"),
    (in_route("timeout: 0s"), 13, '"0s"', "from 1ms to 168h"),
    (SAMPLE + "limits: {message_size: 3GiB}", 14, '"3GiB"', "from 1B to 2GiB"),
    (SAMPLE + "limits: {message_size: 1.5}", 14, '"1.5"', "a number and a unit"),
    (SAMPLE + "limits: {message_size: 64 000}", 14, '"64 000"', "a number and a unit"),
    (in_route("priority: hihg"), 13, '"hihg"', 'did you mean "high"?'),
    (in_route("priority: 1"), 13, '"1"', "write one of: high, normal, low"),
    (in_route("wait_for_ready: maybe"), 13, '"maybe"', "write one of: true, false"),
    (in_route("headers: {x tier: a}"), 13, '"x tier"', "write a header's name"),
    (in_route("headers: {x-tier: “gold”}"), 13, "“gold”", "straight quotes"),
    ("workers:\u00a0auto  # Reactors.\n" + SAMPLE, 1, "workers:", "no-break space"),
    (f"```yaml\n{SAMPLE}```\n", 1, "```yaml", "Markdown fence"),
    (in_route("host: a.example\u00a0"), 13, "a.example", "no-break space"),
    (in_route('host: ""'), 13, "host is empty", "remove the key"),
    (in_route('host: "a\\0b"'), 13, "NUL", "remove that"),
    (in_route("host: !env HOST"), 13, "the tag !env", "write ${NAME}"),
    (in_route("host: |", "  a.example"), 13, "host has a line break", "on one line"),
    (in_route("host: http://a"), 13, '"http://a"', "write one name"),
    (edited("/search.Search/", "search.Search/"), 11, '"search.Search/"', "start it with /"),
    (edited("/search.Search/", "/search.*"), 11, '"/search.*"', "there are no wildcards"),
    # Addresses.
    (edited("127.0.0.1:0", "8080"), 2, '"8080"', "both a host and a port"),
    (edited("127.0.0.1:0", ":8080"), 2, '":8080"', "write 127.0.0.1:PORT"),
    (edited("127.0.0.1:0", "[::1]:8080"), 2, "[::1]:8080", "put an IPv6 address in quotes"),
    (edited(":9001", ":0"), 8, '"127.0.0.1:0"', "from 1 to 65535"),
    (edited(":9001", ":90011"), 8, ":90011", "up to 65535"),
    (edited(ENDPOINT, "- 127.0.1:1"), 8, '"127.0.1:1"', "four numbers"),
    (edited(ENDPOINT, "- grpc://a:1"), 8, '"grpc://a:1"', "leave out the scheme"),
    (edited(ENDPOINT, "- a:1, b:2"), 8, '"a:1, b:2"', "several as a list"),
    (edited(ENDPOINT, "- a:1 b:2"), 8, '"a:1 b:2"', "several as a list"),
    (edited("- address: 127", "-127"), 2, '"-127.0.0.1:0"', "put a space after the dash"),
    (edited("address: 127.0.0.1:0", "a:1\n  - a:1"), 3, '"a:1" is already', "remove one"),
    # Keys that depend on each other.
    (edited("upstream: search", "upstream: serch"), 12, '"serch"', 'did you mean "search"?'),
    (edited("device: gpu0", "device: tpu"), 9, 'device "tpu"', "define it under devices"),
    (in_route("fanout: all"), 13, '"all" needs a merge', "add `merge: concat`"),
    (in_route("merge: concat"), 13, "merge has no effect", "add `fanout: all`"),
    (in_route("fanout: first", "merge: stream"), 14, '"stream"', "`fanout: all` or `partial`"),
    (in_route("fanout: {policy: quorum, quorum: 3}"), 13, "quorum of 3", "write at most 2"),
    (in_route("fanout: {policy: first, quorum: 1}"), 13, "quorum has no", "`policy: quorum`"),
    (in_route("fanout: first") + "limits: {fanout_calls: 1}", 13, "too wide", "fanout_calls"),
    (in_upstream("on_cancel: hold"), 7, "on_cancel", 'need "slots" beside them'),
    (in_upstream("balance: hash"), 7, "hash", "`balance: {hash: x-user-id}`"),
    (in_route("fanout: first", "hedge: 50ms"), 14, "hedge needs a spare", "remove one"),
    (edited("upstream: search", "upstream: local\n    retry: 2"), 13, '"local"', "remove retry"),
    (in_route("retry: {codes: [unavailible]}"), 13, '"unavailible"', 'mean "unavailable"?'),
    (in_route("retry: {codes: []}"), 13, "codes is empty", "`codes: [unavailable]`"),
    # Variables.
    (in_route("timeout: ${NOT_SET}"), 13, '"NOT_SET" is not set', "${NOT_SET:-default}"),
    (in_route("timeout: ${NOT_SET:1s}"), 13, "${NOT_SET", "${NAME:-default}"),
    (in_route("timeout: ${NOT_SET-1s}"), 13, "${NOT_SET-1s}", "${NAME:-default}"),
    (in_route("timeout: ${NOT_SET"), 13, '"${NOT_SET" is not closed', "add a }"),
    (in_route("timeout: $LIMIT"), 13, '"$LIMIT"', "${NAME}"),
    (in_route("host: ${NOT_SET:-}"), 13, "host is empty", "remove the key"),
    (edited("slots: 1", "slots: ${N}"), 4, "${N}", "put a variable in quotes"),
    # YAML.
    (edited("    timeout", "\ttimeout"), 13, "timeout: 500ms", "use spaces"),
    (edited("    timeout", "   timeout"), 13, "timeout: 500ms", "check the indentation"),
    (edited("{slots: 1}", "{slots: 1"), 4, "{slots: 1", "brackets and quotes close"),
    (edited("upstream: search", 'upstream: "search'), 12, '"search', "brackets and quotes close"),
    (edited("upstream: search", "upstream search"), 12, "upstream search", "each colon"),
    (edited("listeners:", "workers:2\nlisteners:"), 1, "workers:2", "each colon"),
    (in_route("host: *.example.com"), 13, "*.example.com", "put the value in quotes"),
    (in_route("timeout: *slow"), 13, "*slow", "&NAME"),
    (in_route("<<: 5"), 13, '"5"', "<<: *NAME"),
    (SAMPLE + "limits: &self {<<: *self}", 14, "<<", "itself"),
    (edited("  gpu0: {slots: 1}", "  gpu0:\n  <<: {}"), 5, "<<", "into one entry"),
    (SAMPLE + "---\nworkers: 1", 15, "a second document", "remove the ---"),
    ("# Nothing yet.\n", 1, "the file is empty", "it needs listeners"),
    ("routes: " + "[" * 100_000, 1, "nested over 32 deep", "close some brackets"),
    ((SAMPLE + "# café\n\n").encode("latin-1"), 14, "UTF-8", "save the file as UTF-8"),
]


@pytest.mark.parametrize("text, line, word, fix", ERRORS, ids=[row[2] for row in ERRORS])
def test_an_error_is_reported_once_with_its_line_its_word_and_its_fix(check, text, line, word, fix):
    (report,) = check(text)
    assert report.startswith(f"g.conf:{line}: ")
    assert word in report
    assert fix in report


def test_several_errors_are_reported_at_once(check):
    text = in_route("timeout: soon", "prio: high").replace("slots: 1", "slots: none")
    reports = check(text.replace("upstream: search", "upstream: find"))
    assert sorted(int(report.split(":")[1]) for report in reports) == [4, 12, 13, 14]


def test_a_flood_of_errors_is_cut_short_and_says_so(check):
    reports = check(SAMPLE + "".join(f"key{serial}: 1\n" for serial in range(100)))
    assert reports[19].startswith('g.conf:33: unknown key "key19"')
    assert reports[20:] == ["g.conf:34: there are more mistakes; mend those above first"]


def test_a_long_value_is_cut_between_characters_and_keeps_its_fix(check):
    (report,) = check(in_route("priority: x" + "é" * 1000))
    assert report.endswith('é"; write one of: high, normal, low')


# Ways to write the same thing.

SAVED_AS = {
    "CRLF": (lambda text: text.replace("\n", "\r\n"), "utf-8"),
    "CR": (lambda text: text.replace("\n", "\r"), "utf-8"),
    "BOM": (str, "utf-8-sig"),
    "UTF-16": (lambda text: text.replace("\n", "\r\n"), "utf-16"),
    "UTF-16BE": (lambda text: "\ufeff" + text, "utf-16-be"),
    "comments": (lambda text: text.replace("\n", "  # naïve: [\n"), "utf-8"),
    "no last newline": (str.rstrip, "utf-8"),
    "end marker": (lambda text: text + "...\n", "utf-8"),
}


@pytest.mark.parametrize("form", SAVED_AS)
def test_how_a_file_was_saved_changes_neither_its_meaning_nor_its_errors(check, echoes, form):
    rewrite, encoding = SAVED_AS[form]
    assert echoes(rewrite(SAMPLE), encoding)
    assert check(rewrite(in_route("timout: 1s")).encode(encoding)) == check(in_route("timout: 1s"))
    (report,) = check(rewrite(edited("    timeout", "\ttimeout")).encode(encoding))
    assert report.startswith("g.conf:13: ") and "``" not in report and "spaces" in report


@pytest.mark.parametrize(
    "text",
    [
        in_route("fanout: PARTIAL", "merge: Concat", "priority: High", "wait_for_ready: Yes"),
        in_route("timeout: 1m30s"),
        in_route("timeout: 1m 30s"),
        in_route("timeout: 1.5 S"),
        SAMPLE + "workers: AUTO\naccess_log: Off\ndrain_timeout: 0",
        SAMPLE + "limits: {message_size: 1.5 mb, header_size: 8192, buffered_bytes: 1Gi}",
        SAMPLE + "limits:\nresolvers:\n",
        "---\n" + SAMPLE + "---\n",
        edited("\n  - address: 127.0.0.1:0", " 127.0.0.1:0"),
        in_route('headers: {x-empty: ""}'),
    ],
    ids=range(10),
)
def test_ordinary_spellings_are_accepted(check, text):
    assert check(text) == []


@pytest.mark.parametrize(
    "match, variables",
    [
        ("/${A}.${B}/", {"A": "search", "B": "Search"}),
        ("/${A:-other}.", {"A": "search"}),
        ("/${A:-search}.", {"A": ""}),
        ("/${NOT_SET:-search}.", {}),
        ("/${NOT_SET:-${A}}.", {"A": "search"}),
        ("/${A:-${NOT_SET}}.", {"A": "search"}),
    ],
)
def test_variables_expand_in_values(echoes, match, variables):
    assert echoes(edited("/search.Search/", match), **variables)


def test_a_variables_value_is_neither_yaml_nor_expanded_again(check):
    (report,) = check(in_route("priority: ${A}"), A="${B}\nworkers: 2")
    assert 'priority cannot be "${B}?workers: 2"' in report


@pytest.mark.parametrize(
    "match, protocol, warns",
    [
        ("/search.Search", "grpc", True),
        ("/Search", "grpc", True),
        ("/search.Search", "http1", False),
        ("/index.html", "grpc", False),
        ("/search.", "grpc", False),
    ],
)
def test_a_service_without_its_slash_is_a_warning(fangate, tmp_path, match, protocol, warns):
    text = in_upstream(f"protocol: {protocol}").replace("/search.Search/", match)
    (tmp_path / "g.conf").write_text(text)
    result = fangate("--check", "-c", "g.conf")
    warning = (
        f'g.conf:12: warning: match "{match}" is exact, so no gRPC call has it; '
        f'for the whole service, write "{match}/"\n'
    )
    assert (result.returncode, result.stderr) == (0, warning * warns)


@pytest.mark.parametrize("value, warns", [("true", True), ("on", True), ("off", False)])
def test_a_hedge_without_its_delay_is_a_warning(fangate, tmp_path, value, warns):
    (tmp_path / "g.conf").write_text(in_route(f"hedge: {value}"))
    result = fangate("--check", "-c", "g.conf")
    warning = (
        f'g.conf:13: warning: hedge has no default, so "{value}" leaves it off; '
        "write a duration, such as 50ms\n"
    )
    assert (result.returncode, result.stderr) == (0, warning * warns)


def test_variables_cannot_nest_without_bound(check):
    (report,) = check(in_route("host: " + "${NOT_SET:-" * 50_000 + "}" * 50_000))
    assert report.startswith("g.conf:13: ") and "nested" in report


def test_aliases_repeat_values_and_merge_keys_fill_in_what_is_not_given(echoes):
    assert echoes("""
        listeners: [127.0.0.1:0]
        upstreams: {a: {endpoints: &shards [127.0.0.1:9001]}, b: {endpoints: *shards}}
        routes:
          - &usual {match: /usual., upstream: b}
          - &wide {match: /wide., upstream: a, fanout: first}
          - {<<: [*usual, *wide], match: /search.}""")


def test_aliases_cannot_make_a_small_file_endless(check):
    endpoints = ", ".join(["a:1"] * 2000)
    copies = "".join(f"  u{serial}: *big\n" for serial in range(2000))
    text = edited(UPSTREAM, f"  big: &big {{endpoints: [{endpoints}]}}\n{copies}{UPSTREAM}")
    assert "use fewer aliases" in check(text)[0]

    merges = "".join(f"  - &r{n + 1} {{<<: [{', '.join([f'*r{n}'] * 20)}]}}\n" for n in range(8))
    assert "use fewer aliases" in check(f"{SAMPLE}  - &r0 {{match: /, upstream: a}}\n{merges}")[0]


# Files that the configuration names.


@pytest.fixture(scope="module")
def pems(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pems")
    for command in (
        "genpkey -algorithm ed25519 -out server.key",
        "genpkey -algorithm ed25519 -out other.key",
        "pkey -in server.key -aes128 -passout pass:secret -out locked.key",
        "req -x509 -key server.key -subj /CN=localhost -out server.pem",
    ):
        subprocess.run(["openssl", *command.split()], cwd=folder, check=True, timeout=PATIENCE)
    return folder


@pytest.mark.parametrize(
    "cert, key, line, report",
    [
        ("absent.pem", "server.key", 4, 'absent.pem" cannot be used: No such file'),
        ("server.pem", "absent.key", 5, 'absent.key" cannot be used: No such file'),
        ("server.key", "server.pem", 4, 'server.key" cannot be used: it holds no PEM certificate'),
        ("server.pem", "server.pem", 5, 'server.pem" cannot be used: it holds no PEM key'),
        ("server.pem", "other.key", 5, "it is not the key of this certificate"),
        ("server.pem", "locked.key", 5, "it has a passphrase; remove that with `openssl pkey`"),
    ],
)
def test_a_tls_file_that_cannot_be_used_is_named(check, pems, cert, key, line, report):
    tls = f":0\n    tls:\n      cert: {pems / cert}\n      key: {pems / key}\n"
    (found,) = check(edited(":0\n", tls))
    assert found.startswith(f"g.conf:{line}: ") and report in found


def test_paths_are_relative_to_the_file_and_not_to_the_working_directory(pems, tmp_path, cleanup):
    listener = "{address: unix:g.sock, tls: {cert: server.pem, key: ./server.key}}"
    (pems / "g.conf").write_text(edited("address: 127.0.0.1:0", listener))
    gateway = Gateway(["-c", pems / "g.conf"], cwd=tmp_path)
    cleanup.callback(gateway.stop)
    assert gateway.address == f"unix:{pems}/g.sock"


# The command line.


@pytest.mark.parametrize("flag", ["--version", "-version"])
def test_version_is_one_line(fangate, flag):
    result = fangate(flag)
    assert result.returncode == 0 and re.fullmatch(r"fangate \d+\.\d+\.\d+\n", result.stdout)


@pytest.mark.parametrize("flag", ["--help", "-h", "-help"])
def test_help_lists_the_flags_and_the_keys_with_their_defaults(fangate, flag):
    result = fangate(flag)
    assert (result.returncode, result.stderr) == (0, "")
    assert result.stdout.startswith("Usage: fangate ")
    assert "  routes[].priority: high|normal|low  (default: normal)\n" in result.stdout
    assert "  upstreams.NAME.endpoints  (required)\n" in result.stdout


@pytest.mark.parametrize(
    "arguments, complaint",
    [
        ("--colour", "--colour is unknown"),
        ("-xyz", "-xyz is unknown"),
        ("-hx", "-x is unknown"),
        ("--check=g.conf", "--check=g.conf takes no value"),
        ("-c", "-c needs a value"),
        ("-c --check", "-c needs a value"),
        ("--listen --upstream 127.0.0.1:1", "--listen needs a value"),
        ("-c a -c b", "-c is given twice"),
        ("--check g.conf", "g.conf is not a flag; name a configuration with -c"),
        ("--listen 127.0.0.1:0",
         "--listen and --upstream go together, as do --listen and --models"),
        ("-c a --listen a:1 --upstream a:2", "give either -c, or --listen and --upstream"),
    ],
)
def test_a_bad_flag_is_named(fangate, arguments, complaint):
    result = fangate(*arguments.split())
    assert (result.returncode, result.stdout) == (2, "")
    assert result.stderr == f"fangate: {complaint}; see fangate --help\n"


@pytest.mark.parametrize("flags", ["--check", "-check", "--check -cgateway.conf"])
def test_the_default_file_is_in_the_working_directory(fangate, tmp_path, flags):
    (tmp_path / "gateway.conf").write_text(SAMPLE)
    assert fangate(*flags.split()).stdout == "gateway.conf: ok\n"


@pytest.mark.skipif(Path("/etc/fangate/gateway.conf").exists(), reason="fangate is installed")
def test_without_a_file_both_default_places_are_named(fangate):
    result = fangate("--check")
    assert result.returncode == 1
    assert "there is no ./gateway.conf or /etc/fangate/gateway.conf" in result.stderr


@pytest.mark.parametrize(
    "path, cause", [("absent", "No such file or directory"), (".", "Is a directory")]
)
def test_a_file_that_cannot_be_read_is_named(fangate, path, cause):
    result = fangate("-c", path)
    assert (result.returncode, result.stderr) == (1, f"{path}: cannot be read: {cause}\n")


def test_flags_alone_make_a_proxy_to_every_upstream(backend, cleanup):
    a, b = backend(), backend()
    gateway = Gateway(["--listen", "127.0.0.1:0", "--upstream", f"{a.address}, {b.address}"])
    cleanup.callback(gateway.stop)
    call = gateway.channel().unary_unary("/t.T/Echo")
    assert [call(b"x", timeout=PATIENCE) for _ in range(2)] == [b"x"] * 2
    assert (a.paths, b.paths) == (["/t.T/Echo"], ["/t.T/Echo"])


def test_an_error_in_a_flags_value_is_explained_as_in_a_file(fangate):
    result = fangate("--check", "--listen", "8080", "--upstream", "127.0.0.1:1")
    assert (result.returncode, result.stderr) == (
        1,
        'command line: address cannot be "8080"; '
        "write both a host and a port, as in 127.0.0.1:8080\n",
    )


def test_a_port_in_use_stops_the_start_but_not_the_check(fangate, check, cleanup):
    taken = "127.0.0.1:%d" % cleanup.enter_context(
        socket.create_server(("127.0.0.1", 0))
    ).getsockname()[1]
    assert check(edited(":0\n", f":0\n  - {taken}\n")) == []
    result = fangate("-c", "g.conf")
    assert result.returncode == 1
    assert f"g.conf:3: cannot listen on {taken}: Address already in use" in result.stderr
    assert "listening on" not in result.stderr
