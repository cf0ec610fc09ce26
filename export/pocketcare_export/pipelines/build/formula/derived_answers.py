"""Convert the answers of a score's examples and reference person to predictor values."""

from pocketcare import InputError
from pocketcare.inputs import RowEncoder

from ....errors import SpecError
from ....spec.score import ScoreSettings


def derive_score_answers(score_settings: ScoreSettings, encoder: RowEncoder) -> ScoreSettings:
    """Return `score_settings` with derived predictors in place of their non-predictor sources."""
    if encoder.derivation is None:
        return score_settings
    examples = [
        example.model_copy(
            update={"answers": _derive_answers(encoder, example.answers, f"score.examples.{index}")}
        )
        for index, example in enumerate(score_settings.examples)
    ]
    reference = _derive_answers(encoder, score_settings.reference, "score.reference")
    return score_settings.model_copy(update={"examples": examples, "reference": reference})


def _derive_answers(encoder: RowEncoder, answers: dict[str, str], spec_key: str) -> dict[str, str]:
    """Add the derived predictors that `answers` determine.

    A publication may state a derived value without its sources. That value is kept.
    """
    known_answers = {name: answers.get(name) for name in encoder.asked_indexes}
    problems = encoder.list_problems(known_answers)
    if problems := [p for p in problems if p.code not in ("required", "too_many_blanks")]:
        raise SpecError(f"{spec_key} cannot be used: {InputError(problems)}")
    derived_values = encoder.decode_derived_values(encoder.encode_row_leniently(known_answers))
    question_names = {field.name for field in encoder.inputs if not field.predictor}
    result = dict(answers)
    for name, value in derived_values.items():
        sources = encoder.resolve_sources([encoder.column_indexes[name]])
        is_complete = all(encoder.inputs[source].name in answers for source in sources)
        if value is not None and (is_complete or name not in answers):
            result[name] = str(value)
    return {name: answer for name, answer in result.items() if name not in question_names}
