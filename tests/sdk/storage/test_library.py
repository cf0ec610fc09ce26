import io
import json
import sqlite3
import sys
import zipfile

import numpy as np
import pytest

import pocketcare
from pocketcare import BundleError, InputError, Installed, Library, OlderVersionError, StorageError
from pocketcare.bundle.archive import read_members
from pocketcare.bundle.keys import parse_key
from pocketcare_export.bundling.packing import create_zip
from pocketcare_export.cli import main
from support.factories import copy_bundle_with_version
from support.released import FIXTURES, PERSON

MODEL_NAME = "simulated-patients"


@pytest.fixture
def bundle_factory(trees_path, tmp_path):
    return lambda version_number, **changes: copy_bundle_with_version(
        trees_path, tmp_path, version_number, **changes
    )


@pytest.fixture
def public_key(tmp_path):
    assert main(["keygen", str(tmp_path / "programme")]) == 0
    return (tmp_path / "programme.pub").read_text()


def sign_bundle(path, key_name="programme"):
    assert main(["sign", str(path), "--key", str(path.parent / f"{key_name}.key")]) == 0
    return path


def test_library_installs_lists_and_rolls_back(tmp_path, bundle_factory):
    library = Library(tmp_path / "device", allow_unsigned=True)
    assert library.models() == ()
    for version_number in range(1, 6):
        library.install(bundle_factory(version_number))
    assert Library(tmp_path / "device", allow_unsigned=True).models() == (
        Installed(MODEL_NAME, 5, 4),
    )
    assert [library.roll_back(MODEL_NAME), library.roll_back(MODEL_NAME)] == [
        Installed(MODEL_NAME, 4, 3),
        Installed(MODEL_NAME, 3, None),
    ]
    assert library.load(MODEL_NAME).version == 3
    with pytest.raises(BundleError, match="no earlier version"):
        library.roll_back(MODEL_NAME)
    with pytest.raises(BundleError, match=f"did you mean '{MODEL_NAME}'"):
        library.load(MODEL_NAME[:-1])


def test_install_rejects_implicit_downgrade_and_modified_version(tmp_path, bundle_factory):
    library = Library(tmp_path, allow_unsigned=True)
    assert library.install(bundle_factory(2)) == library.install(bundle_factory(2))
    with pytest.raises(OlderVersionError):
        library.install(bundle_factory(1))
    with pytest.raises(BundleError, match="give this one a new version"):
        library.install(bundle_factory(2, max_blanks=0), allow_older=True)
    assert library.install(bundle_factory(1), allow_older=True) == Installed(MODEL_NAME, 1, 2)


def test_install_only_if_new_preserves_rollback(tmp_path, bundle_factory):
    library = Library(tmp_path, allow_unsigned=True)
    library.install(bundle_factory(1))
    library.install(bundle_factory(2), only_if_new=True)
    library.roll_back(MODEL_NAME)
    assert library.install(bundle_factory(2), only_if_new=True).version == 1
    assert library.install(bundle_factory(2)).version == 2


def test_install_leaves_library_unchanged_on_self_test_failure(tmp_path, bundle_factory):
    library = Library(tmp_path, allow_unsigned=True)
    library.install(bundle_factory(1))
    corrupt_path = bundle_factory(2, arrays={"trees.bias": np.array([5.0])})
    with pytest.raises(BundleError, match="self-test"):
        library.install(corrupt_path)
    assert library.models() == (Installed(MODEL_NAME, 1, None),)


def test_signature_is_trusted_only_with_matching_key(tmp_path, bundle_factory, public_key):
    path = sign_bundle(bundle_factory(1))
    signature_statuses = [
        pocketcare.load(path, trusted_keys=keys).signature
        for keys in (None, public_key, [bytes(32), public_key])
    ]
    assert signature_statuses == ["unchecked", "trusted", "trusted"]
    assert (tmp_path / "programme.key").stat().st_mode & 0o077 == 0
    assert main(["keygen", str(tmp_path / "programme")]) == 2
    with pytest.raises(InputError, match="not a signing-public key"):
        pocketcare.load(path, trusted_keys=(tmp_path / "programme.key").read_text())


def create_bit_flipper(member_name):
    def flip_bit(members):
        content = bytearray(members[member_name])
        content[len(content) // 2] ^= 1
        return create_zip(members | {member_name: bytes(content)})

    return flip_bit


def duplicate_member(members):
    buffer = io.BytesIO(create_zip(members))
    with zipfile.ZipFile(buffer, "a") as archive, pytest.warns(UserWarning, match="Duplicate"):
        archive.writestr("model.onnx", members["model.onnx"])
    return buffer.getvalue()


@pytest.mark.parametrize(
    "tamper",
    [
        *map(
            create_bit_flipper,
            ["manifest.json", "arrays.bin", "model.onnx", "model.tflite", "signature.bin"],
        ),
        lambda members: create_zip(members | {"trusted.pub": b"a key on the card"}),
        lambda members: create_zip({k: v for k, v in members.items() if k != "signature.bin"}),
        lambda members: create_zip({k: v for k, v in members.items() if k != "model.onnx"}),
        lambda members: create_zip(members | {"signature.bin": b"short"}),
        duplicate_member,
    ],
)
def test_install_rejects_tampered_bundle(tmp_path, bundle_factory, public_key, tamper):
    library = Library(tmp_path, [public_key])
    path = sign_bundle(bundle_factory(1))
    members = read_members(path)
    path.write_bytes(tamper(members))
    with pytest.raises(BundleError):
        library.install(path)
    assert library.models() == ()
    path.write_bytes(create_zip(members))
    assert library.install(path).version == 1


def test_install_fails_closed_with_wrong_key_no_key_or_no_pynacl(
    tmp_path, bundle_factory, public_key, monkeypatch
):
    main(["keygen", str(tmp_path / "other")])
    for keys, path in (
        ([public_key], sign_bundle(bundle_factory(1), "other")),
        ([], sign_bundle(bundle_factory(2))),
    ):
        with pytest.raises(BundleError, match="not signed by a trusted key"):
            Library(tmp_path, keys).install(path)
    monkeypatch.setitem(sys.modules, "nacl.signing", None)
    with pytest.raises(BundleError, match=r"\[sign\]"):
        Library(tmp_path, [public_key]).install(path)


def test_trusted_keys_apply_to_previously_installed_bundles(tmp_path, bundle_factory, public_key):
    Library(tmp_path, allow_unsigned=True).install(bundle_factory(1))
    Library(tmp_path, allow_unsigned=True).install(bundle_factory(2))
    strict_library = Library(tmp_path, [public_key])
    with pytest.raises(BundleError, match="not signed"):
        strict_library.load(MODEL_NAME)
    strict_library.install(sign_bundle(bundle_factory(2)), only_if_new=True)
    with pytest.raises(BundleError, match="not signed"):
        strict_library.roll_back(MODEL_NAME)
    assert strict_library.load(MODEL_NAME).predict(PERSON).high


def test_library_rejects_newer_schema_without_writing(tmp_path):
    Library(tmp_path, allow_unsigned=True)
    connection = sqlite3.connect(tmp_path / "models.db")
    connection.execute("PRAGMA user_version = 9")
    connection.close()
    original_bytes = (tmp_path / "models.db").read_bytes()
    with pytest.raises(StorageError, match=r"schema 9.*up to 1"):
        Library(tmp_path, allow_unsigned=True)
    assert (tmp_path / "models.db").read_bytes() == original_bytes


def test_sign_sets_signer_and_preserves_digest(tmp_path, trees_path, public_key):
    path = copy_bundle_with_version(trees_path, tmp_path, 1)
    unsigned_model = pocketcare.load(path)
    signed_model = pocketcare.load(sign_bundle(path))
    assert (unsigned_model.signer, signed_model.signer) == (
        "",
        parse_key(public_key, "signing-public").hex(),
    )
    assert (signed_model.digest, signed_model.signature) == (unsigned_model.digest, "unchecked")


@pytest.mark.parametrize(
    "tamper",
    [
        lambda members: members | {"manifest.json": members["manifest.json"] + b" "},
        lambda members: members | {"signer.json": members["signer.json"] + b" "},
        lambda members: members | {"signer.json": b"[" * 9999},
        lambda members: {name: data for name, data in members.items() if name != "signer.json"},
        lambda members: {name: data for name, data in members.items() if name != "signature.bin"},
    ],
)
def test_load_rejects_invalid_signature_without_trusted_keys(
    tmp_path, trees_path, public_key, tamper
):
    members = read_members(sign_bundle(copy_bundle_with_version(trees_path, tmp_path, 1)))
    with pytest.raises(BundleError, match="damaged"):
        pocketcare.load(create_zip(tamper(members)))


def corrupt_stored_bundle(directory, version_number, location):
    """Flip one bit of a stored bundle at `location`, a byte offset or a member name."""
    connection = sqlite3.connect(directory / "models.db")
    query = "SELECT content FROM models WHERE version = ?"
    content = bytearray(connection.execute(query, (version_number,)).fetchone()[0])
    content[
        content.index(location.encode()) + len(location) + 9
        if isinstance(location, str)
        else location
    ] ^= 1
    connection.execute("UPDATE models SET content = ? WHERE version = ?", (content, version_number))
    connection.commit()
    connection.close()


@pytest.mark.parametrize(
    "location", ["arrays.bin", "manifest.json", "signer.json", "signature.bin", -22]
)
@pytest.mark.parametrize("has_keys", [False, True])
def test_reinstall_repairs_corrupt_signed_bundle(
    tmp_path, bundle_factory, public_key, location, has_keys
):
    library = Library(tmp_path, [public_key] if has_keys else None, allow_unsigned=True)
    path = sign_bundle(bundle_factory(1))
    library.install(path)
    corrupt_stored_bundle(tmp_path, 1, location)
    with pytest.raises(BundleError):
        library.load(MODEL_NAME)
    library.install(path, only_if_new=True)
    assert library.load(MODEL_NAME).signer


def test_corruption_allows_no_downgrade_and_repair_preserves_order(tmp_path, bundle_factory):
    library = Library(tmp_path, allow_unsigned=True)
    for version_number in (2, 3):
        library.install(bundle_factory(version_number))
        corrupt_stored_bundle(tmp_path, version_number, "arrays.bin")
    with pytest.raises(OlderVersionError):
        library.install(bundle_factory(1))
    assert library.install(bundle_factory(2), only_if_new=True) == Installed(MODEL_NAME, 3, 2)
    library.install(bundle_factory(3))
    assert library.load(MODEL_NAME).version == 3
    assert library.roll_back(MODEL_NAME).version == 2


@pytest.mark.parametrize("untrusted_version", [20250101, 2, 1])
def test_untrusted_version_does_not_block_trusted_install(
    tmp_path, bundle_factory, public_key, untrusted_version
):
    Library(tmp_path, allow_unsigned=True).install(bundle_factory(untrusted_version, max_blanks=0))
    strict_library = Library(tmp_path, [public_key])
    path = sign_bundle(bundle_factory(2))
    strict_library.install(path, only_if_new=True)
    assert strict_library.load(MODEL_NAME).digest == pocketcare.load(path).digest
    with pytest.raises(OlderVersionError):
        strict_library.install(sign_bundle(bundle_factory(1)))


def test_install_of_signed_copies_activates_newest_version(tmp_path, bundle_factory, public_key):
    for version_number in (1, 2):
        Library(tmp_path, allow_unsigned=True).install(bundle_factory(version_number))
    strict_library = Library(tmp_path, [public_key])
    for version_number in (1, 2):
        strict_library.install(sign_bundle(bundle_factory(version_number)), only_if_new=True)
    assert strict_library.load(MODEL_NAME).version == 2


@pytest.mark.parametrize("scenario", ["nothing", "roll back", "rot"])
def test_install_requires_same_signer_for_update(tmp_path, bundle_factory, public_key, scenario):
    main(["keygen", str(tmp_path / "other")])
    library = Library(tmp_path, allow_unsigned=True)
    library.install(bundle_factory(1))
    library.install(sign_bundle(bundle_factory(2)))
    if scenario == "roll back":
        library.roll_back(MODEL_NAME)
    elif scenario == "rot":
        corrupt_stored_bundle(tmp_path, 2, "arrays.bin")
    expected_models = library.models()
    for version_number in (2, 3):
        with pytest.raises(BundleError, match="is unsigned"):
            library.install(bundle_factory(version_number), allow_older=True)
        with pytest.raises(BundleError, match="another signer"):
            library.install(sign_bundle(bundle_factory(version_number), "other"), allow_older=True)
    assert library.models() == expected_models
    assert library.install(sign_bundle(bundle_factory(3))).version == 3
    other_key_library = Library(tmp_path, [(tmp_path / "other.pub").read_text()])
    assert other_key_library.install(sign_bundle(bundle_factory(4), "other")).version == 4
    with pytest.raises(BundleError, match="another signer"):
        library.install(sign_bundle(bundle_factory(5)))


@pytest.mark.parametrize("formats", [(1, 2), (2, 1)])
def test_signer_pinning_applies_across_formats(tmp_path, public_key, formats):
    def create_signed_bundle(version_number, signer):
        path = copy_bundle_with_version(FIXTURES / "logistic.pcare", tmp_path, version_number)
        members = read_members(path)
        manifest = json.loads(members["manifest.json"])
        manifest |= {"format": formats[version_number - 1], "requires": ["net"]}
        path.write_bytes(create_zip(members | {"manifest.json": json.dumps(manifest).encode()}))
        return sign_bundle(path, signer)

    main(["keygen", str(tmp_path / "other")])
    library = Library(tmp_path, allow_unsigned=True)
    library.install(create_signed_bundle(1, "programme"))
    with pytest.raises(BundleError, match="another signer"):
        library.install(create_signed_bundle(2, "other"))
    assert library.install(create_signed_bundle(2, "programme")).version == 2


def test_library_loads_signed_model_but_rejects_update_without_pynacl(
    tmp_path, bundle_factory, public_key, monkeypatch
):
    library = Library(tmp_path, allow_unsigned=True)
    first_path = sign_bundle(bundle_factory(1))
    second_path = sign_bundle(bundle_factory(2))
    monkeypatch.setitem(sys.modules, "nacl.signing", None)
    assert library.install(first_path) == library.install(first_path)
    with pytest.raises(BundleError, match=r"\[sign\]"):
        library.install(second_path)
    assert library.load(MODEL_NAME).version == 1
