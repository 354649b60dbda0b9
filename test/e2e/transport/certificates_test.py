"""PEM files are read whole or refused, their dates are checked, and handshakes leave a trace."""

import itertools
import os
import re
import shutil
import ssl
import subprocess
import textwrap
import time
from contextlib import suppress
from dataclasses import replace

import pytest

from admin_support import ADMIN, Admin
from gateway import BINARY, PATIENCE, await_clock
from proxy_support import mirror, run

pytest_plugins = ["rig", "pki"]

BEGIN, END = "-----BEGIN CERTIFICATE-----", "-----END CERTIFICATE-----"
ECDSA, RSA = ["ec", "-pkeyopt", "ec_paramgen_curve:P-256"], ["rsa:2048"]
PAST, FUTURE = "20010909014640Z", "20961002070640Z"


@pytest.fixture
def issue(ca, tmp_path):
    """Makes certificates of kinds that Authority.issue does not."""
    numbers = itertools.count()

    def make(name, *extensions, key=ECDSA, since=PAST, until=FUTURE, issuer=None):
        stem = tmp_path / f"issued{next(numbers)}"
        made = replace(ca.loopback(), cert=stem.with_suffix(".pem"), key=stem.with_suffix(".key"))
        issuer = issuer or replace(made, cert=ca.cert, key=ca.folder / "ca.key")
        added = [word for one in extensions for word in ("-addext", one)]
        run("openssl", "req", "-newkey", *key, "-nodes", "-subj", f"/CN={name}", *added,
            "-keyout", made.key, "-out", stem)
        run("openssl", "ca", "-batch", "-notext", "-config", "signing", "-in", stem,
            "-cert", issuer.cert, "-keyfile", issuer.key, "-out", made.cert,
            "-startdate", since, "-enddate", until, cwd=ca.folder)
        return made

    return make


def configuration(server, *sites, upstream=""):
    tls = ", ".join(f"{{{site}}}" for site in sites)
    return (
        f"listeners: {{address: 127.0.0.1:0, tls: [{tls}]}}\n"
        f"upstreams: {{main: {{endpoints: [{server}], protocol: http2}}, "
        f"other: {{endpoints: [{server}], {upstream}}}}}\n"
        f"routes: {{match: /, upstream: main}}\n{ADMIN}"
    )


@pytest.fixture
def listen(rig):
    address = rig.server(mirror).address
    return lambda *sites, **options: rig.serve(configuration(address, *sites, **options))


@pytest.fixture
def check(tmp_path):
    def start(*sites, upstream="", **variables):
        (tmp_path / "g.conf").write_text(configuration("127.0.0.1:1", *sites, upstream=upstream))
        done = subprocess.run(
            [BINARY, "--check", "-c", "g.conf"], cwd=tmp_path, env={**os.environ, **variables},
            capture_output=True, text=True, timeout=PATIENCE,
        )
        return done.returncode, done.stderr

    return start


def presented(https, *arguments):
    """Makes a request that must succeed, and returns the server's certificate."""
    client = https(*arguments)
    assert client.request("GET /").reply().status == 200
    return client.connection.getpeercert(binary_form=True)


def sound_forms(first, second):
    return {
        "indented": first + textwrap.indent(second, "  \t"),
        "no line break between": first.rstrip() + second.rstrip(),
        "byte order marks and CRLF": f"\ufeff{first}\ufeff{second}".replace("\n", "\r\n"),
        "CR": (first + second).replace("\n", "\r"),
        "blank lines and spaces": (first + second).replace("\n", " \n\n"),
        "on one line": first + second.replace("\n", " "),
        "with text": f"Front-End CA\n=====\n{first}---\nsubject=CN = é\n{'A1' * 32}\n{second}---\n",
        "repeated": first + first + second + second,
    }


def damaged_forms(block):
    lines = block.splitlines(True)
    return {
        block.replace(END, ""): "has no END line",
        block[: len(block) // 2]: "has no END line",
        block.replace(END, "") + block: "no END line that matches",
        block.replace(END, END[:-1]): "no END line that matches",
        block[:8]: "BEGIN line is missing or damaged",
        block[:16]: "damaged or cut short",
        block.replace(BEGIN, ""): "BEGIN line is missing or damaged",
        block.replace("-----", "—–"): "BEGIN line is missing or damaged",
        textwrap.indent(block, "> "): "BEGIN line is missing or damaged",
        "".join(lines[:2] + lines[3:]): "is not one whole certificate",
        "".join(lines[:2] + [lines[2][1:]] + lines[3:]): "has lost some characters",
        block.replace("\n", "\\n"): "not base64",
        f"{BEGIN}\n{END}\n": "is empty",
        block.replace("CERTIFICATE", "CERTIFICATE PAIR"): "is not a certificate",
        block.replace("CERTIFICATE", "X509 CRL"): "would not be checked",
        block.encode("utf-16-le").decode(): "UTF-16",
    }


def test_a_bundle_and_a_chain_are_read_whole_however_they_are_laid_out(
    listen, https, issue, ca, other_ca, tmp_path
):
    middle = issue("middle", "basicConstraints=critical,CA:TRUE", "keyUsage=keyCertSign")
    leaf = issue("leaf", "subjectAltName=DNS:leaf.test", issuer=middle)
    bundles = sound_forms(ca.cert.read_text(), other_ca.cert.read_text())
    chains = sound_forms(leaf.cert.read_text(), middle.cert.read_text())
    combined = leaf.cert.read_text() + leaf.key.read_text()
    (tmp_path / "key").write_text(textwrap.indent(combined, " "))
    gateway, bob = None, ca.context(other_ca.issue("bob"))
    for form in bundles:
        (tmp_path / "bundle").write_bytes(bundles[form].encode())
        (tmp_path / "chain").write_bytes(chains[form].encode())
        gateway = gateway or listen("cert: chain, key: key, client_ca: bundle")
        assert "reloaded" in gateway.reload(), form
        assert presented(https, gateway, bob) == leaf.der(), form
    disabled = textwrap.indent(other_ca.cert.read_text(), "# ")
    (tmp_path / "bundle").write_text(ca.cert.read_text() + disabled)
    assert "reloaded" in gateway.reload()
    with pytest.raises(ssl.SSLError, match="alert"):
        presented(https, gateway, bob)


def test_a_damaged_block_is_a_mistake_that_names_its_cause(check, ca, other_ca, tmp_path):
    own = ca.loopback()
    for block, cause in damaged_forms(other_ca.cert.read_text()).items():
        (tmp_path / "bundle").write_text(ca.cert.read_text() + block)
        code, said = check(f"{own}, client_ca: bundle", upstream="tls: {ca: bundle}")
        assert code == 1 and said.count('ca "bundle" cannot be') == said.count(cause) == 2, said
    cut = other_ca.cert.read_text()[:200]
    for text, cause in (cut, "has no END line"), (ca.issue("bob").cert.read_text(), "not a CA's"):
        (tmp_path / "chain").write_text(own.cert.read_text() + text)
        code, said = check(f"cert: chain, key: {own.key}")
        assert code == 1 and 'cert "chain" cannot be used' in said and cause in said
    (tmp_path / "bundle").write_text(ca.cert.read_text() + cut)
    code, said = check(own, upstream="tls: true", SSL_CERT_FILE="bundle")
    line = ca.cert.read_text().count("\n") + 1
    assert code == 1 and f"in SSL_CERT_FILE, the CERTIFICATE block on line {line} has no" in said


def test_keys_in_the_older_formats_load(check, ca, tmp_path):
    own = ca.loopback()
    old = run("openssl", "pkey", "-in", own.key, "-traditional")
    (tmp_path / "key").write_bytes(run("openssl", "ecparam", "-name", "P-256") + old)
    assert check(f"cert: {own.cert}, key: key") == (0, "")
    locked = run("openssl", "pkey", "-in", own.key, "-traditional", "-aes128",
                 "-passout", "pass:abcd")
    (tmp_path / "key").write_bytes(locked)
    assert "it has a passphrase" in check(f"cert: {own.cert}, key: key")[1]


def test_a_certificate_out_of_its_dates_is_a_warning(check, listen, issue, ca, tmp_path):
    expired, early = issue("old", until=PAST), issue("new", since=FUTURE)
    (tmp_path / "bundle").write_text(ca.cert.read_text() + expired.cert.read_text())
    code, said = check(expired, f"{early}, client_ca: bundle", upstream=f"tls: {{{expired}}}")
    old = "the certificate CN=old expired on 2001-09-09 01:46:40 UTC"
    assert (code, said.splitlines()) == (0, [
        f'g.conf:1: warning: in cert "{expired.cert}", {old}',
        f'g.conf:1: warning: in cert "{early.cert}", the certificate CN=new is not yet valid; '
        "it starts on 2096-10-02 07:06:40 UTC",
        f'g.conf:1: warning: in client_ca "bundle", {old}',
        f'g.conf:2: warning: in cert "{expired.cert}", {old}',
    ])
    gateway = listen(expired)
    assert old in gateway.log
    said = gateway.reload()
    assert old in said and "reloaded" in said


def test_a_reload_does_not_replace_a_valid_certificate_with_one_that_is_not(
    listen, https, issue, ca, tmp_path
):
    def install(identity, stem):
        shutil.copy(identity.cert, tmp_path / f"{stem}.pem")
        shutil.copy(identity.key, tmp_path / f"{stem}.key")

    valid, expired, early = issue("a.test"), issue("a.test", until=PAST), issue("x", since=FUTURE)
    for stem in "server", "client", "trusted":
        install(valid, stem)
    site = "cert: server.pem, key: server.key"
    gateway = listen(site, upstream="tls: {cert: client.pem, key: client.key, ca: trusted.pem}")
    for stem, identity in itertools.product(["server", "client", "trusted"], [expired, early]):
        install(identity, stem)
        said = gateway.reload()
        assert f'{stem}.pem" cannot replace one that is valid' in said and "reload failed" in said
        install(valid, stem)
    text = gateway.path.read_text()
    for moved in expired, early:
        assert "reload failed" in gateway.reload(text.replace(site, str(moved)))
    assert presented(https, gateway, ca.context()) == valid.der()
    said = gateway.reload(text.replace(site, f"{early}}}, {{{site}"))
    assert "is not yet valid" in said and "reloaded" in said


def test_a_certificate_that_expires_in_force_holds_up_no_reload(listen, issue, ca):
    until = int(time.time()) + 1
    gateway = listen(ca.issue("a.test", until=until), issue("a.test"))
    await_clock(until + 1)
    said = gateway.reload()
    assert "expired on" in said and "reloaded" in said


def test_handshakes_are_counted_and_each_cause_of_failure_is_logged_once(
    rig, listen, https, ca, other_ca
):
    own = ca.issue("a.test", until=3_000_000_000)
    gateway = listen(f"{own}, client_ca: {ca.cert}", upstream=f"tls: {{{own}}}")
    admin = Admin(gateway)
    assert admin.family("certificate_expiry_timestamp_seconds") == {(str(own.cert),): 3e9}
    presented(https, gateway, ca.context(ca.issue("alice")))
    picky = ca.context(None, ssl.TLSVersion.TLSv1_2)
    picky.set_ciphers("ECDHE-RSA-AES128-GCM-SHA256")
    causes = {
        "it sent no client certificate": ca.context(),
        "is not trusted: unable to get local issuer": ca.context(other_ca.issue("bob")),
        "is not trusted: certificate has expired": ca.context(ca.issue("alice", until=10**9)),
        "it sent the alert: unknown CA": other_ca.context(),
        "no shared cipher": picky,
    }
    start = time.monotonic()
    for context in list(causes.values()) * 4:
        with suppress(OSError):
            presented(https, gateway, context)
    rig.http1(gateway).send(b"\x16\x03\x01").close()
    admin.await_metric(("tls_handshakes_total", "failed"), 21)
    assert admin.metrics()["tls_handshakes_total", "succeeded"] == 1
    gateway.await_log("a TLS handshake with a client failed: the connection was closed")
    most = 1 + (time.monotonic() - start) // 10
    for cause in causes:
        assert 1 <= len(re.findall(f"a TLS handshake with .*{cause}", gateway.log)) <= most
    assert re.search(r"with 127.0.0.1:\d+ failed: no shared cipher", gateway.log)


def test_a_client_gets_the_rsa_or_the_ecdsa_certificate_that_it_supports(listen, check, issue, ca):
    names = "subjectAltName=DNS:a.test,IP:127.0.0.1"
    rsa, ecdsa = issue("a", names, key=RSA), issue("a", names)
    other = issue("b", "subjectAltName=DNS:b.test")

    def served(gateway, *options):
        command = ["openssl", "s_client", "-connect", gateway.address, *options]
        done = subprocess.run(command, input=b"", capture_output=True, timeout=PATIENCE)
        found = re.search(f"{BEGIN}.*{END}\n", done.stdout.decode(errors="replace"), re.S)
        return found and found[0]

    schemes = {"rsa_pss_rsae_sha256": rsa, "ecdsa_secp256r1_sha256": ecdsa}
    for sites in [rsa, other, ecdsa], [ecdsa, rsa]:
        gateway = listen(*sites)
        for scheme, version, name in itertools.product(
            schemes, ["-tls1_2", "-tls1_3"], [["-servername", "a.test"], ["-noservername"]]
        ):
            expected = schemes[scheme].cert.read_text()
            assert served(gateway, "-sigalgs", scheme, version, *name) == expected
    assert not served(gateway, "-servername", "a.test", "-sigalgs", "ed25519")
    assert not served(listen(rsa, other), "-noservername", "-sigalgs", "ecdsa_secp256r1_sha256")
    code, said = check(rsa, f"{ecdsa}, client_ca: {ca.cert}")
    assert code == 1 and "give both the same client_ca" in said
