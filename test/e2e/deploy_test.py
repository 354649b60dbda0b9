"""What can be checked of deploy/ with no service manager, container engine or cluster."""

import os
import re
import subprocess

import yaml

from admin_support import Admin
from dns_test import NameServer
from gateway import BINARY, ROOT, eventually
from proxy_support import answer, named, program, run

pytest_plugins = ["rig"]

SERVING = "\x08\x01"  # A reply that passes a health check.
DEPLOY = ROOT / "deploy"
OBJECTS = {
    (one["kind"], one["metadata"]["name"]): one
    for path in DEPLOY.glob("kubernetes/*.yaml")
    for one in yaml.safe_load_all(path.read_text())
}
CONFIGURATION = OBJECTS["ConfigMap", "fangate"]["data"]["gateway.conf"]
POD = OBJECTS["Deployment", "fangate"]["spec"]["template"]
(CONTAINER,) = POD["spec"]["containers"]


def test_the_unit_is_valid_and_hardened(tmp_path):
    unit = tmp_path / "fangate.service"
    text = (DEPLOY / unit.name).read_text()
    unit.write_text(text.replace("/usr/bin/fangate", str(BINARY)))
    assert run("sh", "-c", f"{program('systemd-analyze')} verify {unit} 2>&1") == b""
    run("systemd-analyze", "security", "--offline=true", "--threshold=20", unit)


def test_the_image_has_the_libraries_that_the_binary_links():
    recipe = (DEPLOY / "Dockerfile").read_text()
    linked = re.findall(r"NEEDED +(\S+)", run("objdump", "-p", BINARY, text=True))
    wanted = [f"*/{one}" for one in linked if not re.match(r"lib(c|m|\w+san)\.|ld-", one)]
    assert len(wanted) > 5
    for line in run("dpkg-query", "-S", *wanted, text=True).splitlines():
        assert f" {line.partition(':')[0].removesuffix('t64')} " in recipe


def test_the_manifests_agree_with_the_configuration():
    settings = yaml.safe_load(CONFIGURATION)
    ports = {port["name"]: port["containerPort"] for port in CONTAINER["ports"]}
    assert settings["admin"] == f"0.0.0.0:{ports['admin']}"
    assert settings["listeners"] == [f"0.0.0.0:{ports['grpc']}"]
    assert OBJECTS["Service", "fangate"]["spec"]["selector"] == POD["metadata"]["labels"]
    pause = int(CONTAINER["lifecycle"]["preStop"]["exec"]["command"][1])
    drain = int(settings["drain_timeout"].removesuffix("s"))
    assert POD["spec"]["terminationGracePeriodSeconds"] > pause + drain


def test_the_config_map_finds_shards_and_answers_the_probes(rig, cleanup, tmp_path):
    environment = {**os.environ, "POD_NAMESPACE": "prod"}
    (tmp_path / "as-shipped.conf").write_text(CONFIGURATION)
    run(BINARY, "--check", "-c", tmp_path / "as-shipped.conf", env=environment)

    dns, shard = NameServer(), rig.server(named(SERVING))
    cleanup.callback(dns.close)
    service = OBJECTS["Service", "shards"]["spec"]
    assert service["clusterIP"] == "None"
    dns.names["shards.prod.svc.cluster.local"] = [shard.host]
    text = re.sub(r"0\.0\.0\.0:\d+", "127.0.0.1:0", CONFIGURATION) + dns.setting
    text = text.replace(f":{service['ports'][0]['port']}\n", f":{shard.port}\n")
    gateway = rig.serve(text, env=environment, stdout=subprocess.DEVNULL)
    admin = Admin(gateway)
    for probe in "livenessProbe", "readinessProbe":
        assert admin.get(CONTAINER[probe]["httpGet"]["path"]).status == 200
    eventually(lambda: admin.family("endpoint_up") == {("shards", shard.address): 1})
    states = [one["state"] for one in admin.status()["upstreams"][0]["endpoints"]]
    assert states == ["up", "down", "down"]
    assert answer(rig.client(gateway).call("/example.Search/Describe")) == SERVING
