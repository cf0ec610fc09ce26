"""Define the subcommands and their options."""

from __future__ import annotations

import argparse
import io
import json
import os
import sys
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..bundle.archive import read_bundle
from ..errors import PocketCareError, make_input_error
from ..inputs.rows import Row
from ..model import Model, load
from ..utils.serialization import sanitize_text, to_json_value
from . import layouts
from .inspect import format_summary, summarize_bundle
from .output import Layout
from .table_runner import EXIT_BAD_INPUT, BatchHandler, RowHandler, add_join_options, process_table

if TYPE_CHECKING:
    from .batches import BatchResults


EXIT_OVER_BUDGET = 1


def main(argv: Sequence[str] | None = None) -> int:
    return run_command(_build_parser(), argv)


def run_command(parser: argparse.ArgumentParser, argv: Sequence[str] | None) -> int:
    """Run the subcommand in `argv`, converting user errors to a message and an exit status."""
    args = parser.parse_args(argv)
    # On Windows, a pipe defaults to a legacy code page.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
    try:
        status = args.command(args)
        sys.stdout.flush()
    except BrokenPipeError:  # the consumer, such as `head`, closed the pipe
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0
    except (PocketCareError, OSError) as error:
        print(sanitize_text(f"{parser.prog}: {error}", allowed_characters="\n"), file=sys.stderr)
        return EXIT_BAD_INPUT
    except KeyboardInterrupt:
        return 130
    return status or 0


def _build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("pocketcare", description="Use a bundle, with no network.")
    subparsers = parser.add_subparsers(required=True, metavar="COMMAND")

    def add_command(
        command_name: str,
        handler: Callable[..., int],
        help_text: str,
        has_table_options: bool = True,
    ) -> Any:
        subparser = subparsers.add_parser(command_name, help=help_text, description=help_text)
        subparser.add_argument("bundle", help="a .pcare file")
        subparser.add_argument(
            "--json", dest="format", action="store_const", const="json", help="print JSON"
        )
        if has_table_options:
            _add_table_options(subparser)
        subparser.add_argument("--backend", default="auto", help="auto, numpy, onnx or tflite")
        subparser.set_defaults(command=handler)
        return subparser

    predict_parser = add_command("predict", _run_predict_command, "Each person's risk.")
    predict_parser.add_argument(
        "--interval", action="store_true", help="add each risk's 90%% interval"
    )
    explain_parser = add_command(
        "explain", _run_explain_command, "The reasons for each person's risk."
    )
    explain_parser.add_argument("--method", default="shapley", help="shapley or lime")
    advise_parser = add_command(
        "advise", _run_advise_command, "What could lower each person's risk."
    )
    advise_parser.add_argument(
        "-k", "--k", type=int, default=3, help="the most options to give (3)"
    )
    advise_parser.add_argument("--method", default="best", help="best, pce or gan")
    advise_parser.add_argument(
        "--margin", type=float, help="in log-odds; the default is the bundle's"
    )
    advise_parser.add_argument(
        "--lock", action="append", default=[], metavar="FIELD", help="keep as is"
    )
    advise_parser.add_argument("--max-changes", type=int, metavar="N")
    plan_parser = add_command(
        "plan", _run_plan_command, "Plans of activity for each learner of a log."
    )
    plan_parser.add_argument("-k", "--k", type=int, default=3, help="the most plans to give (3)")
    plan_parser.add_argument("--margin", type=float, help="the default is the bundle's")
    plan_parser.add_argument(
        "--lock", action="append", default=[], metavar="KIND", help="ask for none"
    )
    calls_parser = add_command(
        "calls",
        _run_calls_command,
        "Which of a log's learners to call, and why.",
        has_table_options=False,
    )
    _add_file_options(calls_parser, "an event log")
    calls_parser.add_argument("--top", type=int, default=20, metavar="N", help="calls to make (20)")
    add_command(
        "treatments",
        _run_treatments_command,
        "The programme's treatments that apply to each person.",
    )
    add_command(
        "inspect",
        _run_inspect_command,
        "What a bundle asks for, and how well it scored.",
        has_table_options=False,
    )
    bench_parser = add_command(
        "bench",
        _run_bench_command,
        "Time a bundle on this device, on each backend.",
        has_table_options=False,
    )
    bench_parser.add_argument(
        "--seconds", type=float, default=1.0, help="for each kind of work (1)"
    )
    bench_parser.add_argument(
        "-o", "--output", metavar="FILE", help="also write the results as JSON"
    )
    bench_parser.add_argument(
        "--budget",
        action="append",
        default=[],
        metavar="NAME=LIMIT",
        help=(
            "exit with 1 past it: start in ms, memory in MB, or the p95 in ms of predict, "
            "explain, advise or plan"
        ),
    )
    return parser


def _add_table_options(parser: argparse.ArgumentParser) -> None:
    _add_file_options(parser, "a table with a row for each person, or with --as-of, an event log")
    add_argument = parser.add_argument
    add_argument(
        "--keep", action="append", default=[], metavar="COLUMN", help="copy it beside each result"
    )
    add_argument(
        "--blank", action="append", default=[], metavar="FIELD", help="nobody was asked for it"
    )
    add_join_options(parser)


def _add_file_options(parser: argparse.ArgumentParser, file_help: str) -> None:
    add_argument = parser.add_argument
    add_argument("file", help=file_help)
    add_argument("--csv", dest="format", action="store_const", const="csv", help="print CSV")
    add_argument("--language", default="en", help="one of the bundle's (en)")
    add_argument(
        "--encoding", metavar="NAME", help="the file's, such as cp1250; the default is to detect it"
    )
    add_argument(
        "--as-of", metavar="DATE", help="the file is an event log: answer each learner on this day"
    )
    add_argument(
        "--column",
        action="append",
        default=[],
        metavar="learner=NAME",
        help="a log's own name for learner, time, kind or count",
    )


def _process_input(
    args: argparse.Namespace,
    model: Model,
    handle_row: RowHandler,
    layout: Layout,
    handle_batch: BatchHandler | None = None,
) -> int:
    if args.as_of is None:
        return process_table(args, model, handle_row, layout, handle_batch)
    from .logs import process_log

    return process_log(args, model, lambda *history: handle_row(model.features(*history)), layout)


def _print_caveat(args: argparse.Namespace, model: Model, message_key: str) -> None:
    """Print the caveat `message_key` once in text output. CSV and JSON include it in each result."""
    if args.format is None:
        print(sanitize_text(model.phrases(args.language).say(message_key)))


def _run_predict_command(args: argparse.Namespace) -> int:
    model = load(args.bundle, args.backend)

    def predict_batch(columns: dict[str, Any]) -> BatchResults:
        from .batches import PredictionResults

        predictions = model.predict_many(columns, "collect", language=args.language)
        return PredictionResults(predictions, args.interval)

    layout = layouts.build_prediction_layout(model)
    layout = layouts.add_interval_columns(layout) if args.interval else layout
    return _process_input(
        args, model, partial(model.predict, language=args.language), layout, predict_batch
    )


def _run_explain_command(args: argparse.Namespace) -> int:
    model = load(args.bundle, args.backend)
    if not model.has_reasons:
        raise make_input_error("no_reference", model.phrases(args.language).say("no_reference"))

    def explain_batch(columns: dict[str, Any]) -> BatchResults:
        from .batches import ExplanationResults

        return ExplanationResults(
            model.explain_many(columns, args.method, "collect", language=args.language)
        )

    explain_row = partial(model.explain, method=args.method, language=args.language)
    return _process_input(
        args, model, explain_row, layouts.build_explanation_layout(model), explain_batch
    )


def _run_advise_command(args: argparse.Namespace) -> int:
    if args.as_of is not None:
        if args.method != "best" or args.max_changes is not None:
            raise make_input_error(
                "argument", "a log gets plans, which take no --method or --max-changes"
            )
        return _run_plan_command(args)
    model = load(args.bundle, args.backend)

    def advise_row(row: Row) -> object:
        options = {"max_changes": args.max_changes, "language": args.language}
        return model.advise(row, args.k, args.method, args.margin, args.lock, **options)

    status = process_table(args, model, advise_row, layouts.ADVICE_LAYOUT)
    _print_caveat(args, model, "caveat")
    return status


def _run_plan_command(args: argparse.Namespace) -> int:
    from .logs import process_log

    if args.as_of is None:
        raise make_input_error("argument", "plans start on the day after --as-of DATE, so give one")
    model = load(args.bundle, args.backend)
    plan_learner = partial(
        model.plan, k=args.k, margin=args.margin, locked=args.lock, language=args.language
    )
    status = process_log(args, model, plan_learner, layouts.PLANS_LAYOUT)
    _print_caveat(args, model, "plan_caveat")
    return status


def _run_calls_command(args: argparse.Namespace) -> int:
    from .logs import print_calls

    if args.as_of is None:
        raise make_input_error("argument", "give the day of the calls with --as-of DATE")
    return print_calls(args, load(args.bundle, args.backend))


def _run_treatments_command(args: argparse.Namespace) -> int:
    model = load(args.bundle, args.backend)
    rank_treatments = partial(model.treatments, language=args.language)
    status = _process_input(args, model, rank_treatments, layouts.TREATMENTS_LAYOUT)
    _print_caveat(args, model, "treatment_caveat")
    return status


def _run_inspect_command(args: argparse.Namespace) -> int:
    bundle_summary = summarize_bundle(load(args.bundle, args.backend), read_bundle(args.bundle))
    print(
        json.dumps(to_json_value(bundle_summary)) if args.format else format_summary(bundle_summary)
    )
    return 0


def _run_bench_command(args: argparse.Namespace) -> int:
    from ..utils.atomic import write_atomically
    from .bench import format_benchmark, parse_budgets, run_benchmark

    results = run_benchmark(args.bundle, args.backend, args.seconds, parse_budgets(args.budget))
    print(
        json.dumps(results)
        if args.format
        else sanitize_text(format_benchmark(results), allowed_characters="\n")
    )
    if args.output:
        with write_atomically(Path(args.output)) as temporary_path:
            temporary_path.write_text(json.dumps(results, indent=1))
    for line in results["over_budget"]:
        print(line, file=sys.stderr)
    return EXIT_OVER_BUDGET if results["over_budget"] else 0
