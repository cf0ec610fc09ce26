"""Parse multiple-choice answers into a 0/1 indicator for each requested choice."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Iterable
from functools import cached_property, lru_cache

from ..errors import find_closest_match
from ..inputs.parsing import MISSING_TOKENS, CategoryIndex, normalize_text

_MIN_SIMILARITY = 0.8
_MIN_CHOICE_COUNT = 10
_DIGITS = re.compile(r"\d+")
_CACHE_SIZE = 4096
_NEGATIONS = frozenset(
    {"no", "not", "non", "never", "without", "unable", "cannot", "denies", "absent", "negative"}
    | {"pas", "sans", "sin", "sem", "não", "не", "нет", "без"}
)
_split_list = re.compile(r"[,;|\n]").split
_is_identifier = re.compile(r"[\w.-]+").fullmatch


class MultipleChoiceParser:
    """Parse one multiple-choice column, whose cells `iter_answers` yields.

    A token not in `choices` may be an unrequested choice, or a label or typo of a requested one. It
    is ignored only if the column demonstrably contains choice identifiers.
    """

    def __init__(
        self, choices: list[str], iter_answers: Callable[[], Iterable[str]], is_survey: bool
    ) -> None:
        """Index `choices`. Set `is_survey` for a survey tool's export, whose tokens are identifiers."""
        self._is_survey = is_survey
        self._choices = choices
        self._iter_answers = iter_answers
        self._categories = CategoryIndex(choices)
        self._has_uppercase = any(choice != choice.lower() for choice in choices)
        self._is_ascii = all(map(str.isascii, choices))
        self.parse_answer = lru_cache(_CACHE_SIZE)(self._parse_answer)

    def _parse_answer(self, answer: str) -> dict[str, str] | None:
        """Return the indicator cell of each choice, or None if `answer` is ambiguous."""
        selected_choices, unknown_tokens = self._tokenize_answer(answer)
        if not selected_choices and normalize_text(answer) in MISSING_TOKENS:
            return dict.fromkeys(self._choices, "")
        if unknown_tokens and not all(map(self._is_unrequested_choice, unknown_tokens)):
            return None
        if selected_choices and any(map(self._is_possible_qualifier, unknown_tokens)):
            return None
        return {choice: str(int(choice in selected_choices)) for choice in self._choices}

    def _tokenize_answer(self, answer: str) -> tuple[set[str], list[str]]:
        """Split `answer` into selected choices and unknown tokens. It may be a JSON or Parquet list."""
        selected_choices = set[str]()
        unknown_tokens = list[str]()
        parts = _split_list(answer.strip().removeprefix("[").removesuffix("]"))
        for tokens in (part.strip().strip("'\"").split() for part in parts):
            if tokens and (
                phrase_match := self._find_choice(" ".join(tokens))
                or self._find_choice("_".join(tokens))
            ):
                selected_choices.add(phrase_match)
                continue
            selected_choices.update(filter(None, map(self._find_choice, tokens)))
            unmatched_tokens = [token for token in tokens if not self._find_choice(token)]
            # In a delimited list, a multi-word item is one label, such as "no fever".
            unknown_tokens += (
                [" ".join(tokens)] if unmatched_tokens and len(parts) > 1 else unmatched_tokens
            )
        return selected_choices, unknown_tokens

    def _find_choice(self, token: str) -> str | None:
        code = self._categories.find_code(token)
        return None if code is None else self._choices[code]

    def _is_unrequested_choice(self, token: str) -> bool:
        is_label = (
            not _is_identifier(token)
            or (token != token.lower() and not self._has_uppercase)
            or (not token.isascii() and self._is_ascii)
        )
        # Spreadsheets convert the list "1,2" to the number 1.2.
        if is_label or any(map(self._find_choice, token.split("."))) or not self._observed_choices:
            return False
        if token.isdigit() or not (
            closest_choice := find_closest_match(token, self._choices, _MIN_SIMILARITY)
        ):
            return True
        # A numbered sibling ("sign_2" of "sign_1") or a frequent token is a choice, not a typo.
        is_numbered = _DIGITS.sub("#", token) == _DIGITS.sub("#", closest_choice)
        return closest_choice in self._observed_choices and (
            is_numbered or self._token_statistics[1][token] >= _MIN_CHOICE_COUNT
        )

    def _is_possible_qualifier(self, token: str) -> bool:
        """Return whether `token` may modify an adjacent choice, as in "not feeding".

        A negation always may. Any other token cannot if it comes from a survey tool, is an
        identifier, or occurs in an answer that has none of `choices`.
        """
        if normalize_text(token) in _NEGATIONS:
            return True
        if self._is_survey or token == "other":
            return False
        return token.isalpha() and token not in self._token_statistics[2]

    @property
    def _observed_choices(self) -> set[str]:
        return self._token_statistics[0]

    @cached_property
    def _token_statistics(self) -> tuple[set[str], Counter[str], set[str]]:
        """Return the observed choices, unknown-token counts, and tokens seen without any choice."""
        tokenize = lru_cache(_CACHE_SIZE)(self._tokenize_answer)
        selected_choices = set[str]()
        token_counts = Counter[str]()
        standalone_tokens = set[str]()
        for row_choices, row_tokens in map(tokenize, self._iter_answers()):
            selected_choices.update(row_choices)
            if len(token_counts) < _CACHE_SIZE:
                token_counts.update(row_tokens)
                standalone_tokens.update(() if row_choices else row_tokens)
        return selected_choices, token_counts, standalone_tokens
