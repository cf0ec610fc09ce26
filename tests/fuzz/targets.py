"""Fuzz targets shared by the fuzzer and the property tests. Each accepts arbitrary bytes.

Only `PocketCareError` is suppressed, so any other exception is a failure.
"""

import copy
import gzip
import io
import json
import random
import tomllib
import zipfile
from contextlib import suppress
from hashlib import sha256
from pathlib import Path

import duckdb
import numpy as np

import pocketcare
from device.core.forgery import CASES, FORMAT_2_FIXTURES
from fuzz.bundle_target import exercise_model, fuzz_bundle
from fuzz.collect_target import fuzz_collect
from fuzz.data_provider import TEMP_DIRECTORY, FuzzDataProvider
from fuzz.expressions import ANSWER_ROWS, fuzz_expression_text, read_score_bundle_members
from pocketcare import PocketCareError
from pocketcare.bundle.archive import read_members
from pocketcare.tabular.reader import read_table
from pocketcare_export.bundling.packing import create_zip
from pocketcare_export.data.table_dataset import load_dataset
from pocketcare_export.findings import Findings
from pocketcare_export.spec.schema import parse_spec, read_spec
from support.factories import make_patient_spec, simulate_patients
from support.released import FIXTURES

ROOT = Path(__file__).parents[2]
BUNDLES = {"net": read_members(FIXTURES / "net.pcare")}
MODELS = {name: pocketcare.load(FORMAT_2_FIXTURES / f"{name}.pcare") for name in CASES}
COLUMN_DTYPES = [None, "O", "O", "f8", ">f8", "f4", "i8", "u1", "?", "U"]
SPEC_TEXTS = [
    path.read_text(encoding="utf-8") for path in sorted(ROOT.glob("export/examples/*.toml"))
]
TABLE = simulate_patients(150)


def serialize_tables():
    table = TABLE[:4]
    xlsx_buffer = io.BytesIO()
    parquet_path = Path(TEMP_DIRECTORY.name, "sample.parquet")
    table.to_excel(xlsx_buffer, index=False)
    duckdb.from_df(table).write_parquet(str(parquet_path))
    csv_bytes = table.to_csv(index=False).encode()
    return {
        "rows.csv": csv_bytes,
        "survey.csv": b"Title\n" + csv_bytes.replace(b",", b";").replace(b"age;", b"visit/age;"),
        "rows.csv.gz": gzip.compress(csv_bytes),
        "rows.jsonl": table.to_json(orient="records", lines=True).encode(),
        "rows.xlsx": xlsx_buffer.getvalue(),
        "rows.parquet": parquet_path.read_bytes(),
    }


TABLE_FILES = serialize_tables()


def fuzz_expressions(data):
    """Fuzz expression source text from a spec, or the compiled steps in a bundle."""
    provider = FuzzDataProvider(data)
    if provider.consume_int(4, 1):
        fuzz_expression_text(provider)
    else:
        corrupt_and_load_bundle(
            provider,
            read_score_bundle_members(),
            [{"row": row} for row in ANSWER_ROWS],
            pick_expression_section,
        )


def pick_expression_section(provider, manifest):
    """Return a section of `manifest` that contains compiled expressions."""
    return provider.pick_value(
        section for section in manifest.values() if '"steps"' in json.dumps(section)
    )


def corrupt_and_load_bundle(provider, original_members, cases, select_section):
    """Corrupt a bundle and load it, with recomputed checksums so that the parsers run."""
    members = dict(original_members)
    manifest = json.loads(members.pop("manifest.json"))
    arrays = bytearray(members["arrays.bin"])
    offsets = [entry["offset"] for entry in manifest["arrays"].values()]
    section = select_section(provider, manifest)
    for _ in range(1 + provider.consume_int(3, 1)):
        if provider.consume_int(3, 1) or not offsets:
            provider.mutate_document(section)
        else:
            byte_index = provider.pick_value(offsets) + provider.consume_int(
                1 << provider.consume_int(12, 1)
            )
            arrays[byte_index % len(arrays)] = provider.consume_int(256, 1)
    members["arrays.bin"] = bytes(arrays)
    manifest["checksums"] = {key: sha256(content).hexdigest() for key, content in members.items()}
    content = bytearray(create_zip({"manifest.json": json.dumps(manifest).encode(), **members}))
    if provider.consume_int(10, 1) == 9:
        content[provider.consume_int(400) - 340] = provider.consume_int(256, 1)
    with suppress(PocketCareError):
        exercise_model(pocketcare.load(bytes(content), "numpy"), provider.pick_value(cases))


def fuzz_spec(data):
    """Corrupt the text or keys of an example spec, or load `TABLE` with a corrupt spec."""
    provider = FuzzDataProvider(data)
    text = provider.pick_value(SPEC_TEXTS)
    mutation_type = provider.consume_int(4, 1)
    with suppress(PocketCareError):
        if mutation_type == 0:
            (path := Path(TEMP_DIRECTORY.name, "spec.toml")).write_bytes(
                provider.splice_bytes(text.encode())
            )
            read_spec(path)
            return
        document = make_patient_spec() if mutation_type == 1 else tomllib.loads(text)
        for _ in range(1 + provider.consume_int(3, 1)):
            provider.mutate_document(document)
        spec = parse_spec(document)
        if mutation_type == 1:
            load_dataset(spec, TABLE, None, Findings())


def fuzz_rows(data):
    provider = FuzzDataProvider(data)
    provider.pick_value([fuzz_table_file, fuzz_answers, fuzz_columns])(provider)


def fuzz_answers(provider):
    """Corrupt a row or a list of events, and pass it alone, in a list of dicts and in columns."""
    name = provider.pick_value(MODELS)
    case = copy.deepcopy(provider.pick_value(CASES[name]))
    for _ in range(1 + provider.consume_int(3, 1)):
        provider.mutate_document(case.get("row") or case.get("events") or {})
    exercise_model(MODELS[name], case)


def fuzz_columns(provider):
    """Predict a batch whose columns have assorted containers, dtypes, strides and answers."""
    name = provider.pick_value(name for name in MODELS if "row" in CASES[name][0])
    rows = [case["row"] for case in CASES[name]] * 11
    rows = rows[: provider.consume_int(len(rows))]
    columns = {key: [row.get(key) for row in rows] for key in CASES[name][0]["row"]}
    for _ in range(provider.consume_int(4, 1) if rows else 0):
        column = provider.pick_value(columns.values())
        column[provider.consume_int(len(rows))] = provider.consume_value()
    for key, column in columns.items():
        if dtype := provider.pick_value(COLUMN_DTYPES):
            with suppress(TypeError, ValueError, OverflowError), np.errstate(all="ignore"):
                step = provider.pick_value([1, 2, -1])
                columns[key] = np.fromiter(column, object).astype(dtype).repeat(abs(step))[::step]
    with suppress(PocketCareError):
        predictions = MODELS[name].predict_many(columns, "collect")
        for lazy_attribute in ("level", "band", "warnings", "errors"):
            getattr(predictions, lazy_attribute)


def fuzz_table_file(provider):
    """Corrupt and read a table file. For xlsx, corrupt a ZIP member so that the parser runs."""
    name = provider.pick_value(TABLE_FILES)
    content = TABLE_FILES[name]
    for _ in range(1 + provider.consume_int(4, 1)):
        if name.endswith(".xlsx"):
            with zipfile.ZipFile(io.BytesIO(content)) as archive:
                members = {name: archive.read(name) for name in archive.namelist()}
            member = provider.pick_value(members)
            content = create_zip(members | {member: provider.splice_bytes(members[member])})
        else:
            content = provider.splice_bytes(content)
    (path := Path(TEMP_DIRECTORY.name, name)).write_bytes(content)
    with suppress(PocketCareError):
        model = MODELS["net"]
        model.predict_many(
            read_table(path, model._encoder.column_indexes).columns, errors="collect"
        )


TARGETS = {
    "bundle": fuzz_bundle,
    "spec": fuzz_spec,
    "rows": fuzz_rows,
    "expressions": fuzz_expressions,
    "collected": fuzz_collect,
}


def generate_random_bytes(seed):
    return random.Random(seed).randbytes(80)
