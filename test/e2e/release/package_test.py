"""`./build.sh install` and `./build.sh deb` install every file, and the result runs on its own."""

import gzip
import os
import re
import subprocess
from pathlib import Path

import pytest

from gateway import BINARY, IS_SANITIZED, PATIENCE, ROOT
from proxy_support import curl, run

pytestmark = pytest.mark.skipif(IS_SANITIZED, reason="a sanitizer's build is not a release")


def install(destination, prefix):
    run("env", f"DESTDIR={destination}", f"PREFIX={prefix}", ROOT / "deploy/install", BINARY)


@pytest.mark.parametrize(
    "prefix, config",
    [("/usr/local", "/etc/fangate/gateway.conf"), ("/opt/f", "/opt/f/etc/fangate/gateway.conf")],
)
def test_an_install_follows_its_prefix_and_keeps_an_edited_file(tmp_path, prefix, config):
    root, installed = tmp_path / "a root", tmp_path / f"a root{config}"
    install(root, prefix)
    unit = Path(f"{root}{prefix}/lib/systemd/system/fangate.service").read_text()
    assert f"\nExecStart={prefix}/bin/fangate -c {config}\n" in unit
    run(f"{root}{prefix}/bin/fangate", "--check", "-c", installed)
    installed.write_text("edited")
    install(root, prefix)
    assert installed.read_text() == "edited"


def assert_declares_what_it_loads(root):
    control = dict(re.findall(r"^(\S+): (.*)", (root / "DEBIAN/control").read_text(), re.M))
    assert re.search(r"libnghttp2-14 \(>= ", control["Depends"])
    sources = "".join(path.read_text() for path in ROOT.glob("engine/**/*.c"))
    loaded = set(re.findall(r'library_load\(\s*"\S+",\s*"(\S+)"', sources))
    assert loaded and loaded <= set(f"{control['Recommends']}, {control['Suggests']}".split(", "))


def assert_the_man_page_has_every_flag_and_key(root):
    page = gzip.decompress((root / "usr/share/man/man1/fangate.1.gz").read_bytes()).decode()
    usage, keys = run(BINARY, "--help", text=True).split("with these keys:")
    listed = re.findall(r"^  ([^ :\n]+)", keys, re.M)
    assert len(listed) > 40 and re.findall(r"^\\fB([a-z]\S*)\\fR", page, re.M) == listed
    assert set(re.findall(r"--\w+", usage)) <= set(re.findall(r"--\w+", page.replace("\\-", "-")))


def assert_serves(root, cleanup):
    command = [root / "usr/bin/fangate", "-c", root / "etc/fangate/gateway.conf"]
    variables = {**os.environ, "FANGATE_ADDRESS": "127.0.0.1:0"}
    process = subprocess.Popen(command, cwd=root, env=variables, stderr=subprocess.PIPE, text=True)
    cleanup.enter_context(process)
    cleanup.callback(process.kill)
    address = next(line for line in process.stderr if "listening on" in line).split()[-1]
    assert curl("-d", "", f"{address}/grpc.health.v1.Health/Check") == b'{"status":"SERVING"}\n'
    process.terminate()
    assert process.wait(PATIENCE) == 0


def test_the_debian_package_is_whole_and_serves(tmp_path, cleanup):
    run("dpkg-shlibdeps", "--version")
    package = run(ROOT / "deploy/debian/package", BINARY, tmp_path, text=True).strip()
    assert re.fullmatch(r"fangate_[\d.]+_\w+\.deb", Path(package).name)
    root = tmp_path / "root"
    run("dpkg-deb", "--raw-extract", package, root)

    assert (root / "DEBIAN/conffiles").read_text() == "/etc/fangate/gateway.conf\n"
    unit = root / "usr/lib/systemd/system/fangate.service"
    assert unit.read_text() == (ROOT / "deploy/fangate.service").read_text()
    protos = [f"fangate/v1/{name}.proto" for name in ["engine", "fanout"]]
    protos += [f"grpc/{name}/v1/{name}.proto" for name in ["health", "reflection"]]
    run("protoc", "-I", root / "usr/share/fangate/proto", "-o", tmp_path / "set", *protos, cwd=root)
    sections = run("readelf", "--sections", "--wide", root / "usr/bin/fangate", text=True)
    assert ".text" in sections and not re.search(r"\.symtab|\.debug_", sections)
    assert_declares_what_it_loads(root)
    assert_the_man_page_has_every_flag_and_key(root)
    assert_serves(root, cleanup)
