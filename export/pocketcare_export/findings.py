"""Warnings about the data or the model. docs/api.md lists the codes."""

from collections.abc import Collection
from typing import NamedTuple

from .utils.progress import log_message


class Finding(NamedTuple):
    code: str
    message: str


class Findings(list[Finding]):
    """Collect findings for the result and the report.

    Each is also printed when it is added, since a build can be slow.
    """

    def __init__(self, quiet: bool = False) -> None:
        super().__init__()
        self._quiet = quiet

    def add_finding(self, code: str, message: str) -> None:
        if not self._quiet:
            log_message(f"Warning: {message}")
        self.append(Finding(code, message))

    def attribute_findings_to_cause(self, finding_codes: Collection[str], cause: Finding) -> None:
        """Attribute the findings with `finding_codes` to `cause`, and insert `cause` first.

        They take the code of `cause`, so they no longer count as evidence against the model.
        """
        self[:] = [
            Finding(cause.code, f"perhaps for that reason, {finding.message}")
            if finding.code in finding_codes
            else finding
            for finding in self
        ]
        self.add_finding(*cause)
        self.insert(0, self.pop())

    @property
    def codes(self) -> set[str]:
        return {finding.code for finding in self}

    @property
    def messages(self) -> list[str]:
        return [finding.message for finding in self]
