"""Signing keys, tokens, and a server for key sets."""

import base64
import functools
import json
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec, ed448, ed25519, padding, rsa, utils

ISSUER = "https://id.test"
CURVES = {"ES256": ec.SECP256R1, "ES384": ec.SECP384R1, "ES512": ec.SECP521R1}


def encode(value):
    data = value if isinstance(value, bytes) else json.dumps(value).encode()
    return base64.urlsafe_b64encode(data).rstrip(b"=").decode()


def number(value):
    return encode(value.to_bytes((value.bit_length() + 7) // 8, "big"))


@functools.cache
def rsa_key(bits):
    return rsa.generate_private_key(65537, bits)


class Key:
    """`name` is an algorithm, Ed25519 or Ed448. RSA keys of one size share their numbers."""

    def __init__(self, name="ES256", kid="one", bits=2048):
        self.alg, self.kid = "EdDSA" if name.startswith("Ed") else name, kid
        if name in CURVES:
            self.private = ec.generate_private_key(CURVES[name]())
            point = self.private.public_key().public_numbers()
            curve = f"P-{self.private.key_size}"
            self.jwk = dict(kty="EC", crv=curve, x=number(point.x), y=number(point.y))
        elif self.alg == "EdDSA":
            kind = ed448.Ed448PrivateKey if name == "Ed448" else ed25519.Ed25519PrivateKey
            self.private = kind.generate()
            raw = serialization.Encoding.Raw, serialization.PublicFormat.Raw
            point = self.private.public_key().public_bytes(*raw)
            self.jwk = dict(kty="OKP", crv=name, x=encode(point))
        else:
            self.private = rsa_key(bits)
            public = self.private.public_key().public_numbers()
            self.jwk = dict(kty="RSA", n=number(public.n), e=number(public.e), alg=name)
        self.jwk["kid"] = kid

    def sign(self, data):
        if self.alg == "EdDSA":
            return self.private.sign(data)
        digest = getattr(hashes, f"SHA{self.alg[2:]}")()
        if self.alg in CURVES:
            pair = utils.decode_dss_signature(self.private.sign(data, ec.ECDSA(digest)))
            return b"".join(n.to_bytes((self.private.key_size + 7) // 8, "big") for n in pair)
        pss = padding.PSS(padding.MGF1(digest), digest.digest_size)
        return self.private.sign(data, pss if self.alg[0] == "P" else padding.PKCS1v15(), digest)

    def token(self, header={}, **claims):
        """A member that is None is left out."""
        usual = dict(iss=ISSUER, aud="api", sub="ada", exp=int(time.time()) + 3600)
        parts = {"alg": self.alg, "kid": self.kid, **header}, {**usual, **claims}
        text = ".".join(encode({k: v for k, v in one.items() if v is not None}) for one in parts)
        return f"{text}.{encode(self.sign(text.encode()))}"


def key_set(*keys):
    return json.dumps({"keys": [key.jwk for key in keys]})


def bearer(token):
    return "authorization", f"Bearer {token}"


def jwt(more="", source="jwks_file: keys.json", issuer=ISSUER):
    """A route's `auth`, in YAML."""
    return f'auth: {{jwt: {{issuer: "{issuer}", audience: api, {source}, {more}}}}}'


class KeyServer(ThreadingHTTPServer):
    """Answers with `reply`, a status and a body, once `may_answer` is set. Keeps the paths."""

    def __init__(self, *keys, tls=None):
        self.reply, self.paths, self.may_answer = (200, key_set(*keys)), [], threading.Event()
        self.may_answer.set()
        super().__init__(("127.0.0.1", 0), self.Handler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.url = f"{'https://localhost' if tls else 'http://127.0.0.1'}:{self.server_port}/k?v=1"
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()

    def __exit__(self, *_):
        self.may_answer.set()
        self.shutdown()
        self.server_close()

    def handle_error(self, *_):
        """The gateway may hang up first."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.server.paths.append(self.path)
            self.server.may_answer.wait()
            status, body = self.server.reply
            self.send_response(status)
            self.send_header("content-length", str(len(body)))
            self.end_headers()
            self.wfile.write(body.encode())

        def log_message(self, *_):
            pass
