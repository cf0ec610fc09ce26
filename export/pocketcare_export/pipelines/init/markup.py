"""Convert an XLSForm label, which may have Markdown, HTML and references, to plain text."""

import html
import re

# Each pattern and its replacement, in order. "<50" and "weight_kg" are not markup.
_SUBSTITUTIONS = (
    (r"\$\{[^{}]*\}", "…"),
    (r"(?i)</?(br|p|div|li|ul|ol|h[1-6])(\s[^<>]*)?/?>", " "),
    (r"(?i)</?(span|b|i|u|em|strong|font|a|sub|small|big)(\s[^<>]*)?>", ""),
    (r"(?i)<sup>([^<>]*)</sup>", r"^\1"),
    (r"\[([^\[\]]+)\]\((?:https?|mailto|tel):[^()]*\)", r"\1"),
    (r"(?m)^\s*(#{2,6}\s*|#\s+(?!of\b))", ""),
    (r"(?<!\\)\*\*\s?([^*]+(?:\*[^*]+\*[^*]*)?)\*\*", r"\1"),
    (r"(?<![\w\\])(\*|__?)(?=[^\s_*])([^*\n]{1,500}?)(?<=[^\s\\])\1(?!\w)", r"\2"),
    (r"\\([\\*_#])", r"\1"),
)


def strip_markup(label: str) -> str:
    """Return `label` on one line, without formatting. A reference to an answer becomes an ellipsis."""
    for pattern, replacement in _SUBSTITUTIONS:
        label = re.sub(pattern, replacement, label)
    return " ".join(html.unescape(label).split())
