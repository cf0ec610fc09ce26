"""Run the examples in the current manual and in the released manual."""

import re
import shlex
import tomllib
from datetime import date
from pathlib import Path

import pocketcare
from pocketcare import cli
from pocketcare_export import cli as export_cli
from pocketcare_export.spec.schema import parse_spec
from support.factories import (
    build_test_bundle,
    copy_bundle_with_version,
    make_patient_spec,
    read_doc_examples,
    simulate_patients,
)
from support.released import FIXTURES, PERSON, RELEASED, ROOT

COMMANDS = {"pocketcare": cli.main, "pocketcare-export": export_cli.main}


def test_tutorial_commands_succeed(manual_version, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    signing_key_path, journal_key_path = {
        "today": ("programme/signing.pub", "programme/journal.pub"),
        "released": ("programme.pub", "journal.pub"),
    }[manual_version]
    simulate_patients(500).to_csv("clinic.csv", index=False)
    simulate_patients(20, seed=1).to_csv("new-patients.csv", index=False)
    for language, text in read_doc_examples(manual_version, "docs/tutorial.md"):
        if language == "toml":
            spec_path = Path("spec.toml")
            edited_text, replacement_count = re.subn(
                r"\[features.systolic\]\n(.+\n)+", text, spec_path.read_text()
            )
            spec_path.write_text(
                edited_text
                if "[features." in text and replacement_count
                else spec_path.read_text() + text
            )
        for program, *arguments in map(shlex.split, text.splitlines() if language == "sh" else ()):
            if arguments[0] == "collect":
                record_and_export_cases(pocketcare.load("models/clinic.pcare"), journal_key_path)
            assert COMMANDS[program](arguments) == 0
    assert "Systolic down from" in capsys.readouterr().out
    assert Path("models/clinic.html").exists()
    signing_key = Path(signing_key_path).read_text()
    assert pocketcare.load("models/clinic.pcare", trusted_keys=signing_key)
    if manual_version == "today":
        assert pocketcare.Library("phone", signing_key).install("card/clinic.pcare").version == 2


def record_and_export_cases(model, journal_key_path):
    store = pocketcare.Store("store.db", Path(journal_key_path).read_text())
    for case, row in enumerate(simulate_patients(200, seed=2).to_dict("records")):
        store.record(model, row, case=case, acted=False)
        store.record_outcome(model, case, row["died"])
    Path("exports").mkdir()
    store.export("exports")


def test_collect_page_snippet_runs(tmp_path, monkeypatch, trees_path):
    monkeypatch.chdir(tmp_path)
    export_cli.main(["keygen", "journal", "--purpose", "journal"])
    namespace = {
        "pocketcare": pocketcare,
        "journal_key": Path("journal.pub").read_text(),
        "card": ".",
    }
    namespace |= {"model": pocketcare.load(trees_path), "answers": PERSON, "outcome": 0}
    exec(dict(read_doc_examples("today", "docs/collect.md"))["python"], namespace)
    assert (namespace["exported"].assessments, namespace["exported"].outcomes) == (1, 1)


def test_readme_snippet_runs(manual_version, tmp_path, monkeypatch, capsys):
    features = {
        name: make_patient_spec()["features"][name] for name in ("age", "systolic", "smoker")
    }
    build_test_bundle(tmp_path, make_patient_spec(features=features), simulate_patients())[
        0
    ].rename(tmp_path / "heart.pcare")
    monkeypatch.chdir(tmp_path)
    exec(dict(read_doc_examples(manual_version, "README.md"))["python"], {})
    assert "The model would then predict" in capsys.readouterr().out


def test_field_guide_snippets_run(manual_version, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("card").mkdir()
    export_cli.main(["keygen", "programme"])
    namespace = {"pocketcare": pocketcare, "date": date, "folder": "library", "path": "store.db"}
    namespace |= {
        "public_key": Path("programme.pub").read_text(),
        "answers": {},
        "prediction": None,
    }
    for version in (1, 2):
        bundle_copy = copy_bundle_with_version(
            FIXTURES / "churn.pcare", tmp_path, version, name="heart-risk"
        )
        export_cli.main(["sign", str(bundle_copy), "--key", "programme.key"])
        bundle_copy.replace("card/heart.pcare")
        if version == 1:
            pocketcare.Library("library", namespace["public_key"]).install("card/heart.pcare")
    namespace["journal_key"] = (RELEASED / "test-journal.pub").read_text()
    for language, text in read_doc_examples(manual_version, "docs/field.md"):
        if language == "python":
            # Apply the upgrade step in CHANGELOG.md to the released snippet.
            exec(text.replace("journal_key=None", "keep_answers=False"), namespace)
    assert [installed_model.version for installed_model in namespace["library"].models()] == [1]
    assert [entry.version for entry in namespace["store"].journal()] == [2]
    assert namespace["plans"].until > date.today()


def test_spec_reference_snippets_are_valid(manual_version):
    extra_features = {
        name: {"type": feature_type}
        for name, feature_type in (
            ("diastolic", "integer"),
            ("cpr", "category"),
            ("cpr_provider", "category"),
        )
    }
    spec = make_patient_spec(features=make_patient_spec()["features"] | extra_features)
    for _, text in read_doc_examples(manual_version, "docs/spec.md"):
        spec |= tomllib.loads(text)
    assert len(parse_spec(spec).advice.rules) == 2


def test_relative_link_targets_exist():
    for page in (ROOT / "README.md", *ROOT.glob("docs/*.md")):
        for target in re.findall(r"\]\((?!https://)([^)]+)\)", page.read_text(encoding="utf-8")):
            assert (page.parent / target.partition("#")[0]).exists(), (
                f"{page.name} links to {target}"
            )


def test_rules_page_spec_builds(tmp_path):
    ((_, text),) = read_doc_examples("today", "docs/rules.md")
    rules = tomllib.loads(text)
    spec = make_patient_spec()
    rules["features"] |= spec["features"] | {"diastolic": {"type": "integer"}}
    table = simulate_patients(400).assign(diastolic=lambda rows: rows.systolic // 2 + rows.stage)
    model = pocketcare.load(build_test_bundle(tmp_path, spec | rules, table)[0])
    assert model.dangers({"bleeding": "yes"}) == ("Refer to the hospital today.",)
