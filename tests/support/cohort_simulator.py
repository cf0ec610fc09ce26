"""Simulate cohorts with a known risk, in the codings and file formats that programmes use.

The tested property: `init` followed by `build` either fails and names the cause, or produces a
model whose risks and reported AUC match the ground truth within sampling error. Only documented
interfaces are used.
"""

import contextlib
import io
import re
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import expit
from sklearn.metrics import roc_auc_score

import pocketcare
import pocketcare_export
from pocketcare_export.cli import main

from .cohort_formats import (
    CALENDARS,
    FILE_FORMATS,
    NOTATIONS,
    REGISTRY_FORMATS,
    add_dates,
    apply_notations,
    save_table,
)
from .cohort_models import create_user_model

# Each coding is (outcome column, adverse value, favorable value).
UNAMBIGUOUS_CODINGS = (
    ("died", "1", "0"),
    ("death", "yes", "no"),
    ("died_in_hospital", "True", "False"),
)
AMBIGUOUS_CODINGS = (
    ("status", "non-survivor", "survivor"),
    ("survived", "0", "1"),
    ("outcome", "0", "1"),
    ("no_complication", "no", "yes"),
    ("event_free", "false", "true"),
    ("desenlace", "fallecido", "alta"),
    ("result", "2", "1"),
)
OUTCOME_SENTINELS = (("9",), ("-1", "-2", "-3"), ("unknown",), ("transferred", "absconded"), ("7",))
FEATURE_SENTINELS = (999, -99, 9999, -1)
ID_NAMES = ("patient_id", "paciente", "kadi", "ref", None)
WARD_EFFECTS = {"medical": 0.0, "surgical": -0.5, "maternity": 0.4}
HORIZON_DAYS = 100
NEW_PERSON_COUNT = 4000
# Gives about one false positive per 500 cohorts, over all comparisons.
MAX_Z_SCORE = 4.0


@dataclass(frozen=True)
class Scenario:
    """Parameters of one cohort. With `is_clean` it has no defects, in any row order or format."""

    seed: int
    person_count: int
    intercept: float
    marker_count: int
    coding: tuple[str, str, str]
    is_bad_declared: bool
    row_order: str
    file_format: str
    outcome_sentinels: tuple[str, ...] = ()
    feature_sentinel: int | None = None
    blanks: str | None = None
    rare_sign_count: int = 0
    visit_count: int = 1
    id_name: str | None = None
    has_follow_up_time: bool = False
    is_clean: bool = True
    sampling: str | None = None
    has_competing: bool = False
    has_entry: bool = False
    is_design_declared: bool = True
    cluster_count: int = 0
    calendar: str | None = None
    notations: tuple[str, ...] = ()
    has_mixed_units: bool = False
    user_model: str | None = None

    @property
    def is_survival(self):
        return self.has_competing or self.has_entry


@dataclass(frozen=True)
class Result:
    """Result of one scenario. `status` is "right", "stopped" or "wrong".

    A build failure whose message names no cause has status "wrong".
    """

    status: str
    detail: str = ""


def draw_scenario(seed):
    """Draw the defects, and independently the study design, the notations and the file format."""
    scenario = _draw_defects(seed)
    rng = np.random.default_rng([seed, 3])
    if scenario.is_clean and rng.random() < 0.15:
        return replace(scenario, user_model=str(rng.choice(["torch", "onnx"])), marker_count=0)
    has_competing, has_entry, has_weights, has_clusters, has_dates, is_registry = (
        rng.random(6) < 0.2
    )
    has_design = has_competing or has_entry or has_weights
    file_format = str(rng.choice(REGISTRY_FORMATS)) if is_registry else scenario.file_format
    if file_format == "redcap.csv" and scenario.visit_count > 1:
        file_format = "csv"  # A record's id would say that each visit is another person.
    return replace(
        scenario,
        file_format=file_format,
        sampling=str(rng.choice(["survey", "case-control"])) if has_weights else None,
        is_bad_declared=scenario.is_bad_declared or bool(has_competing and scenario.is_clean),
        has_competing=bool(has_competing),
        has_entry=bool(has_entry),
        has_follow_up_time=scenario.has_follow_up_time and not (has_competing or has_entry),
        is_design_declared=scenario.is_clean or not has_design or rng.random() < 0.75,
        cluster_count=int(rng.choice([15, 80])) if has_clusters else 0,
        calendar=str(rng.choice(CALENDARS)) if has_dates else None,
        notations=tuple(notation for notation in NOTATIONS if rng.random() < 0.15),
        has_mixed_units=not scenario.is_clean and rng.random() < 0.06,
    )


def _draw_defects(seed):
    rng = np.random.default_rng([seed, 0])

    def choose_option(options):
        return options[rng.integers(len(options))]

    def choose_option_or_default(options, default, probability=0.3):
        return choose_option(options) if rng.random() < probability else default

    coding = choose_option(choose_option((UNAMBIGUOUS_CODINGS, AMBIGUOUS_CODINGS)))
    common_parameters = {
        "seed": seed,
        "person_count": int(rng.integers(400, 1300)),
        "intercept": rng.uniform(-1.6, 0.9),
        "marker_count": choose_option((0, 0, 3)),
        "coding": coding,
        "is_bad_declared": coding in AMBIGUOUS_CODINGS,
        "row_order": choose_option(("random", "outcome", "age")),
        "file_format": choose_option(FILE_FORMATS),
    }
    if rng.random() < 0.3:
        return Scenario(**common_parameters)
    visit_count = choose_option_or_default((3, 6), 1)
    if visit_count > 1:
        common_parameters |= {
            "person_count": choose_option((45, 120, 300)),
            "marker_count": choose_option((8, 25)),
        }
    return Scenario(
        **common_parameters | {"is_bad_declared": rng.random() < 0.7},
        outcome_sentinels=choose_option_or_default(OUTCOME_SENTINELS, ()),
        feature_sentinel=choose_option_or_default(FEATURE_SENTINELS, None),
        blanks=choose_option_or_default(("random", "untested if well"), None, 0.4),
        rare_sign_count=choose_option_or_default((4, 9, 12), 0),
        visit_count=visit_count,
        id_name=choose_option(ID_NAMES),
        has_follow_up_time=rng.random() < 0.2,
        is_clean=False,
    )


def draw_people(scenario, person_count, rng):
    """Return `person_count` rows of true feature values, with true `risk` and outcome `is_bad`."""
    people = pd.DataFrame(
        {
            "age": rng.integers(18, 90, person_count),
            "systolic": rng.normal(135, 20, person_count).round().astype(int),
            "lactate": rng.gamma(4, 0.7, person_count).round(1),
            "smoker": rng.choice(["no", "yes"], person_count, p=[0.65, 0.35]),
            "ward": rng.choice(list(WARD_EFFECTS), person_count),
        }
    )
    for index in range(scenario.marker_count):
        people[f"marker_{index}"] = rng.normal(50, 10, person_count).round(1)
    log_odds = (
        scenario.intercept
        + 0.035 * (people.age - 54)
        + 0.025 * (people.systolic - 135)
        + 0.5 * (people.lactate - 2.8)
    )
    if scenario.user_model:
        people = people.drop(columns=["smoker", "ward"])
    else:
        log_odds += 0.7 * (people.smoker == "yes") + people.ward.map(WARD_EFFECTS)
    if "pair" in scenario.notations:
        people["diastolic"] = people.systolic // 2 + rng.integers(5, 20, person_count)
    if "weeks and days" in scenario.notations:
        people["gestation"] = rng.integers(190, 290, person_count)
        log_odds -= 0.015 * (people.gestation - 240)
    if "grade" in scenario.notations:
        people["protein"] = rng.integers(3, size=person_count)
        log_odds += 0.5 * (people.protein - 1)
    if "named unit" in scenario.notations or scenario.has_mixed_units:
        people["temperature"] = rng.normal(37.5, 0.8, person_count).round(1)
        log_odds += 0.6 * (people.temperature - 37.5)
    if scenario.calendar:
        people = add_dates(people, scenario.calendar, rng)
    risk = expit(log_odds.to_numpy(float))
    return people.assign(risk=risk, is_bad=rng.random(person_count) < risk)


def draw_sample(scenario, rng):
    """Return `scenario.person_count` people, as the scenario's study design would observe them."""
    if not (scenario.sampling or scenario.is_survival):
        return draw_people(scenario, scenario.person_count, rng)
    people = draw_people(scenario, 12 * scenario.person_count, rng)
    if scenario.is_survival:
        people = _add_follow_up(scenario, people, rng)
    if scenario.sampling:
        # A survey over-samples a stratum with high risks, which no feature fully shows.
        is_oversampled = people.is_bad & (
            rng.random(len(people)) < {"survey": 0.6, "case-control": 1}[scenario.sampling]
        )
        people["sampling_weight"] = np.where(is_oversampled, 1.0, 3.0)
        people = people[rng.random(len(people)) < 1 / people.sampling_weight]
    return people.head(scenario.person_count).reset_index(drop=True)


def _add_follow_up(scenario, people, rng):
    """Add `exit_day` and `end`, such that `risk` is the cumulative incidence at `HORIZON_DAYS`."""
    count = len(people)
    event_day = HORIZON_DAYS * np.log(rng.random(count)) / np.log1p(-people.risk.to_numpy())
    is_bad = event_day <= HORIZON_DAYS
    end = np.full(count, "event", object)
    if scenario.has_competing:
        event_day[~is_bad] = rng.exponential(0.6 * HORIZON_DAYS, count)[~is_bad]
        end[~is_bad] = "discharged"
    censoring_day = rng.uniform(0.6, 3, count) * HORIZON_DAYS
    end[censoring_day < event_day] = "censoring"
    people = people.assign(
        is_bad=is_bad, end=end, exit_day=np.ceil(np.minimum(event_day, censoring_day)).astype(int)
    )
    if scenario.has_entry:
        people["entry_day"] = rng.integers(-30, 60, count).clip(0)
        people = people[people.entry_day < people.exit_day]
    return people


def apply_blanks(scenario, people, rng):
    """Set lactate to NaN at random, or mostly for low-risk people (informative missingness)."""
    probability = {
        None: 0,
        "random": 0.25,
        "untested if well": np.where(people.risk < people.risk.median(), 0.8, 0.1),
    }[scenario.blanks]
    return people.assign(lactate=people.lactate.mask(rng.random(len(people)) < probability))


def draw_table(scenario):
    """Return the table for `scenario`, with its outcome coding, defects and row order."""
    rng = np.random.default_rng([scenario.seed, 1])
    people = draw_sample(scenario, rng)
    if scenario.cluster_count:
        people["village"] = [
            f"V{number}" for number in rng.integers(scenario.cluster_count, size=len(people))
        ]
    if scenario.rare_sign_count:
        has_sign = rng.permutation(len(people)) < scenario.rare_sign_count
        people = people.assign(convulsions=np.where(has_sign, "yes", "no"))
        people["is_bad"] |= has_sign
        if scenario.is_survival:
            people.loc[has_sign, "end"] = "event"
            people["exit_day"] = people.exit_day.mask(has_sign, people.get("entry_day", 0) + 1)
    if scenario.id_name:
        people[scenario.id_name] = [f"K{number:05}" for number in rng.permutation(len(people))]
    column, bad_value, good_value = scenario.coding
    people[column] = np.where(people.is_bad, bad_value, good_value).astype(object)
    if scenario.is_survival:
        people[column] = (
            people.pop("end").replace({"event": bad_value, "censoring": good_value}).astype(object)
        )
    if scenario.outcome_sentinels:
        is_unknown = rng.random(len(people)) < rng.uniform(0.15, 0.45)
        people.loc[is_unknown, column] = rng.choice(scenario.outcome_sentinels, is_unknown.sum())
    if scenario.has_follow_up_time:
        days = np.where(
            people.is_bad, rng.exponential(70, len(people)), rng.uniform(30, 250, len(people))
        )
        people["follow_up_days"] = np.ceil(days).astype(int)
    rows = people.loc[people.index.repeat(scenario.visit_count)].reset_index(drop=True)
    for name in rows.filter(like="marker_") if scenario.visit_count > 1 else ():
        rows[name] = (rows[name] + rng.normal(0, 1, len(rows))).round(1)
    rows = apply_blanks(scenario, rows, rng)
    if scenario.feature_sentinel:
        rows.loc[rng.random(len(rows)) < 0.12, "systolic"] = scenario.feature_sentinel
    rows = rows.sample(frac=1, random_state=scenario.seed)
    if scenario.row_order != "random":
        rows = rows.sort_values(
            {"outcome": column, "age": "age"}[scenario.row_order], kind="stable"
        )
    if scenario.has_mixed_units and "named unit" not in scenario.notations:
        rows["temperature"] = rows.temperature.mask(
            rng.random(len(rows)) < 0.3, (rows.temperature * 1.8 + 32).round(1)
        )
    rows = apply_notations(rows, scenario.notations, rng)
    hidden_columns = ["age"] if scenario.calendar else []
    hidden_columns += ["systolic", "diastolic"] if "pair" in scenario.notations else []
    return rows.drop(columns=["risk", "is_bad", *hidden_columns])


def list_init_options(scenario):
    """Return the options by which a user of `init` declares the outcome and the design."""
    column, bad_value, good_value = scenario.coding
    options = ["--outcome", column]
    if scenario.is_bad_declared:
        options.append(f"--bad={bad_value}")
    if scenario.is_survival:
        options += ["--time=exit_day", f"--horizon={HORIZON_DAYS}"]
    design_options = {
        f"--censored={good_value}": scenario.is_survival,
        "--competing=discharged": scenario.has_competing,
        "--entry=entry_day": scenario.has_entry,
        "--weight=sampling_weight": scenario.sampling,
    }
    if scenario.is_design_declared:
        options += [option for option, applies in design_options.items() if applies]
    return options


def run_scenario(scenario, directory, teacher="auto"):
    """Run `init` and `build` with `teacher`, and compare the model with the ground truth.

    Refits are skipped because they do not affect risks.
    """
    outcome_columns = [scenario.coding[0], *(["exit_day"] if scenario.is_survival else [])]
    data_path = save_table(draw_table(scenario), scenario.file_format, directory, outcome_columns)
    spec_path = Path(directory, "spec.toml")
    bundle_path = Path(directory, "model.pcare")
    with contextlib.redirect_stderr(io.StringIO()) as log:
        if main(["init", str(data_path), *list_init_options(scenario), "-o", str(spec_path)]):
            return classify_build_failure(scenario, log.getvalue())
        settings = f'teacher = "{teacher}"'
        user_model = None
        if scenario.user_model:
            user_model, settings = create_user_model(scenario, directory)
        elif scenario.is_survival and teacher == "logistic":
            settings = 'auto.models = ["linear"]'
        draft = re.sub(r'(?m)^teacher = "auto"', settings, spec_path.read_text())
        spec_path.write_text(f"{draft}\n[advice]\nrefits = 0\n")
        try:
            metrics = pocketcare_export.build(
                spec_path, data_path, bundle_path, user_model, report=False
            )
        except pocketcare_export.ExportError as error:
            return classify_build_failure(scenario, str(error))
    if metrics["verdict"] == "stop":
        codes = ", ".join(finding["code"] for finding in metrics["findings"])
        return Result("stopped", f"verdict: {codes}")
    errors = list(find_errors(scenario, pocketcare.load(bundle_path), metrics))
    return Result("wrong" if errors else "right", "; ".join(errors))


def classify_build_failure(scenario, message):
    """Return "stopped" if `message` names a defect of `scenario`, else "wrong".

    A failure on a clean scenario is always "stopped", and is counted separately.
    """
    causes = list(scenario.outcome_sentinels)
    if not scenario.is_bad_declared:
        causes.append("bad")
    if scenario.feature_sentinel:
        causes.append("systolic")
    if scenario.has_mixed_units:
        causes.append("temperature")
    if not scenario.is_design_declared:
        causes += ["competing", "entry_day", "sampling_weight"]
    if scenario.visit_count > 1:
        causes += ["person", "people"]
    is_named = scenario.is_clean or any(cause in message for cause in causes)
    return Result("stopped" if is_named else "wrong", message.strip())


def predict_people(scenario, model, people, convulsions="no"):
    """Predict `people` in the scenario's notations, with typical follow-up times if `model` needs them."""
    people = apply_notations(people, scenario.notations, np.random.default_rng(0)).assign(
        convulsions=convulsions, follow_up_days=np.linspace(30, 250, len(people)).round()
    )
    columns = {field.name: people.get(field.name, [None] * len(people)) for field in model.inputs}
    return model.predict_many(columns, "collect")


def find_errors(scenario, model, metrics):
    rng = np.random.default_rng([scenario.seed, 2])
    people = draw_people(scenario, NEW_PERSON_COUNT, rng)
    labeled_count = scenario.person_count * (0.55 if scenario.outcome_sentinels else 1)
    # Censoring, delayed entry and unequal weights each lower the effective sample size.
    labeled_count *= (
        0.85**scenario.is_survival * 0.6**scenario.has_entry * 0.85 ** bool(scenario.sampling)
    )
    prevalence = people.risk.mean()
    standard_error = np.sqrt(prevalence * (1 - prevalence) / labeled_count)

    observed_people = apply_blanks(scenario, people, rng)
    predictions = predict_people(scenario, model, observed_people)
    is_scored = ~np.isnan(predictions.risk)
    if is_scored.mean() < 0.9:
        yield f"{1 - is_scored.mean():.0%} of new people are refused"
        return
    risk = predictions.risk[is_scored]
    scored_people = people[is_scored]
    if abs(bias := np.mean(risk - scored_people.risk)) > MAX_Z_SCORE * standard_error:
        yield f"the mean risk is off by {bias:+.2f}"

    # A correct model with k parameters has an RMSE of about sqrt(k) standard errors of the prevalence.
    is_complete = observed_people.lactate.notna()[is_scored]
    rmse = np.sqrt(np.mean((risk - scored_people.risk)[is_complete] ** 2))
    if (
        rmse
        > (np.sqrt(8 + scenario.marker_count + len(scenario.notations)) + MAX_Z_SCORE)
        * standard_error
    ):
        yield f"the root mean square error of risks is {rmse:.2f}"

    # Weighting both outcomes by the true risk gives the expected AUC, without outcome noise.
    weights = np.concatenate([scored_people.risk, 1 - scored_people.risk])
    auc = roc_auc_score(np.repeat([1, 0], len(risk)), np.tile(risk, 2), sample_weight=weights)
    minority_count = min(prevalence, 1 - prevalence) * labeled_count
    if abs(metrics["auc"] - auc) > MAX_Z_SCORE * np.sqrt(auc * (1 - auc) / (2 * minority_count)):
        yield f"the reported AUC is {metrics['auc']:.2f}, and on new people it is {auc:.2f}"

    yield from find_false_negatives(scenario, model, people)


def find_false_negatives(scenario, model, people):
    """Yield an error for each kind of row that is wrongly assigned the level "low".

    No row may be low with the rare sign, or with a missing lactate if at least 90% of observed
    lactate quantiles give a high risk.
    """
    names = [field.name for field in model.inputs]
    if 0 < scenario.rare_sign_count < 10:
        low_share = np.mean(predict_people(scenario, model, people.head(200), "yes").level == "low")
        if low_share:
            yield f"{low_share:.0%} of people with a sign that always killed are low"
    if scenario.blanks and "lactate" in names:
        sample = people.head(500)
        lactate_quantiles = people.lactate.quantile(np.linspace(0.05, 0.95, 10))
        is_high = [
            predict_people(scenario, model, sample.assign(lactate=round(lactate, 1))).high
            for lactate in lactate_quantiles
        ]
        is_low = predict_people(scenario, model, sample.assign(lactate=np.nan)).level == "low"
        if false_negative_count := np.count_nonzero(is_low & (np.mean(is_high, 0) >= 0.9)):
            yield (
                f"{false_negative_count} people are low with a blank, "
                "where nine real answers in ten are high"
            )
