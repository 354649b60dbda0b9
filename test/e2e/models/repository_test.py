"""The folder of models: its layouts, config.pbtxt, reloads, and memory."""

import random
import re
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy
import onnx
import pytest

from admin_support import ADMIN, HOSTILE, Admin
from engine_support import builtin_message, refusal
from gateway import IS_SANITIZED, Gateway, eventually
from models_support import (
    ROUTES, Models, adder, floats, identity, infer_request, integers, lookup, model, needs_runtime,
    node, outputs_of, save, value)

pytest_plugins = ["models_support", "config_support", "browser"]
pytestmark = needs_runtime

ZEROS, MIB = floats([0, 0]), 1 << 20


def amount(server, name="m", **fields):
    return server.infer(name, ZEROS, **fields)[0][0]


def test_both_layouts_are_served_and_the_highest_version_is_the_default(models):
    server = models({"flat.onnx": adder(7), "m/2/model.onnx": adder(2), "m/10/model.onnx": adder(10),
                     "m/11/notes.txt": "", "m/old/model.onnx": adder(0), "README.md": "",
                     "._flat.onnx": "junk"})
    assert server.index() == {"flat/1": "READY", "m/10": "READY", "m/2": "READY"}
    assert server.ask("ModelReady", name="m").ready and server.loaded() == set()
    assert (amount(server, "flat"), amount(server), amount(server, model_version="2")) == (7, 10, 2)
    assert server.loaded() == {"flat/1", "m/10", "m/2"}
    metadata = server.ask("ModelMetadata", name="m")
    assert (metadata.versions, metadata.platform) == (["2", "10"], "onnxruntime_onnx")
    assert [(x.name, x.datatype, x.shape) for x in metadata.inputs] == [("x", "FP32", [-1, 2])]
    assert refusal(amount, server, model_version="3") == (
        "NOT_FOUND", 'model "m" has no version "3"; it has 10, 2')


def test_a_callers_name_never_becomes_a_path(models, tmp_path):
    save(tmp_path, "secret.onnx", adder(1))
    server = models({"m/1/model.onnx": adder(1), ".hidden.onnx": adder(1)})
    for name in "../secret", str(tmp_path / "secret"), "m/1/model", "m/../m", "m\0", ".hidden", "":
        assert refusal(amount, server, name)[0] == "NOT_FOUND"
        assert refusal(server.ask, "RepositoryModelLoad", model_name=name)[0] == "NOT_FOUND"
        assert not server.ask("ModelReady", name=name).ready
    assert refusal(amount, server, model_version="../1")[0] == "NOT_FOUND"
    assert refusal(server.get, "model:m/1")[0] == "NOT_FOUND"
    override = {"file:1/model.onnx": builtin_message("inference.ModelRepositoryParameter")()}
    assert "is refused" in refusal(
        server.ask, "RepositoryModelLoad", model_name="m", parameters=override)[1]


def test_a_broken_model_fails_only_itself_and_says_why(models, folder):
    unknown, whole = identity(), adder(1).SerializeToString()
    unknown.graph.node[0].op_type = "Conjure"
    sequence = identity()
    for end in sequence.graph.input[0], sequence.graph.output[0]:
        end.type.CopyFrom(onnx.helper.make_sequence_type_proto(end.type))
    (folder / "link.onnx").symlink_to("nowhere")
    server = models({
        "m.onnx": whole, "cut.onnx": whole[:40], "empty.onnx": "", "op.onnx": unknown,
        "sequence.onnx": sequence, "bare/model.onnx": whole, "two.onnx": whole,
        "two/1/model.onnx": whole})
    causes = {
        "cut": "protobuf parsing failed", "empty": "its file is empty", "op": "Conjure",
        "sequence": 'input "x" is not a tensor', "bare": "as 1/model.onnx",
        "two": "two files have its name", "link": "No such file"}
    for name, cause in causes.items():
        for _ in range(2):
            code, message = refusal(amount, server, name)
            assert (code, cause in message) == ("FAILED_PRECONDITION", True), message
            assert message.startswith(f'model "{name}" version 1 is unavailable: ')
        assert cause in server.index()[f"{name}/1"] and not server.ask("ModelReady", name=name).ready
    assert server.index(ready=True) == {"m/1": "READY"} and server.ask("ServerReady").ready
    assert amount(server) == 1 and server.loaded() == {"m/1"}
    save(folder, "cut.onnx", whole)
    server.gateway.reload()
    assert amount(server, "cut") == 1


# config.pbtxt.

CONFIG = """\
# As people write them.
name: "m"
platform: 'onnxruntime' "_onnx"
max_batch_size : 8
input [
  { name: "x", data_type: TYPE_FP32, format: FORMAT_NCHW, dims: [ 3 ] }
]
output { name: "\\x79" data_type: TYPE_FP32 dims: -1 label_filename: "labels.txt" };
instance_group [ { count: 2 kind: KIND_CPU } ]
dynamic_batching < preferred_batch_size: [4, 8] >
parameters { key: "intra_op_thread_count" value: { string_value: "0" } }
"""


@pytest.mark.parametrize("text", [CONFIG, "\ufeff" + CONFIG.replace("\n", "\r\n"),
                                  CONFIG.replace("\n", "\r")])
def test_a_config_narrows_the_inputs_and_outputs(models, text):
    two = model([node("Neg", "x", "y"), node("Abs", "x", "hidden")], [value("x", "FP32", "nk")],
                [value(name, "FP32", "nk") for name in ("hidden", "y")])
    server = models({"m/1/model.onnx": two, "m/config.pbtxt": text})
    config = server.ask("ModelConfig", name="m").config
    assert (config.max_batch_size, config.input[0].dims, config.input[0].format) == (8, [3], 2)
    assert [(one.name, one.data_type, one.dims) for one in config.output] == [("y", 11, [-1])]
    response = server.ask("ModelInfer", **infer_request("m", floats([1, 2, 3])))
    assert {k: v.tolist() for k, v in outputs_of(response).items()} == {"y": [[-1, -2, -3]]}
    assert "is FP32 [-1, 3], not FP32 [1, 2]" in refusal(amount, server)[1]


def test_a_config_that_cannot_be_honoured_makes_its_model_unavailable(models):
    tensor = 'input {name: "x" data_type: TYPE_FP32 dims: [-1, 2] %s}'
    cases = {
        "sequence_batching {}": "line 1: sequence_batching is not supported",
        "\nensemble_scheduling {step []}": "line 2: ensemble_scheduling is not supported",
        'platform: "ensemble"': "platform: ensemble is not supported",
        'backend: "python"': "backend: python is not supported",
        "model_transaction_policy {decoupled: True}": "decoupled: True is not supported",
        tensor % "reshape {shape: []}": "reshape is not supported",
        "max_batchsize: 8": "max_batchsize: 8 is not a setting",
        "max_batch_size: 8 max_batch_size: 0": "is given twice",
        'max_batch_size: "8"': "needs a whole number",
        'name: "other"': "name: other differs from the name of the model's folder",
        'default_model_filename: "../../x.onnx"': "must be the name of a file",
        "version_policy {specific {versions: 5}}": "none of the versions",
        "input {": "line 1: expected } before the end",
        "name: “m”": 'line 1: expected a value, got "“"',
        "max_batch_size: 8".encode("utf-16"): "is not UTF-8",
        (tensor % "").replace("FP32", "INT8"): 'does not match: the model\'s input "x" is FP32',
        (tensor % "").replace('"x"', '"z"'): 'does not match: the model has no input "z"',
    }
    files = {"m.onnx": adder(1)}
    for i, text in enumerate(cases):
        files.update({f"c{i}/config.pbtxt": text, f"c{i}/1/model.onnx": adder(1)})
    server = models(files)
    for i, cause in enumerate(cases.values()):
        code, message = refusal(amount, server, f"c{i}")
        assert (code, cause in message) == ("FAILED_PRECONDITION", True), message
    assert amount(server) == 1


@pytest.mark.parametrize("policy, versions", [
    ("all {}", [3, 2, 1]), ("latest {num_versions: 2}", [3, 2]), ("specific {versions: [1]}", [1])])
def test_a_version_policy_chooses_the_versions(models, policy, versions):
    files = {f"m/{i}/net.onnx": adder(i) for i in (1, 2, 3)}
    config = f'version_policy: {{ {policy} }} default_model_filename: "net.onnx"'
    server = models({**files, "m/config.pbtxt": config})
    assert list(server.index()) == [f"m/{i}" for i in versions] and amount(server) == versions[0]


# Changes.


def test_new_versions_take_over_on_a_reload_with_no_failed_call(models, folder):
    server = models({"m/1/model.onnx": adder(1), "same.onnx": adder(0)})
    requests, replies = server.stream()
    amount(server, "same")
    is_done = threading.Event()

    def keep_calling():
        seen = [1]
        while not is_done.is_set():
            seen.append(amount(server))
        return seen

    with ThreadPoolExecutor(4) as pool:
        callers = [pool.submit(keep_calling) for _ in range(4)]
        try:
            for version in range(2, 6):
                save(folder, f"m/{version}/model.onnx", adder(version))
                shutil.rmtree(folder / f"m/{version - 1}")
                assert "reloaded" in server.gateway.reload()
                requests.put(infer_request("m", ZEROS))
                assert next(replies).infer_response.model_version == str(version)
        finally:
            is_done.set()
            requests.put(None)
    assert all(caller.result() == sorted(caller.result()) for caller in callers)
    assert server.loaded() == {"m/5", "same/1"} and server.statistics("same").inference_count == 1


def test_a_replaced_file_takes_over_only_at_a_reload(models, folder):
    server = models({"m.onnx": adder(1), "other.onnx": adder(1)})
    save(folder, "m.onnx", adder(2))
    (folder / "other.onnx").write_bytes(lookup(floats(1)).SerializeToString())
    assert amount(server) == 1
    assert "changed after they were opened; reload" in refusal(amount, server, "other")[1]
    server.gateway.reload()
    assert amount(server) == 2 and server.infer("other", integers(0)) == [1]


def test_flags_serve_a_folder_and_a_reload_rescans_it(cleanup, folder):
    save(folder, "m.onnx", adder(1))
    gateway = Gateway(["--listen", "127.0.0.1:0", "--models", folder])
    cleanup.callback(gateway.stop)
    save(folder, "new.onnx", adder(2))
    assert "reloaded" in gateway.reload()
    assert (amount(Models(gateway)), amount(Models(gateway), "new")) == (1, 2)
    folder.rename(folder.with_name("gone"))
    assert "the reload failed: the folder of models cannot be read" in gateway.reload()
    assert amount(Models(gateway)) == 1


def test_load_finds_one_new_model_and_unload_frees_it(models, folder):
    server = models({"a.onnx": adder(0), "z.onnx": adder(0)})
    save(folder, "m/3/model.onnx", adder(3))
    save(folder, "mm.onnx", adder(0))
    server.ask("RepositoryModelLoad", model_name="m")
    assert list(server.index()) == ["a/1", "m/3", "z/1"] and server.loaded() == {"m/3"}
    server.ask("RepositoryModelUnload", model_name="m")
    assert server.devices()["cpu:0"].used_bytes == 0 and server.index()["m/3"] == "unloaded"
    assert not server.ask("ModelReady", name="m").ready
    assert amount(server) == 3 and server.ask("ModelReady", name="m").ready


# Memory.


def table_of(number, size):
    return lookup(numpy.full(size // 4, number, "f4"))


def test_memory_is_what_the_session_takes_and_not_the_files_size(models, folder):
    ends = [value("x", "INT64", ["n"])], [value("y", "FP32", ["n"])]
    nodes = [node("ConstantOfShape", "size", "table"), node("Gather", "table x", "y")]
    padded = adder(1)
    unused = onnx.numpy_helper.from_array(numpy.zeros(4 * MIB, "f4"), "unused")
    padded.graph.initializer.append(unused)
    onnx.save(table_of(3, 4 * MIB), str(folder / "external.onnx"), save_as_external_data=True,
              location="external.onnx.data")
    server = models({"folded.onnx": model(nodes, *ends, size=integers(2 * MIB)),
                     "huge.onnx": model(nodes, *ends, size=integers(8 * MIB)),
                     "padded.onnx": padded}, 'devices: {"cpu:0": {memory: 14MiB}}')
    assert server.infer("folded", integers(5)) == [0] and amount(server, "padded") == 1
    assert server.infer("external", integers(5)) == [3]
    sizes = {name: one.size_bytes / MIB for name, one in server.objects().items()}
    assert 8 <= sizes["model:folded/1"] < 9 and sizes["model:padded/1"] < 1
    assert IS_SANITIZED or 4 <= sizes["model:external/1"] < 5  # A sanitizer counts no mapping.
    code, message = refusal(server.infer, "huge", integers(5))
    assert (code, "devices.cpu:0.memory" in message) == ("RESOURCE_EXHAUSTED", True)
    assert server.loaded() == {"folded/1", "padded/1", "external/1"}


def resident_size(gateway):
    status = Path(f"/proc/{gateway.process.pid}/status").read_text()
    return int(re.search(r"RssAnon:\s+(\d+)", status)[1]) << 10


def test_a_hundred_models_share_the_memory_of_ten(models):
    files = {f"m{i}.onnx": table_of(i, 2 * MIB) for i in range(100)}
    server = models(files, 'workers: 2\ndevices: {"cpu:0": {memory: 22MiB, slots: 3}}')
    for number in [*range(10), 0, 10]:
        assert server.infer(f"m{number}", integers(0)) == [number]
    assert server.loaded() == {f"m{i}/1" for i in range(11) if i != 1}
    when_full = resident_size(server.gateway)
    numbers = [*range(100), *random.Random(1).choices(range(100), k=300)]
    with ThreadPoolExecutor(16) as pool:
        answers = pool.map(lambda number: server.infer(f"m{number}", integers(7))[0], numbers)
        assert list(answers) == numbers
    assert IS_SANITIZED or resident_size(server.gateway) < when_full + 4 * MIB
    assert len(server.loaded()) == 10 and server.devices()["cpu:0"].used_bytes <= 22 * MIB


# The configuration and the status page.


def test_the_check_reports_mistakes_in_the_section(check, fangate, folder):
    save(folder, "embedder.onnx", "not read yet")
    start = f"listeners: [127.0.0.1:0]{ROUTES}engine:\n  models: "
    assert check(start + "models") == []
    assert "cannot be used: No such file" in check(start + "modles")[0]
    assert 'did you mean "embedder"?' in check(start + "{path: models, batch: {embeder: 4}}")[0]
    assert "from 1 to" in check(start + "{path: models, batch: {embedder: 0}}")[0]
    save(folder, "m/config.pbtxt", "sequence_batching {}")
    result = fangate("--check", "--listen", "127.0.0.1:0", "--models", folder)
    assert result.returncode == 0 and 'model "m" is unavailable: config.pbtxt' in result.stderr


@pytest.mark.parametrize("guarded, other", [("/inference.", "/v2/"), ("/v2/", "/inference.")])
def test_auth_on_one_form_of_the_protocol_cannot_be_avoided_by_the_other(
        check, folder, tmp_path, guarded, other):
    save(folder, "m.onnx", "")
    (tmp_path / "tokens").write_text("9f2c41d7e0b35a86c1f4d2097be3a5c8\n")
    text = f"""\
listeners: [127.0.0.1:0]
engine: {{models: models}}
routes:
  - {{match: /, upstream: local}}
  - {{match: {guarded}, upstream: local, auth: {{bearer_tokens_file: tokens}}}}
"""
    assert "could be avoided" in check(text)[0]
    assert check(f"{text}  - {{match: {other}, upstream: local}}") == []


def test_the_status_page_shows_the_models(models, page):
    server = models({"m.onnx": adder(1), "idle.onnx": adder(1), f"{HOSTILE}.onnx": "x"}, ADMIN)
    amount(server)
    refusal(amount, server, HOSTILE)
    page.browser.get(f"http://{Admin(server.gateway).address}/")
    eventually(lambda: page.text("#state") == "Serving")
    assert [page.row("models", name)["State"] for name in ("m", "idle", HOSTILE)] == [
        "Loaded", "Not loaded", "Unavailable"]
    assert page.row("models", "m")["Memory"].endswith("KiB")
    assert "protobuf parsing failed" in page.row("models", HOSTILE)["Cause"]
    assert page.evaluate("document.images.length") == 0
