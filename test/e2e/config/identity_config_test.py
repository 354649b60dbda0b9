"""What --check says of `auth.jwt`, `rate_limit` and header edits."""

import pytest

from config_support import in_route
from jwt_support import Key, jwt, key_set

pytest_plugins = ["config_support"]


def url(text, more=""):
    return jwt(more, f'jwks_url: "{text}"')


@pytest.fixture(autouse=True)
def files(tmp_path):
    encrypting = Key()
    encrypting.jwk["use"] = "enc"
    (tmp_path / "keys.json").write_text(key_set(Key()))
    (tmp_path / "weak.json").write_text(key_set(Key("RS256", bits=1024), encrypting))
    (tmp_path / "tokens").write_text("red\n")


def test_wrong_settings_are_reported(check):
    for line, error in [
        ("auth: {jwt: {audience: api, jwks_file: keys.json}}", 'lacks "issuer"'),
        ("auth: {jwt: {issuer: a, jwks_file: keys.json}}", 'lacks "audience"'),
        ("auth: {jwt: {issuer: a, audience: api}}", "exactly one of jwks_url and jwks_file"),
        (jwt()[:-1] + ", bearer_tokens_file: tokens}", "both jwt and bearer_tokens_file"),
        (jwt(source="jwks_file: absent"), "cannot be read"),
        (jwt(source="jwks_file: tokens"), "is not a JSON object"),
        (jwt(source="jwks_file: weak.json"), "no usable signing key"),
        (jwt("jwks_refresh: 1m"), "no effect on jwks_file"),
        (url("http://id.test/keys"), "could be forged"),
        (url("http://127.0.0.1.id.test/keys"), "could be forged"),
        (url("http://localhost@id.test/"), "write a host"),
        (url("https:///keys"), "write a host"),
        (url("id.test/keys"), "start it with https://"),
        (url("https://id.test/a b"), "percent-encode"),
        (url("https://id.test", "jwks_ca: tokens"), "jwks_ca cannot be used"),
        (jwt("require: {scope: ''}"), "is empty"),
        (jwt("forward: {te: sub}"), 'forward cannot change "te"'),
        (jwt("forward: {x-id-bin: sub}"), "cannot put a claim"),
        (jwt("forward: {x-a: sub, X_A: aud}"), "already in forward"),
        *((f"rate_limit: {rate}", "as in 100/s") for rate in ("5", "0/s", "5/d", "-1/s", "1..3/s")),
        ("rate_limit: {rate: 1/s, burst: 0}", "burst cannot be"),
        ("rate_limit: {rate: 1/h, burst: 1000000}", "ten years"),
        ("rate_limit: {rate: 1/s, by: {claim: sub}}", "add `auth.jwt`"),
        ("request_headers: {}", "needs 1 to 64 headers"),
        ("request_headers: {set: {':path': /}}", 'cannot change ":path"'),
        ("request_headers: {set: {Host: a}}", 'cannot change "host"'),
        ("request_headers: {remove: [X_Forwarded_For]}", "holds the client's address"),
        (jwt("forward: {x-forwarded-for: sub}"), "holds the client's address"),
        ("request_headers: {remove: [content_length]}", "routes or frames the call"),
        ("request_headers: {set: {x-a: b}, remove: [x-a]}", "already in request_headers"),
        ("reply_headers: {remove: [grpc-status]}", "routes or frames the call"),
        ("reply_headers: {set: {x-a: é}}", "not printable ASCII"),
        ("reply_headers: {set: {x!: a}}", "no name for gRPC metadata"),
    ]:
        (said,) = check(in_route(line))
        assert error in said and "13: " in said, line


def test_right_settings_pass(check):
    for line in [
        url("http://[::1]/keys"), url("HTTP://localhost:8080"), url("https://id.test?a=b"),
        "rate_limit: 0.5/s", "rate_limit: {rate: 600/m, burst: 1, by: {client: address}}",
    ]:
        assert check(in_route(line)) == [], line
