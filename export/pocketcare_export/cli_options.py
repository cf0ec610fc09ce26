"""Options of `pocketcare-export` that describe a table, which several commands share."""

import argparse

from pocketcare.cli import add_join_options

JOIN_KEYS = ("predictor_events", "assessment_events", "outcome_events", "instance")


def add_outcome_join_options(parser: argparse.ArgumentParser) -> None:
    add_join_options(parser)
    parser.add_argument(
        "--outcome-event",
        dest="outcome_events",
        action="append",
        metavar="NAME",
        help="in a longitudinal export, the event whose outcome counts",
    )


def add_validation_options(parser: argparse.ArgumentParser) -> None:
    """Add the arguments that `evaluate` and `recalibrate` share to `parser`."""
    add_argument = parser.add_argument
    add_argument("bundle", help="a .pcare file")
    add_argument("--data", required=True, metavar="FILE", help="a table, or for churn a log")
    add_argument(
        "--outcome", dest="column", metavar="COLUMN", help="if the bundle has another name for it"
    )
    add_argument(
        "--bad",
        action="append",
        metavar="VALUE",
        help="if the table spells a bad outcome otherwise",
    )
    add_argument(
        "--good", action="append", metavar="VALUE", help="its other outcomes, if it has several"
    )
    add_argument(
        "--horizon", type=float, metavar="TIME", help="the time that a score's risk is for"
    )
    add_argument("--when", metavar="CONDITION", help="if the table's outcome is a measure")
    add_argument(
        "--missing", action="append", metavar="VALUE", help="an outcome that means not known"
    )
    add_argument(
        "--time", metavar="COLUMN", help="the follow-up, or in a log the time of each event"
    )
    add_argument("--event", metavar="COLUMN", help="whether the follow-up ended in the event")
    add_design_options(parser)
    add_argument("--group", metavar="COLUMN", help="each row's cluster, such as a village")
    add_argument("--person", metavar="COLUMN", help="each row's person")
    for name in ("user", "kind", "count"):
        add_argument(f"--{name}", metavar="COLUMN", help=f"in a log, each event's {name}")
    add_argument(
        "--calendar", metavar="NAME", help="the calendar of a log's dates, or of --start and --end"
    )
    add_outcome_join_options(parser)
    add_argument("--encoding", metavar="NAME", help="the file's encoding, such as cp1251")
    add_argument("--json", action="store_true", help="print the figures")


def add_design_options(parser: argparse.ArgumentParser) -> None:
    """Add the options that declare a table's study design to `parser`."""
    for name, meaning in (
        ("competing", "makes the event impossible"),
        ("censored", "only ends the follow-up"),
    ):
        parser.add_argument(
            f"--{name}", action="append", metavar="VALUE", help=f"an outcome that {meaning}"
        )
    for name in ("start", "end"):
        parser.add_argument(
            f"--{name}",
            metavar="COLUMN",
            help=f"the date at the {name} of the follow-up, in place of --time",
        )
    for name, meaning in (("weight", "sampling weights"), ("entry", "times of delayed entry")):
        options = parser.add_mutually_exclusive_group()
        options.add_argument(f"--{name}", metavar="COLUMN", help=f"the {meaning}")
        options.add_argument(
            f"--no-{name}",
            dest=name,
            action="store_const",
            const=False,
            help=f"the table has no {meaning}",
        )


def get_outcome_overrides(args: argparse.Namespace) -> dict[str, object] | None:
    """Return the outcome options set in `args`, or None if there are none."""
    keys = (
        "column",
        "bad",
        "good",
        "when",
        "missing",
        "horizon",
        "time",
        "event",
        "user",
        "kind",
        "count",
        "calendar",
        *JOIN_KEYS,
        "start",
        "end",
        "competing",
        "censored",
        "entry",
        "weight",
        "group",
        "person",
    )
    return {key: value for key in keys if (value := getattr(args, key)) is not None} or None
