"""Run a command on each learner in an event log, or print the call list."""

from __future__ import annotations

import argparse
import json
import sys
from collections.abc import Callable, Iterable, Iterator
from datetime import date
from typing import TYPE_CHECKING, Any

from ..errors import Problem, make_input_error
from ..events.logs import read_log
from ..events.timestamps import SECONDS_PER_DAY, to_date
from ..events.types import Events
from ..model import Model
from ..utils.serialization import sanitize_text, to_json_value
from . import output

if TYPE_CHECKING:
    from ..call_list.ranking import CallList

# Most learners may have churned, and listing them all would scroll the calls off the screen.
_MAX_CHURNED_LINES = 20


def process_log(
    args: argparse.Namespace,
    model: Model,
    handle_learner: Callable[[Events, date], Any],
    layout: output.Layout,
) -> int:
    """Print the result of `handle_learner` for each learner in the event log `args.file`.

    The evaluation date is `args.as_of`, or the device's export date if earlier.
    """
    if args.keep or args.blank:
        raise make_input_error(
            "argument", "--keep and --blank are for a table; a log gives each learner"
        )
    as_of = to_date(
        model._activity_encoder.event_reader.time_parser.parse_time(args.as_of) // SECONDS_PER_DAY
    )
    log = read_log(
        model._bundle.manifest, args.file, as_of, _parse_column_overrides(args), args.encoding
    )
    _print_warnings(args, log.warnings)
    write_result = output.ResultWriter(
        args.format, layout, ["learner", "as_of"], nest_passthrough=False
    ).write_result
    for name, learner in log.learners.items():
        day = min(as_of, learner.watched_until or as_of)
        write_result(handle_learner(learner.events, day), learner.line, [name, day.isoformat()])
    return 0


def print_calls(args: argparse.Namespace, model: Model) -> int:
    from ..call_list.ranking import calls

    options = {
        "columns": _parse_column_overrides(args),
        "encoding": args.encoding,
        "language": args.language,
    }
    call_list = calls(model, args.file, args.as_of, args.top, **options)
    _print_warnings(args, call_list.warnings)
    if args.format == "json":
        print(json.dumps(to_json_value(call_list)))
    else:
        print(
            "\n".join(
                _format_call_rows(call_list)
                if args.format
                else map(sanitize_text, _format_call_lines(call_list))
            )
        )
    return 0


def _format_call_rows(call_list: CallList) -> Iterator[str]:
    yield output.format_csv_row(["list", "learner", "risk", "days away", "reason", "as_of"])
    for name, entries in (("call", call_list.calls), ("left", call_list.left)):
        yield from (output.format_csv_row([name, *call]) for call in entries)
    yield from (
        output.format_csv_row(["not started", name, *[""] * 4]) for name in call_list.not_started
    )


def _format_call_lines(call_list: CallList) -> Iterator[str]:
    width = max((len(call.learner) for call in (*call_list.calls, *call_list.left)), default=0)
    yield f"To call, the most at risk first: {len(call_list.calls)}"
    for rank, call in enumerate(call_list.calls, 1):
        yield f"{rank:>5}  {call.learner:<{width}}  {call.risk:>4.0%}  {call.reason}"
    if call_list.left:
        yield from ("", f"Already left, the latest first: {len(call_list.left)}")
        yield from (
            f"{'':5}  {call.learner:<{width}}  {call.reason}"
            for call in call_list.left[:_MAX_CHURNED_LINES]
        )
        if len(call_list.left) > _MAX_CHURNED_LINES:
            yield f"{'':5}  --csv and --json list them all."
    if call_list.not_started:
        yield from ("", f"No events by then: {len(call_list.not_started)}")


def _parse_column_overrides(args: argparse.Namespace) -> dict[str, str]:
    for text in args.column:
        if "=" not in text:
            raise make_input_error("argument", f"--column is written learner=NAME, not {text!r}")
    return dict(text.split("=", 1) for text in args.column)


def _print_warnings(args: argparse.Namespace, warnings: Iterable[Problem]) -> None:
    for warning in warnings:
        print(sanitize_text(f"{args.file}: warning: {warning.message}"), file=sys.stderr)
