"""Command-line interface of `pocketcare-export`."""

import argparse
import gc
import json
import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from pkgutil import resolve_name

from pocketcare.cli import EXIT_BAD_INPUT, run_command
from pocketcare.errors import format_install_hint
from pocketcare.utils import sanitize_text, write_atomically

from .bundling import signing
from .bundling.programme_setup import set_up_programme
from .cli_options import (
    JOIN_KEYS,
    add_design_options,
    add_outcome_join_options,
    add_validation_options,
    get_outcome_overrides,
)
from .errors import ExportError


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser("pocketcare-export", description="Build PocketCare bundles.")
    subparsers = parser.add_subparsers(required=True, metavar="COMMAND")

    init_parser = subparsers.add_parser("init", help="Draft a spec from a table or an event log.")
    init_parser.add_argument("data", help="a table with a row for each person, or an event log")
    init_parser.add_argument(
        "--outcome", metavar="COLUMN", help="the column to predict; a log has none"
    )
    init_parser.add_argument(
        "--bad", action="append", metavar="VALUE", help="a bad outcome; repeat it for several"
    )
    init_parser.add_argument(
        "--good", action="append", metavar="VALUE", help="another real outcome"
    )
    init_parser.add_argument("--missing", action="append", metavar="VALUE", help="no known outcome")
    init_parser.add_argument(
        "--time", metavar="COLUMN", help="the follow-up, for a survival outcome"
    )
    init_parser.add_argument(
        "--horizon", type=float, metavar="TIME", help="the time that its risk is for"
    )
    add_design_options(init_parser)
    init_parser.add_argument(
        "--encoding", metavar="NAME", help="the table's encoding, such as cp1251"
    )
    init_parser.add_argument(
        "-o", "--output", type=Path, help="a new file; the default is to print it"
    )
    init_parser.add_argument(
        "--xlsform", type=Path, metavar="FILE", help="take the features from this form"
    )
    add_outcome_join_options(init_parser)
    init_parser.set_defaults(command=_run_init)

    build_parser = subparsers.add_parser("build", help="Train, check and write a bundle.")
    build_parser.add_argument("spec", help="a TOML file")
    build_parser.add_argument("--data", metavar="FILE", help="not needed for a published score")
    build_parser.add_argument(
        "--test", metavar="FILE", help="rows to score on, in place of cross-validation"
    )
    build_parser.add_argument("-o", "--output", required=True, help="the .pcare file to write")
    build_parser.add_argument(
        "--teacher", metavar="MODULE:NAME", help="your own model, or an ONNX file"
    )
    build_parser.add_argument(
        "--reference-onnx", metavar="FILE", help="also write it through skl2onnx"
    )
    build_parser.add_argument(
        "--users", metavar="FILE", help="for a log: a table of users' subgroups"
    )
    build_parser.add_argument("--no-report", action="store_true", help="write the bundle alone")
    build_parser.add_argument("--scheduler", metavar="ADDRESS", help="a Dask cluster to train on")
    build_parser.add_argument("--json", action="store_true", help="print the metrics")
    build_parser.set_defaults(command=_run_build)

    evaluate_parser = subparsers.add_parser("evaluate", help="Test a bundle on your own people.")
    add_validation_options(evaluate_parser)
    evaluate_parser.add_argument(
        "--by", action="append", metavar="COLUMN", help="give results by it"
    )
    evaluate_parser.add_argument("--against", metavar="BUNDLE", help="compare with another bundle")
    evaluate_parser.add_argument(
        "-o", "--output", metavar="PAGE", help="write the report, as PAGE.html"
    )
    evaluate_parser.set_defaults(command=_run_evaluate)

    recalibrate_parser = subparsers.add_parser(
        "recalibrate", help="Fit a bundle's risks to your own people."
    )
    add_validation_options(recalibrate_parser)
    recalibrate_parser.add_argument(
        "-o", "--output", required=True, help="the .pcare file to write"
    )
    recalibrate_parser.add_argument(
        "--anyway",
        action="store_true",
        help="even if guided care or lost outcomes may be the cause",
    )
    recalibrate_parser.set_defaults(command=_run_recalibrate)

    collect_parser = subparsers.add_parser("collect", help="Turn devices' exports into tables.")
    add_argument = collect_parser.add_argument
    add_argument("folder", help="every export that you have, in any order")
    add_argument(
        "--key", action="append", default=[], metavar="FILE", help="the secret journal key"
    )
    add_argument("-o", "--output", required=True, metavar="OUT", help="the folder to write")
    add_argument("--register", metavar="FILE", help="a clinic's table of outcomes")
    add_argument("--case", default="case", metavar="COLUMN", help="the register's column of cases")
    add_argument(
        "--register-until", metavar="DATE", help="the day to which the register is complete"
    )
    add_argument(
        "--follow-up", type=float, metavar="DAYS", help="how long an outcome takes to be known"
    )
    add_argument("--encoding", metavar="NAME", help="the register's encoding, such as cp1251")
    add_argument("--json", action="store_true", help="print the counts")
    collect_parser.set_defaults(command=_run_collect)

    setup_parser = subparsers.add_parser("setup", help="Make a programme's keys, PIN and settings.")
    setup_parser.add_argument("directory", type=Path)
    setup_parser.set_defaults(command=lambda args: set_up_programme(args.directory))

    keygen_parser = subparsers.add_parser(
        "keygen", help="Make a pair of keys, NAME.key and NAME.pub."
    )
    keygen_parser.add_argument("name", type=Path)
    keygen_parser.add_argument("--purpose", choices=("signing", "journal"), default="signing")
    keygen_parser.set_defaults(command=_generate_keys)

    sign_parser = subparsers.add_parser("sign", help="Sign a bundle, in place.")
    sign_parser.add_argument("bundle", type=Path)
    sign_parser.add_argument("--key", required=True, type=Path, help="the secret signing key")
    sign_parser.add_argument("--anyway", action="store_true", help='even if its verdict is "stop"')
    sign_parser.set_defaults(
        command=lambda args: signing.sign_bundle(args.bundle, args.key, args.anyway)
    )

    journal_parser = subparsers.add_parser(
        "open-journal", help="Print a device's sealed journal as JSON lines."
    )
    journal_parser.add_argument("journal", type=Path, help="a file from Store.export_journal")
    journal_parser.add_argument("--key", required=True, type=Path, help="the secret journal key")
    journal_parser.set_defaults(command=_open_journal)
    return run_command(parser, argv)


@contextmanager
def _pause_garbage_collection() -> Iterator[None]:
    """Import libraries without collecting garbage, and exclude them from later collections.

    Their objects never become garbage, and scanning them takes a tenth of a short command's time.
    """
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def _run_evaluate(args: argparse.Namespace) -> None:
    _require_export_extra()
    with _pause_garbage_collection():
        from .pipelines.validate.evaluate import evaluate

    results = evaluate(
        args.bundle,
        args.data,
        get_outcome_overrides(args),
        args.by,
        args.against,
        args.output,
        encoding=args.encoding,
    )
    if args.json:
        print(json.dumps(results))


def _run_recalibrate(args: argparse.Namespace) -> None:
    _require_export_extra()
    with _pause_garbage_collection():
        from .pipelines.validate.recalibrate import recalibrate

    results = recalibrate(
        args.bundle,
        args.data,
        args.output,
        get_outcome_overrides(args),
        anyway=args.anyway,
        encoding=args.encoding,
    )
    if args.json:
        print(json.dumps(results))


def _run_collect(args: argparse.Namespace) -> None:
    _require_export_extra()
    with _pause_garbage_collection():
        from .pipelines.collect.collect import collect

    results = collect(
        args.folder,
        args.output,
        args.key,
        register=args.register,
        case=args.case,
        register_until=args.register_until,
        follow_up_days=args.follow_up,
        encoding=args.encoding,
    )
    if args.json:
        print(json.dumps(results))


def _generate_keys(args: argparse.Namespace) -> None:
    secret_path, public_path = signing.generate_key_pair(args.name, args.purpose)
    print(f"Keep {secret_path} secret, and build {public_path} into the app.")


def _open_journal(args: argparse.Namespace) -> int:
    entries = signing.decrypt_journal(args.journal, args.key)
    for entry in entries:
        print(json.dumps(entry))
    return EXIT_BAD_INPUT if any("error" in entry for entry in entries) else 0


def _require_export_extra() -> None:
    if not all(map(find_spec, ("torch", "pydantic", "sklearn", "onnx", "tomlkit"))):
        raise ExportError(format_install_hint("export", "export"))


def _run_init(args: argparse.Namespace) -> None:
    _require_export_extra()
    with _pause_garbage_collection():
        from .pipelines.init.draft import draft_spec
        from .pipelines.init.study_design import DesignDeclaration

    if args.output and args.output.exists():
        raise ExportError(f"{args.output} exists already, and a draft never replaces a spec")
    spec_text = draft_spec(
        args.data,
        args.outcome,
        args.xlsform,
        args.bad or (),
        args.encoding,
        good=args.good or (),
        missing=args.missing or (),
        join={key: value for key in JOIN_KEYS if (value := getattr(args, key))},
        design=DesignDeclaration(
            args.time,
            args.horizon,
            args.competing or (),
            args.censored or (),
            args.entry,
            args.weight,
            args.start,
            args.end,
        ),
        prompt=_prompt_outcome_class if sys.stdin.isatty() and sys.stderr.isatty() else None,
    )
    if args.output is None:
        print(spec_text, end="")
        return
    with write_atomically(args.output) as temporary_path:
        temporary_path.write_text(spec_text, encoding="utf-8")


def _prompt_outcome_class(column_name: str, outcome_value: str) -> str:
    """Prompt until `outcome_value` of `column_name` is classified as bad, good or missing.

    There is no default. Raise `ExportError` at the end of standard input.
    """
    classes_by_alias = {
        alias: class_name
        for class_name in ("bad", "good", "missing")
        for alias in (class_name, class_name[0])
    }
    while True:
        question = sanitize_text(
            f"Is {column_name} = {outcome_value[:60]!r} bad, good or missing? [b/g/m]"
        )
        print(question, end=" ", file=sys.stderr, flush=True)
        if not (line := sys.stdin.readline()):
            raise ExportError("no answer was given; use --bad, --good and --missing")
        if outcome_class := classes_by_alias.get(line.strip().lower()):
            return outcome_class


def _run_build(args: argparse.Namespace) -> None:
    _require_export_extra()
    with _pause_garbage_collection():
        from .spec.schema import read_spec

    read_spec(args.spec)  # report spec errors before importing the training libraries
    with _pause_garbage_collection():
        from .pipelines.build.trained import build

    teacher = args.teacher and _resolve_teacher(args.teacher)
    results = build(
        args.spec,
        args.data,
        args.output,
        teacher,
        args.test,
        reference_onnx=args.reference_onnx,
        users=args.users,
        report=not args.no_report,
        scheduler=args.scheduler,
    )
    if args.json:
        print(json.dumps(results))


def _resolve_teacher(teacher_reference: str) -> object:
    """Import the object that `teacher_reference` (`module:name`) refers to.

    A path that ends in .onnx is returned unchanged.
    """
    if teacher_reference.lower().endswith(".onnx"):
        return teacher_reference
    sys.path.insert(0, os.getcwd())
    try:
        return resolve_name(teacher_reference)
    except (ImportError, AttributeError, ValueError) as error:
        raise ExportError(
            f"cannot load the teacher {teacher_reference!r}, as module:name: {error}"
        ) from None


if __name__ == "__main__":
    sys.exit(main())
