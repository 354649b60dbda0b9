"""Calls pass through unchanged, between real gRPC clients and servers."""

from gateway import PATIENCE


def test_a_unary_call_passes_through(serve, backend):
    gateway = serve(f"""
        upstreams: {{echo: {{endpoints: [{backend().address}]}}}}
        routes: [{{match: /, upstream: echo}}]""")
    assert gateway.channel().unary_unary("/t.T/Echo")(b"hello", timeout=PATIENCE) == b"hello"
