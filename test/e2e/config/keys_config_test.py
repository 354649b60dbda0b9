"""What --check says about keys, `fields`, and the settings for sharing model servers."""

import pytest

from model_support import MODELS

pytest_plugins = ["config_support"]

AUTH = "auth: {bearer_tokens_file: tokens}"


@pytest.fixture
def problems(check, tmp_path):
    (tmp_path / "tokens").write_text("9f2c41d7e0b35a86c1f4d2097be3a5c8")
    (tmp_path / "types").write_bytes(MODELS.protoset)

    def run(*routes, balance="least_request"):
        return check(f"""\
listeners: 127.0.0.1:0
upstreams:
  web: {{endpoints: 127.0.0.1:9001, protocol: http1, balance: {balance}}}
  typed: {{endpoints: 127.0.0.1:9002, descriptors: types, slots: 1}}
routes:
""" + "".join(f"  - {{{route}}}\n" for route in routes))

    return run


WEB, TYPED = "match: /v1/, upstream: web", "match: /models., upstream: typed"
LOCAL = "match: /fangate.v1., upstream: local"


@pytest.mark.parametrize("route, words", [
    (f"{TYPED}, share_by: {{}}", "exactly one of header, field, claim and client"),
    (f"{TYPED}, share_by: {{header: a, client: address}}", "exactly one of"),
    (f"{TYPED}, share_by: {{client: port}}", "address, name"),
    (f"{TYPED}, share_by: {{client: name}}", "add `client_ca`"),
    (f"{TYPED}, share_by: x tenant", "write a header's name"),
    (f"{TYPED}, share_by: {{field: user.name}}", 'has a field "user.name"'),
    (f"{WEB}, share_by: x-tenant", 'no call waits for upstream "web"'),
    ("match: /v2/, upstream: local, fields: {model_name: a}", "such as /v2/models/NAME/"),
    (f"{LOCAL}, first_reply_timeout: 1s", "first_reply_timeout applies to"),
    (f"{LOCAL}, stream_idle_timeout: 1s", "stream_idle_timeout applies to"),
    (f"{WEB}, fields: {{a..b: x}}", "joined by dots"),
    (f"{WEB}, fields: {{'messages[0]': x}}", "joined by dots"),
    (f"{WEB}, fields: {{a.b.c.d.e.f.g.h.i: x}}", "at most 8 names"),
    (f"{WEB}, fields: {{model: {'x' * 257}}}", "over 256 bytes"),
    (f"{WEB}, fields: {{model: [a, b]}}", "`model: llama-3`"),
    (f"{TYPED}, fields: {{model: x}}", 'has a field "model"'),
    (f"{TYPED}, fields: {{tags: x}}", "that is a singular string"),
    (f"{TYPED}, fields: {{tier: SILVER}}", '"tier" cannot be "SILVER"'),
    (f"{TYPED}, fields: {{user.id: seven}}", '"user.id" cannot be "seven"'),
    (f"{WEB}, fields: {{model: 'gpt-*'}}, {AUTH}", "with no wildcards"),
    (f"{WEB}, fields: {{model: 'a '}}, {AUTH}", "remove the spaces"),
    (f"{WEB}, fields: {{user: a, user.id: b}}, {AUTH}", "a field inside it"),
    (f"match: /grpc.health.v1.Health/, upstream: local, fields: {{service: a}}, {AUTH}",
     "health and reflection calls match no fields"),
])
def test_a_wrong_route_is_explained(problems, route, words):
    (problem,) = problems(route)
    assert problem.startswith("g.conf:6:") and words in problem


@pytest.mark.parametrize("balance, words", [
    ("{spill: 1s}", "spill has no effect without hash"),
    ("{hash: x-user, spill: 1s}", 'no call waits for upstream "web"'),
    ("{kind: round_robin, hash: {field: user}}", "goes with a key"),
    ("{hash: {field: $.user}}", "joined by dots"),
])
def test_a_wrong_balance_is_explained(problems, balance, words):
    (problem,) = problems(WEB, balance=balance)
    assert problem.startswith("g.conf:3:") and words in problem


@pytest.mark.parametrize("earlier, words", [
    ("fields: {model: secret}", "auth is never checked"),
    ("fields: {stream: true}", "by adding the fields of the open route on line 6"),
    ("headers: {x-tier: gold}", "by adding the headers"),
])
def test_an_earlier_open_route_may_not_take_a_guarded_routes_calls(problems, earlier, words):
    (problem,) = problems(f"{WEB}, {earlier}", f"{WEB}, fields: {{model: secret}}, {AUTH}")
    assert problem.startswith("g.conf:7:") and words in problem


def test_sound_settings_pass(problems):
    assert not problems(
        WEB,
        f"{WEB}, fields: {{model: open}}, first_reply_timeout: 20s, stream_idle_timeout: 30s",
        f"{WEB}, fields: {{model: secret}}, {AUTH}",
        f"{TYPED}, fields: {{modelName: a, tier: 1}}, share_by: {{field: user.id}}",
        balance="{hash: {client: address}}",
    )
