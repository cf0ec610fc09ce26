import gc
import json
import subprocess
import sys
import zipfile
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest
from ai_edge_litert.interpreter import Interpreter
from sklearn.ensemble import RandomForestClassifier

import pocketcare
from pocketcare import BundleError
from pocketcare.bundle.archive import read_bundle
from pocketcare.inference.backends import BACKENDS, import_onnxruntime
from pocketcare_export.bundling.packing import create_zip, pack_bundle
from support.factories import build_test_bundle, make_patient_spec, simulate_patients
from support.released import PERSON


def read_archive_members(path):
    with zipfile.ZipFile(path) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def load_bytes(tmp_path, content, backend="auto"):
    (tmp_path / "edited.pcare").write_bytes(content)
    return pocketcare.load(tmp_path / "edited.pcare", backend)


@pytest.mark.parametrize("backend", BACKENDS)
def test_backends_agree_across_threads(bundle_path, model, backend):
    backend_model = pocketcare.load(bundle_path, backend)
    rows = simulate_patients(300, seed=2).to_dict("records")
    expected = model.predict_many(rows).risk
    with ThreadPoolExecutor(4) as pool:
        row_risks = [result.risk for result in pool.map(backend_model.predict, rows)]
    np.testing.assert_allclose(row_risks, expected, atol=1e-5)
    np.testing.assert_allclose(backend_model.predict_many(rows).risk, expected, atol=1e-5)


def test_standard_runtimes_match_sdk_with_documented_input_layout(bundle_path, model):
    files = read_archive_members(bundle_path)
    table = simulate_patients(200, seed=3)
    table.loc[::7, "temperature"] = np.nan
    manifest = json.loads(files["manifest.json"])
    columns = [
        table[field["name"]].astype(str).map(field["values"].index)
        if "values" in field
        else table[field["name"]]
        for field in manifest["fields"]
    ]
    answers = np.stack(columns, 1).astype(np.float32)
    session = import_onnxruntime().InferenceSession(files["model.onnx"])
    interpreter = Interpreter(model_content=files["model.tflite"])
    interpreter.resize_tensor_input(0, answers.shape)
    interpreter.allocate_tensors()
    interpreter.set_tensor(0, answers)
    interpreter.invoke()
    for probabilities in (
        session.run(["probabilities"], {"answers": answers})[0],
        interpreter.get_tensor(interpreter.get_output_details()[0]["index"]),
    ):
        risk = probabilities[:, manifest["outcome"]["classes"].index("1")]
        np.testing.assert_allclose(risk, model.predict_many(table).risk, atol=1e-5)
    onnx.checker.check_model(files["model.onnx"], full_check=True)


def test_tree_traversal_matches_teacher_for_deep_forest(tmp_path):
    table = simulate_patients()
    names = ["age", "systolic", "temperature"]
    forest = RandomForestClassifier(5, random_state=0).fit(table[names], table.died)
    spec = make_patient_spec(
        features={n: {"type": "number"} for n in names}, allow_small_leaves=True
    )
    model = pocketcare.load(build_test_bundle(tmp_path, spec, table, teacher=forest)[0], "numpy")
    assert model._scorer.device_model.forest.max_depth > 16
    expected = forest.predict_proba(table[names])[:, 1]
    np.testing.assert_allclose(model.predict_many(table).risk, expected, atol=1e-6)


def test_sdk_imports_only_numpy_and_opens_no_socket(bundle_path):
    program = f"""
import sys
before = set(sys.modules)
sys.addaudithook(lambda event, args: event.startswith("socket.") and sys.exit(event))
import pocketcare
model = pocketcare.load({str(bundle_path)!r})
model.predict({PERSON}), model.advise({PERSON}), model.explain({PERSON})
loaded = {{name.split(".")[0] for name in set(sys.modules) - before}} - sys.stdlib_module_names
print(*sorted(name for name in loaded if "cython" not in name and name[0] != "_"))
"""
    assert (
        subprocess.check_output([sys.executable, "-c", program], text=True) == "numpy pocketcare\n"
    )


@pytest.mark.parametrize("member", ["arrays.bin", "model.onnx", "model.tflite", "extra.txt"])
def test_load_rejects_modified_or_added_member(bundle_path, tmp_path, member):
    files = read_archive_members(bundle_path)
    files[member] = files.get(member, b"")[:-1] + b"\x55"
    with pytest.raises(BundleError, match=f"{member} fails its checksum"):
        load_bytes(tmp_path, create_zip(files))


@pytest.mark.parametrize("backend", BACKENDS)
def test_load_fails_self_test_on_output_mismatch(bundle_path, tmp_path, backend):
    bundle = read_bundle(bundle_path)
    bundle.arrays["self_test.outputs"] = bundle.arrays["self_test.outputs"] + np.float32(0.001)
    with pytest.raises(BundleError, match=f"self-test on {backend}"):
        load_bytes(tmp_path, pack_bundle(bundle), backend)


def test_load_reports_both_versions_for_newer_format(bundle_path, tmp_path):
    bundle = read_bundle(bundle_path)
    bundle.manifest["format"] = 99
    with pytest.raises(BundleError, match=r"format 99.*format 2: update the app"):
        load_bytes(tmp_path, pack_bundle(bundle))


def test_manifest_declares_format_2_and_required_capabilities(bundle_path, churn_build):
    manifests = [
        json.loads(read_archive_members(file)["manifest.json"])
        for file in (bundle_path, churn_build[0])
    ]
    assert [manifest["format"] for manifest in manifests] == [2, 2]
    assert manifests[0]["model"]["form"] in manifests[0]["requires"]
    assert {"activity", "generator", "weeks", "net"} <= set(manifests[1]["requires"])


@pytest.mark.parametrize(
    ("requires", "message"),
    [
        (["net", "telepathy"], "needs 'telepathy'.*update the app"),
        ("net", "malformed"),
        ([[]], "malformed"),
    ],
)
def test_load_rejects_unknown_or_malformed_requires(bundle_path, tmp_path, requires, message):
    bundle = read_bundle(bundle_path)
    bundle.manifest["requires"] = requires
    with pytest.raises(BundleError, match=message):
        load_bytes(tmp_path, pack_bundle(bundle))


def test_load_rejects_truncated_or_missing_file(bundle_path, tmp_path):
    content = bundle_path.read_bytes()
    for size in (0, 10, len(content) // 2, len(content) - 1):
        with pytest.raises(BundleError):
            load_bytes(tmp_path, content[:size])
    with pytest.raises(BundleError, match="cannot open"):
        pocketcare.load(tmp_path / "absent.pcare")


def test_load_rejects_unsigned_bundle_with_trusted_keys(bundle_path):
    with pytest.raises(BundleError, match="not signed"):
        pocketcare.load(bundle_path, trusted_keys=[bytes(32)])


def test_load_rejects_onnx_external_data(net_path, tmp_path, monkeypatch):
    bundle = read_bundle(net_path)
    graph = onnx.load_from_string(bundle.files["model.onnx"])
    tensor = max(graph.graph.initializer, key=lambda tensor: len(tensor.raw_data))
    (tmp_path / "outside.bin").write_bytes(tensor.raw_data)
    onnx.external_data_helper.set_external_data(tensor, "outside.bin")
    tensor.ClearField("raw_data")
    bundle.files["model.onnx"] = graph.SerializeToString()
    monkeypatch.chdir(tmp_path)
    with pytest.raises(BundleError, match="onnx cannot run"):
        load_bytes(tmp_path, pack_bundle(bundle), "onnx")


def test_load_reports_install_command_for_missing_runtime(bundle_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    with pytest.raises(BundleError, match=r'pip install ".\[onnx\]"'):
        pocketcare.load(bundle_path, "onnx")


def test_repeated_calls_do_not_leak_memory(model):
    rows = simulate_patients(600, seed=5).to_dict("records")

    def count_blocks_after_calls(input_rows):
        for row in input_rows:
            model.predict(row), model.explain(row), model.advise(row)
        gc.collect()
        # CPython caches up to 4,096 attribute names that numpy looks up, keyed by address.
        sys._clear_internal_caches()
        return sys.getallocatedblocks()

    initial_block_count = count_blocks_after_calls(rows[:100])
    assert count_blocks_after_calls(rows[100:]) - initial_block_count < 50
