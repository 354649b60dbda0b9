"""A route that checks a JWT, limits each caller, edits headers and traces 1% of its calls."""

import base64
import json
import subprocess
import time
from collections.abc import Iterator
from pathlib import Path

from harness import Ratio, Result, Setting, find, run
from proxies import Duty
from throughput import GRPC, Workload, race, speeds, versus_itself

ISSUER = "https://id.example.com"

ROUTE = f""",
    auth: {{jwt: {{issuer: "{ISSUER}", audience: api, jwks_file: keys.json,
        require: {{scope: search}}, forward: {{x-user: sub}}}}}},
    rate_limit: {{rate: 10000000/s, by: {{claim: sub}}}},
    request_headers: {{set: {{x-env: prod}}, remove: [cookie]}},
    reply_headers: {{set: {{x-served-by: edge}}, remove: [server]}}"""

# HAProxy has no cache of tokens, so a stick table remembers the digests of those that have passed.
HAPROXY_RULES = f"""
    stick-table type binary len 32 size 100k expire 10m store gpt0
    http-request set-var(txn.jwt) http_auth_bearer
    http-request track-sc0 var(txn.jwt),sha2
    acl known sc_get_gpt0(0) eq 1
    acl signed var(txn.jwt),jwt_verify(RS256,"issuer.pem") -m int 1
    acl issuer var(txn.jwt),jwt_payload_query('$.iss') -m str {ISSUER}
    acl audience var(txn.jwt),jwt_payload_query('$.aud') -m str api
    acl scope var(txn.jwt),jwt_payload_query('$.scope') -m sub search
    http-request sc-set-gpt0(0) 1 if !known signed issuer audience scope
    http-request deny deny_status 401 unless known
    http-request set-var(txn.now) date
    http-request deny if {{ var(txn.jwt),jwt_payload_query('$.exp','int'),sub(txn.now) le 0 }}
    http-request set-var(txn.sub) var(txn.jwt),jwt_payload_query('$.sub')
    http-request track-sc1 var(txn.sub) table rates
    http-request deny deny_status 429 if {{ sc_http_req_rate(1) gt 10000000 }}
    http-request set-header x-user %[var(txn.sub)]
    http-request del-header authorization
    http-request set-header x-env prod
    http-request del-header cookie
    http-response set-header x-served-by edge
    http-response del-header server
backend rates
    stick-table type string size 200k expire 10s store http_req_rate(1s)"""


def encode(data: bytes) -> str:
    return base64.urlsafe_b64encode(data).rstrip(b"=").decode()


def issue_token() -> str:
    """Returns an RS256 token, and writes its public key in the form that each proxy reads."""
    run(*"openssl genrsa -out issuer.key 2048".split())
    modulus = find(r"=(\w+)", run(*"openssl rsa -in issuer.key -noout -modulus".split()))
    run(*"openssl rsa -in issuer.key -pubout -out issuer.pem".split())
    key = {"kty": "RSA", "kid": "one", "n": encode(bytes.fromhex(modulus)), "e": "AQAB"}
    Path("keys.json").write_text(json.dumps({"keys": [key]}))
    now = int(time.time())
    claims = dict(iss=ISSUER, aud="api", sub="ada", scope="openid search", iat=now, exp=now + 86400)
    parts = {"alg": "RS256", "typ": "JWT", "kid": "one"}, claims
    text = ".".join(encode(json.dumps(part).encode()) for part in parts)
    sign = "openssl dgst -sha256 -sign issuer.key".split()
    return f"{text}.{encode(subprocess.check_output(sign, input=text.encode()))}"


def front_door(setting: Setting) -> Iterator[Result]:
    dialect = GRPC._replace(headers=(*GRPC.headers, f"authorization: Bearer {issue_token()}"))
    duty = Duty(route=ROUTE, sample=0.01, haproxy=HAPROXY_RULES)
    guarded = Workload("front-door", duty=duty, dialect=dialect)
    yield from versus_itself(setting, Workload("front-door-off", dialect=dialect), {guarded: 0.8})
    ours, peers = setting.of_kind("fangate")[0], setting.of_kind("haproxy")
    if peers:
        rivalry = guarded._replace(name="front-door-peers")
        scores = race(setting, [(rivalry, who) for who in (ours, *peers)])
        yield from speeds(scores)
        best = max(scores[rivalry, who].per_cpu_s for who in peers)
        yield Ratio(rivalry.name, scores[rivalry, ours].per_cpu_s / best, 1.0, "HAProxy")
