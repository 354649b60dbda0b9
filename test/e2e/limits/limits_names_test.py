"""The limits on a name's addresses. All of them are on loopback."""

import pytest

from admin_support import ADMIN, Admin
from name_server import NameServer
from gateway import eventually
from limits_support import capped
from proxy_support import UNAVAILABLE, answer, named

pytest_plugins = ["rig"]

FULLEST_ANSWER = 4094  # Of IPv4 addresses, in the 65,535 bytes of a DNS message.


@pytest.fixture
def dns(cleanup):
    server = NameServer()
    cleanup.callback(server.close)
    return server


def addresses(count):
    return [f"127.1.{number // 200}.{number % 200 + 1}" for number in range(count)]


@pytest.mark.parametrize("place", [16, 17, FULLEST_ANSWER])
def test_the_addresses_that_are_tried(rig, dns, place):
    """Only the last has a server. While that has the port, no wildcard listener can."""
    dns.names["a.test"] = addresses(place)
    server = rig.server(named("reached"), (addresses(place)[-1], 0))
    patience = "connect_timeout: 600s"
    gateway = capped(rig.proxy(f"a.test:{server.port}", upstream=patience, extra=dns.setting))
    client = rig.client(gateway)
    if place == 16:
        eventually(lambda: client.call().status()[0] == 0)
        assert answer(client.call()) == "reached"
    else:
        eventually(lambda: "refused" in client.call().status()[1])
        assert client.call().status()[0] == UNAVAILABLE and not server.peers


@pytest.mark.parametrize("others", [0, 2000], ids=["alone", "beside IPv6"])
def test_the_fullest_answer_is_discovered_whole(rig, dns, others):
    dns.names["a.test"] = addresses(FULLEST_ANSWER) + ["::1"] * others
    admin = Admin(capped(rig.serve(f"""{ADMIN}{dns.setting}
upstreams: {{main: {{endpoints: {{discover: a.test:9}}}}}}
routes: {{match: /, upstream: main}}""")))

    def discovered():
        return [endpoint["name"] for endpoint in admin.status()["upstreams"][0]["endpoints"]]

    eventually(lambda: len(discovered()) > 1)
    assert discovered() == [f"{address}:9" for address in addresses(FULLEST_ANSWER)]
