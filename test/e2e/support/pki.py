"""Certificates for tests, and the clients that use them. Modules name it in `pytest_plugins`."""

import ssl
import time
from dataclasses import dataclass
from pathlib import Path

import grpc
import pytest

from http1_client import Http1Client
from proxy_support import run

NEW_KEY = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes"]
SIGNING = """
[ca]
default_ca = test
[test]
database = index
new_certs_dir = .
rand_serial = yes
unique_subject = no
default_md = sha256
copy_extensions = copy
policy = any
[any]
commonName = supplied
"""


@dataclass
class Identity:
    cert: Path
    key: Path

    def __str__(self):
        """As keys of a `tls` mapping."""
        return f"cert: {self.cert}, key: {self.key}"

    def pair(self):
        return self.key.read_bytes(), self.cert.read_bytes()

    def der(self):
        return ssl.PEM_cert_to_DER_cert(self.cert.read_text())


class Authority:
    def __init__(self, folder):
        self.folder, self.cert, self._issued = folder, folder / "ca.pem", {}
        (folder / "signing").write_text(SIGNING)
        (folder / "index").touch()
        self._openssl("req", "-x509", *NEW_KEY, "-subj", f"/CN={folder.name}",
                      "-addext", "keyUsage=critical,keyCertSign,cRLSign",
                      "-keyout", "ca.key", "-out", self.cert)

    def _openssl(self, *arguments):
        run("openssl", *arguments, cwd=self.folder)

    def issue(self, name, *alternatives, until=4_000_000_000):
        """A certificate with that common name, and names such as DNS:a.test."""
        if (request := (name, alternatives, until)) not in self._issued:
            stem = self.folder / str(len(self._issued))
            made = self._issued[request] = Identity(*map(stem.with_suffix, [".pem", ".key"]))
            names = ["-addext", f"subjectAltName={','.join(alternatives)}"] * bool(alternatives)
            self._openssl("req", *NEW_KEY, "-subj", f"/CN={name}", *names,
                          "-keyout", made.key, "-out", "request")
            self._openssl("ca", "-batch", "-notext", "-config", "signing", "-in", "request",
                          "-cert", self.cert, "-keyfile", "ca.key", "-out", made.cert,
                          "-startdate", "20000101000000Z",
                          "-enddate", time.strftime("%Y%m%d%H%M%SZ", time.gmtime(until)))
        return self._issued[request]

    def loopback(self):
        return self.issue("loopback", "DNS:localhost", "IP:127.0.0.1")

    def context(self, identity=None, version=ssl.TLSVersion.TLSv1_3):
        """For a client that trusts this authority under any name."""
        context = ssl.create_default_context(cafile=self.cert)
        context.check_hostname = False
        context.minimum_version = context.maximum_version = version
        if identity:
            context.load_cert_chain(identity.cert, identity.key)
        return context

    def channel(self, gateway, identity=None):
        credentials = grpc.ssl_channel_credentials(
            self.cert.read_bytes(), *(identity.pair() if identity else ())
        )
        return grpc.secure_channel(gateway.address, credentials, [("grpc.enable_http_proxy", 0)])


@pytest.fixture(scope="session")
def ca(tmp_path_factory):
    return Authority(tmp_path_factory.mktemp("ca"))


@pytest.fixture(scope="session")
def other_ca(tmp_path_factory):
    return Authority(tmp_path_factory.mktemp("other"))


@pytest.fixture
def https(rig, cleanup):
    """Makes an Http1Client over TLS, which asks for `name` by SNI."""

    def connect(gateway, context, name=None, session=None):
        secured = context.wrap_socket(rig.socket(gateway), server_hostname=name, session=session)
        client = Http1Client(secured)
        cleanup.callback(client.close)
        return client

    return connect
