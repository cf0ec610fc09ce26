import gzip
import io
import json
import resource
import subprocess
import sys
import zipfile

import pytest

import pocketcare
from fuzz.targets import BUNDLES, TARGETS, generate_random_bytes
from pocketcare_export.bundling.packing import create_zip
from support.released import FIXTURES


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("name", TARGETS)
def test_random_corruption_raises_only_pocketcare_errors(name):
    for seed in range(150 if name == "collected" else 600):
        TARGETS[name](generate_random_bytes(seed))


def make_zip_bomb(megabytes=600):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        archive.writestr("manifest.json", BUNDLES["net"]["manifest.json"])
        with archive.open("arrays.bin", "w") as member:
            for _ in range(megabytes):
                member.write(bytes(1 << 20))
    return buffer.getvalue()


def make_edited_bundle(edit_manifest):
    manifest = json.loads(BUNDLES["net"]["manifest.json"])
    return create_zip(BUNDLES["net"] | {"manifest.json": edit_manifest(manifest).encode()})


@pytest.mark.parametrize("coalition_count", [2, 127, 60_000])
def test_load_rejects_invalid_coalition_count(tmp_path, coalition_count):
    path = tmp_path / "edited.pcare"
    path.write_bytes(
        make_edited_bundle(lambda manifest: json.dumps(manifest | {"coalitions": coalition_count}))
    )
    with pytest.raises(pocketcare.BundleError, match="coalitions"):
        pocketcare.load(path)


def test_load_rejects_invalid_metrics():
    with pytest.raises(pocketcare.BundleError, match="metrics"):
        pocketcare.load(
            make_edited_bundle(lambda manifest: json.dumps(manifest | {"metrics": {"auc": "high"}}))
        )


def set_oversized_shape(manifest):
    manifest["arrays"]["net.0.weights"]["shape"] = [10**6, 10**6]
    return json.dumps(manifest)


OVERSIZED_BUNDLES = {
    "inflated": make_zip_bomb,
    "many members": lambda: create_zip({f"{n}": b"" for n in range(70_000)}),
    "deep": lambda: make_edited_bundle(lambda _: "[" * 2_000_000),
    "long manifest": lambda: make_edited_bundle(
        lambda manifest: json.dumps(manifest) + " " * 5_000_000
    ),
    "huge shape": lambda: make_edited_bundle(set_oversized_shape),
}


def run_with_resource_limits(*command, program=("-m", "pocketcare.cli")):
    """Run `command` with 500 MB of address space and 2 s of CPU time.

    Return the exit code and stderr.
    """

    def set_resource_limits():
        resource.setrlimit(resource.RLIMIT_AS, (500 << 20,) * 2)
        resource.setrlimit(resource.RLIMIT_CPU, (2, 2))

    process = subprocess.run(
        [sys.executable, *program, *command],
        preexec_fn=set_resource_limits,
        capture_output=True,
        text=True,
    )
    return process.returncode, process.stderr


@pytest.mark.parametrize("name", OVERSIZED_BUNDLES)
def test_oversized_bundle_is_rejected_within_memory_limit(tmp_path, name):
    (tmp_path / "large.pcare").write_bytes(OVERSIZED_BUNDLES[name]())
    exit_code, stderr = run_with_resource_limits("inspect", tmp_path / "large.pcare")
    assert (exit_code, stderr.count("\n")) == (2, 1)


OVERSIZED_TABLES = {
    "line.csv": (lambda: b"age," * 3_000_000, "line 1 has over"),
    "line.csv.gz": (lambda: gzip.compress(b"age" * 1_000_000) * 1000, "line 1 has over"),
    "wide.csv": (lambda: (b"a," * 400_000 + b"\n") * 60, "16,384 columns"),
    "keys.jsonl": (lambda: b"".join(b'{"%d": 1}\n' % n for n in range(10**6)), "16,384 columns"),
    "inflated.xlsx": (lambda: make_zip_bomb(1030), "over 1 GB"),
}


@pytest.mark.parametrize("name", OVERSIZED_TABLES)
def test_oversized_table_is_rejected_within_memory_limit(tmp_path, name):
    make_content, expected_message = OVERSIZED_TABLES[name]
    (tmp_path / name).write_bytes(make_content())
    exit_code, stderr = run_with_resource_limits("predict", FIXTURES / "net.pcare", tmp_path / name)
    assert (exit_code, expected_message in stderr) == (2, True)


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [("# long\n" * 10**7, "larger than 1 MB"), ("a = " + "[" * 10**6, "not valid TOML")],
    ids=["long", "deep"],
)
def test_oversized_spec_is_rejected_within_memory_limit(tmp_path, text, expected_message):
    (spec_path := tmp_path / "spec.toml").write_text(text)
    command = ("build", spec_path, "--data", "rows.csv", "-o", tmp_path / "model.pcare")
    exit_code, stderr = run_with_resource_limits(*command, program=("-m", "pocketcare_export.cli"))
    assert (exit_code, expected_message in stderr) == (2, True)
