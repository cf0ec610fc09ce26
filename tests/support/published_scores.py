"""Reference implementations of the example scores, independent of PocketCare.

This module also runs on the target boards.
"""

import numpy as np

YES_NO = ["no", "yes"]
# Age, its square, cholesterol, by age, HDL, by age, treated pressure, by age, untreated pressure,
# by age, smoking, by age, diabetes; then the baseline survival and the mean sum.
# fmt: skip.
POOLED_COHORT_COEFFICIENTS = {
    (
        "female",
        "white",
    ): "-29.799 4.884 13.540 -3.114 -13.578 3.149 2.019 0 1.957 0 7.574 -1.665 0.661 0.9665 -29.18",
    (
        "female",
        "African American",
    ): "17.114 0 0.940 0 -18.920 4.475 29.291 -6.432 27.820 -6.087 0.691 0 0.874 0.9533 86.61",
    (
        "male",
        "white",
    ): "12.344 0 11.853 -2.664 -7.990 1.769 1.797 0 1.764 0 7.837 -1.795 0.658 0.9144 61.18",
    (
        "male",
        "African American",
    ): "2.469 0 0.302 0 -0.307 0 1.916 0 1.809 0 0.549 0 0.645 0.8954 19.54",
}


def simulate_minipiers(rng, row_count):
    betas = {"multiparous": -0.298, "headache": 0.422, "chest_pain": 0.847, "bleeding": 1.18}
    people = {name: rng.choice(YES_NO, row_count) for name in [*betas, "fits"]}
    dipstick = rng.integers(4, size=row_count)
    people["protein"] = np.array(["under 2+", "2+", "3+", "4+"])[dipstick]
    people |= {
        "weeks": rng.uniform(20, 44, row_count),
        "systolic": rng.integers(70, 261, row_count),
    }
    people |= {
        "diastolic": rng.integers(30, 181, row_count),
        "other_symptoms": rng.choice(YES_NO, row_count),
    }
    odds = np.exp(-5.77) * people["weeks"] ** -1.07 * people["systolic"] ** 1.34
    odds *= np.exp([0, -0.218, 0.424, 0.512])[dipstick]
    for name, beta in betas.items():
        odds[people[name] == "yes"] *= np.exp(beta)
    return people, odds / (1 + odds)


def simulate_pooled_cohort(rng, row_count):
    people = {name: rng.choice(YES_NO, row_count) for name in ("treated", "smoker", "diabetes")}
    treated, smoker, diabetes = (answers == "yes" for answers in people.values())
    numeric_columns = {
        "age": rng.integers(40, 80, row_count),
        "cholesterol": rng.uniform(130, 320, row_count),
        "hdl": rng.uniform(20, 100, row_count),
        "systolic": rng.integers(90, 201, row_count),
    }
    age, cholesterol, hdl, pressure = map(np.log, numeric_columns.values())
    terms = (age, cholesterol, hdl, pressure * treated, pressure * ~treated, smoker)
    design_matrix = np.array(
        [*(term * multiplier for term in terms for multiplier in (1, age)), diabetes]
    )
    group_indexes = rng.integers(4, size=row_count)
    coefficients = np.array([row.split() for row in POOLED_COHORT_COEFFICIENTS.values()], float)[
        group_indexes
    ].T
    people["sex"], people["race"] = np.array(list(POOLED_COHORT_COEFFICIENTS))[group_indexes].T
    return people | numeric_columns, 1 - coefficients[13] ** np.exp(
        (coefficients[:13] * design_matrix).sum(0) - coefficients[14]
    )


def simulate_crb65(rng, row_count):
    systolic = rng.integers(50, 261, row_count)
    people = {
        "confusion": rng.choice(YES_NO, row_count),
        "breaths": rng.integers(5, 81, row_count),
        "systolic": systolic,
        "diastolic": rng.integers(20, np.minimum(systolic, 161)),
        "age": rng.integers(18, 111, row_count),
    }
    is_hypotensive = (systolic <= 89) | (people["diastolic"] < 61)
    criteria = [
        people["confusion"] == "yes",
        people["breaths"] > 29,
        is_hypotensive,
        people["age"] > 64,
    ]
    return people, np.array([0.009, 0.052, 0.12, 0.312, 0.312])[np.sum(criteria, 0)]


SCORE_SIMULATORS = {
    "minipiers": simulate_minipiers,
    "pooled_cohort": simulate_pooled_cohort,
    "crb65": simulate_crb65,
}


def compute_max_error(model, name, row_count=100_000):
    people, expected = SCORE_SIMULATORS[name](np.random.default_rng(1), row_count)
    columns = {key: answers.tolist() for key, answers in people.items()}
    single_row_risks = [
        model.predict({key: values[row_index] for key, values in columns.items()}).risk
        for row_index in range(50)
    ]
    errors = [
        abs(model.predict_many(columns).risk - expected),
        abs(single_row_risks - expected[:50]),
    ]
    return float(np.concatenate(errors).max())
