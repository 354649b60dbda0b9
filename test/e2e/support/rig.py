"""Puts a gateway between scripted peers. Test modules name it in `pytest_plugins`."""

import pytest

from http1_client import Http1Client
from http2_peer import Client, Server, dial


class Rig:
    """Whatever it makes is closed when the test ends."""

    def __init__(self, serve, cleanup):
        self.serve, self.cleanup = serve, cleanup

    def _keep(self, thing):
        self.cleanup.callback(thing.close)
        return thing

    def server(self, *arguments, **options):
        return self._keep(Server(*arguments, **options))

    def socket(self, gateway):
        return self._keep(dial(getattr(gateway, "address", gateway)))

    def client(self, gateway, **options):
        return self._keep(Client(self.socket(gateway), **options))

    def http1(self, gateway):
        return self._keep(Http1Client(self.socket(gateway), getattr(gateway, "authority", "test")))

    def proxy(self, *endpoints, upstream="", route="", extra="", listeners=1):
        """A gateway that sends everything to the upstream `main`. The options are YAML."""
        addresses = ", ".join(f'"{getattr(one, "address", one)}"' for one in endpoints)
        return self.serve(
            f"upstreams: {{main: {{endpoints: [{addresses}], {upstream}}}}}\n"
            f"routes: [{{match: /, upstream: main, {route}}}]\n{extra}",
            listeners,
        )

    def pair(self, **options):
        """A client and a backend, with such a gateway between them."""
        server = self.server()
        return self.client(self.proxy(server, **options)), server


@pytest.fixture
def rig(serve, cleanup):
    return Rig(serve, cleanup)
