"""Test the recourse paper's counterfactual generator, which operates in feature space."""

import numpy as np
import pytest

import pocketcare
from pocketcare import BundleError, InputError
from pocketcare.bundle.archive import read_bundle
from pocketcare.inference.backends import BACKENDS
from pocketcare_export.bundling.packing import pack_bundle
from support.factories import (
    build_test_bundle,
    list_permitted_values,
    make_patient_spec,
    simulate_patients,
)
from support.released import PERSON


@pytest.fixture(scope="module")
def generator_path(tmp_path_factory):
    return build_test_bundle(
        tmp_path_factory.mktemp("gan"), make_patient_spec(generator=True), simulate_patients()
    )[0]


@pytest.mark.parametrize("backend", BACKENDS)
def test_generator_satisfies_constraints_on_every_backend(generator_path, backend):
    model = pocketcare.load(generator_path, backend)
    x = np.array(
        [
            model._encoder.encode_row(row)[0]
            for row in simulate_patients(300, seed=1).to_dict("records")
        ]
    )
    counterfactuals = model._generator(x)
    np.testing.assert_allclose(
        counterfactuals, pocketcare.load(generator_path)._generator(x), atol=1e-3
    )
    np.testing.assert_array_equal(counterfactuals[:, [0, 2, 5, 6]], x[:, [0, 2, 5, 6]])
    np.testing.assert_array_equal(np.isnan(counterfactuals), np.isnan(x))
    for column, lower_bound in ((1, 110), (3, 0.5), (4, 0)):
        assert not (counterfactuals[:, column] > x[:, column]).any()
        assert not (counterfactuals[:, column] < np.minimum(x[:, column], lower_bound) - 1e-4).any()
    assert model._bundle.arrays["generator.0.weights"].dtype == np.int8


def test_gan_advice_is_rounded_validated_and_rescored(generator_path):
    model = pocketcare.load(generator_path)
    features = make_patient_spec()["features"]
    rows = simulate_patients(200, seed=2).dropna().to_dict("records")
    advice = [
        (row, model.advise(row, method="gan", guided=False))
        for row in rows
        if model.predict(row).high
    ]
    assert np.mean([result.status == "found" for _, result in advice]) > 0.7
    for row, option in ((row, option) for row, result in advice for option in result.options):
        assert model.predict(row | option.changes).risk == option.risk
        assert all(
            new_value in list_permitted_values(features[name], row[name])[1:]
            or new_value > features[name]["safe"][1]
            for name, new_value in option.changes.items()
        )


def test_self_test_detects_corrupt_generator(generator_path, tmp_path):
    bundle = read_bundle(generator_path)
    bundle.arrays["generator.2.bias"] = bundle.arrays["generator.2.bias"] + np.float32(0.5)
    (tmp_path / "wrong.pcare").write_bytes(pack_bundle(bundle))
    with pytest.raises(BundleError, match="self-test"):
        pocketcare.load(tmp_path / "wrong.pcare")


def test_gan_method_error_names_spec_key_when_generator_is_missing(model):
    with pytest.raises(InputError, match="generator = true"):
        model.advise(PERSON, method="gan")
