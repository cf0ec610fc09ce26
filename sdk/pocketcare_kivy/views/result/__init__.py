"""Result views: triage level, risk, explanation, advice and what-if analysis."""
