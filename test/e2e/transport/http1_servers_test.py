"""`protocol: http1`, between curl and real servers."""

import http.server
import random
import subprocess
import threading

import pytest

from gateway import eventually
from grpc_backend import dead_address
from proxy_support import curl, program

pytest_plugins = ["rig"]
BIG = random.Random(1).randbytes(3 << 20)
versions = pytest.mark.parametrize("version", ["--http1.1", "--http2-prior-knowledge"])


class Handler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def reply(self, status, body):
        self.send_response(status)
        self.send_header("Content-Length", len(body))
        self.end_headers()
        self.wfile.write(body)

    def do_POST(self):
        self.reply(200, self.rfile.read(int(self.headers["Content-Length"])))

    def do_GET(self):
        if self.path != "/events":
            self.reply(self.server.status, self.server.address.encode())
            return
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.send_header("Connection", "close")
        self.end_headers()
        self.wfile.write(b"data: first\n\n")
        self.server.may_go_on.wait()
        self.wfile.write(b"data: last\n\n")

    def log_message(self, *arguments):
        pass


@pytest.fixture
def python(cleanup):
    def start(status=200):
        server = cleanup.enter_context(http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler))
        server.address, server.status = "%s:%d" % server.server_address, status
        server.may_go_on = threading.Event()
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        cleanup.callback(server.shutdown)
        cleanup.callback(server.may_go_on.set)
        return server

    return start


@pytest.fixture
def nginx(cleanup, tmp_path):
    """Stores what it is PUT, and serves it. It closes each connection after two requests."""
    folders = "client_body proxy fastcgi uwsgi scgi".split()
    (tmp_path / "nginx.conf").write_text(
        "daemon off; master_process off; pid nginx.pid; events {} http { access_log off;"
        + "".join(f"{name}_temp_path {name};" for name in folders)
        + f"server {{ listen unix:{tmp_path}/s; root .; dav_methods PUT; client_max_body_size 4m;"
        "keepalive_requests 2; gzip on; gzip_types *; } }"
    )
    command = [program("nginx"), "-p", tmp_path, "-c", "nginx.conf", "-e", "stderr"]
    process = cleanup.enter_context(subprocess.Popen(command))
    cleanup.callback(process.terminate)
    eventually((tmp_path / "nginx.pid").exists)
    return f"unix:{tmp_path}/s"


def proxy(rig, *servers, upstream="", **options):
    return rig.proxy(*servers, upstream=f"protocol: http1, {upstream}", **options)


@versions
def test_json_reaches_a_python_server_as_it_is(rig, python, version):
    url = f"http://{proxy(rig, python()).address}/v1/completions"
    assert curl(version, "-d", '{"prompt": "hi"}', url) == b'{"prompt": "hi"}'
    assert curl(version, "--data-binary", "@-", url, input=BIG) == BIG


@versions
def test_an_event_arrives_before_the_next_is_made(rig, python, cleanup, version):
    server = python()
    url = f"http://{proxy(rig, server).address}/events"
    command = [program("curl"), "--disable", "--noproxy", "*", "-sSN", "-m", "30", version, url]
    process = cleanup.enter_context(subprocess.Popen(command, stdout=subprocess.PIPE))
    assert process.stdout.readline() == b"data: first\n"
    server.may_go_on.set()
    assert process.stdout.read() == b"\ndata: last\n\n" and process.wait() == 0


@versions
def test_nginx_takes_a_chunked_upload_and_serves_it_every_way(rig, nginx, version):
    url = f"http://{proxy(rig, nginx).address}/file"
    code = ["-o", "/dev/null", "-w", "%{http_code}"]
    assert curl(version, *code, "-T", "-", url, input=BIG) == b"201"
    assert curl(version, url) == BIG
    assert curl(version, "--compressed", url) == BIG
    assert b"content-length: %d\r\n" % len(BIG) in curl(version, "-I", url)
    assert curl(version, *code, "-H", "If-None-Match: *", url) == b"304"
    assert curl(version, *code, "-T", "-", url, input=b"new") == b"204"


def test_a_dead_endpoint_is_skipped(rig, python, cleanup):
    server = python()
    url = f"http://{proxy(rig, dead_address(cleanup), server).address}/"
    assert curl("-d", "x", url, url) == b"xx"


def test_a_health_check_takes_a_server_out_and_brings_it_back(rig, python):
    well, ill = python(), python(503)
    check = "balance: round_robin, health_check: {path: /healthz, interval: 50ms, timeout: 30s}"
    gateway = proxy(rig, well, ill, upstream=check)
    url = f"http://{gateway.address}/"
    gateway.await_log(f"{ill.address} .*503")
    eventually(lambda: curl(url, url, url, url) == well.address.encode() * 4)
    ill.status = 200
    eventually(lambda: ill.address.encode() in curl(url, url))


def test_a_503_is_retried_elsewhere_and_the_last_one_is_passed_on(rig, python):
    busy, well = python(503), python()
    url = f"http://{proxy(rig, busy, well, route='retry: 2').address}/"
    assert curl(url, url, url) == well.address.encode() * 3
    well.status = 502
    last = curl("-w", " %{http_code}", url).decode()
    assert last in [f"{busy.address} 503", f"{well.address} 502"]
