"""Import scikit-learn, XGBoost and LightGBM trees into one library-neutral representation."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from ..links import select_link
from .errors import ExactConversionError


@dataclass(frozen=True)
class Tree:
    """A decision tree as node arrays, with the root at index 0.

    A value goes right if it is at least `threshold`. `feature` is -1 at a leaf. `min_samples` is a
    lower bound on each node's training row count. `categories` maps a categorical split to (codes,
    goes_right): the codes go right if the flag is true, and left otherwise.
    """

    feature: np.ndarray
    threshold: np.ndarray
    blank_right: np.ndarray
    children: np.ndarray
    values: np.ndarray
    cover: np.ndarray
    min_samples: np.ndarray
    categories: Mapping[int, tuple[Sequence[int], bool]] = field(default_factory=dict)

    def assign_to_output(self, output_index: int, output_count: int, weight: float = 1.0) -> Tree:
        """Return this single-output tree, scaled by `weight`, as output `output_index` of a vector."""
        return replace(self, values=self.values * weight * np.eye(output_count)[output_index])


@dataclass(frozen=True)
class Ensemble:
    """An additive tree ensemble.

    Inputs are cast to `precision`. Those in the closed interval `missing_range` are treated as
    missing.
    """

    trees: list[Tree]
    bias: np.ndarray
    link: str
    precision: type = np.float32
    missing_range: tuple[float, float] | None = None


def read_ensemble(model: Any, input_width: int, is_sparse: bool = False) -> Ensemble:
    """Import the trees of `model`. `input_width` and `is_sparse` describe its input matrix."""
    from sklearn import ensemble, tree  # the built-in teachers use this module without these

    library = type(model).__module__.split(".")[0]
    if library == "xgboost":
        return _read_xgboost(model, is_sparse)
    if library == "lightgbm":
        return _read_lightgbm(model)
    if isinstance(model, ensemble.HistGradientBoostingClassifier):
        return _read_histogram_boosting(model)
    if isinstance(model, ensemble.GradientBoostingClassifier):
        return _read_gradient_boosting(model, input_width)
    if isinstance(model, ensemble.RandomForestClassifier | ensemble.ExtraTreesClassifier):
        return _read_forest(model.estimators_)
    if isinstance(model, tree.DecisionTreeClassifier):
        return _read_forest([model])
    raise ExactConversionError(
        f"{type(model).__name__} is neither a tree classifier nor logistic regression"
    )


def get_booster(model: Any) -> Any:
    """Return the Booster of an XGBoost or LightGBM `model`, or `model` itself if it is one."""
    return (
        model.get_booster() if hasattr(model, "get_booster") else getattr(model, "booster_", model)
    )


def _to_inclusive_threshold(threshold: Any) -> np.ndarray:
    """Return the value t for which `x >= t` is equivalent to `x > threshold`."""
    return np.nextafter(np.asarray(threshold, float), np.inf)


def _read_sklearn_tree(model: Any, tree_weight: float) -> Tree:
    nodes = model.tree_
    return Tree(
        np.maximum(nodes.feature, -1),
        _to_inclusive_threshold(nodes.threshold),
        nodes.missing_go_to_left == 0,
        np.stack([nodes.children_left, nodes.children_right], 1),
        nodes.value[:, 0] * tree_weight,
        nodes.weighted_n_node_samples,
        nodes.n_node_samples,
    )


def _read_forest(estimators: Sequence[Any]) -> Ensemble:
    trees = [_read_sklearn_tree(estimator, 1 / len(estimators)) for estimator in estimators]
    return Ensemble(trees, np.zeros(trees[0].values.shape[1]), "identity")


def _read_gradient_boosting(model: Any, input_width: int) -> Ensemble:
    output_count = model.estimators_.shape[1]
    row = np.zeros((1, input_width))
    trees = [
        _read_sklearn_tree(estimator, model.learning_rate).assign_to_output(
            output_index, output_count
        )
        for stage in model.estimators_
        for output_index, estimator in enumerate(stage)
    ]
    # The initial score is not public. It equals any row's total score minus the sum of its trees.
    tree_sums = [
        sum(estimator.predict(row)[0] for estimator in estimators)
        for estimators in model.estimators_.T
    ]
    total_scores = model.decision_function(_add_feature_names(model, row)).ravel()
    return Ensemble(
        trees, total_scores - model.learning_rate * np.array(tree_sums), select_link(output_count)
    )


def _add_feature_names(model: Any, matrix: np.ndarray) -> Any:
    feature_names = getattr(model, "feature_names_in_", None)
    return matrix if feature_names is None else pd.DataFrame(matrix, columns=feature_names)


def _read_histogram_boosting(model: Any) -> Ensemble:
    # scikit-learn has no public API for these trees. Export verifies the result against `model`.
    output_count = model.n_trees_per_iteration_
    trees = []
    for stage in model._predictors:
        for output_index, predictor in enumerate(stage):
            nodes = predictor.nodes
            left_sets = np.unpackbits(
                predictor.raw_left_cat_bitsets.view(np.uint8), 1, bitorder="little"
            )
            categories = {
                int(node): (np.flatnonzero(left_sets[nodes["bitset_idx"][node]]).tolist(), False)
                for node in np.flatnonzero(nodes["is_categorical"])
            }
            imported_tree = Tree(
                np.where(nodes["is_leaf"], -1, nodes["feature_idx"]),
                _to_inclusive_threshold(nodes["num_threshold"]),
                nodes["missing_go_to_left"] == 0,
                np.stack([nodes["left"], nodes["right"]], 1).astype(int),
                nodes["value"][:, None],
                nodes["count"],
                nodes["count"],
                categories,
            )
            trees.append(imported_tree.assign_to_output(output_index, output_count))
    return Ensemble(
        trees, model._baseline_prediction.ravel(), select_link(output_count), np.float64
    )


def read_xgboost_trees(
    booster: Any, max_hessian_per_row: float
) -> tuple[list[Tree], dict[str, Any]]:
    """Return the trees of `booster` and its parsed `learner` JSON."""
    learner = json.loads(booster.save_raw("json"))["learner"]
    if learner["gradient_booster"]["name"] != "gbtree":
        raise ExactConversionError(
            f"its XGBoost booster is {learner['gradient_booster']['name']}, not gbtree"
        )
    trees = []
    for tree_json in learner["gradient_booster"]["model"]["trees"]:
        if int(tree_json["tree_param"]["size_leaf_vector"]) > 1:
            raise ExactConversionError("its XGBoost trees have vector leaves")
        children = np.array([tree_json["left_children"], tree_json["right_children"]]).T
        split_conditions = np.array(tree_json["split_conditions"], np.float32).astype(float)
        category_segments = zip(
            *(tree_json[f"categories_{key}"] for key in ("nodes", "segments", "sizes")), strict=True
        )
        cover = np.array(tree_json["sum_hessian"])
        trees.append(
            Tree(
                np.where(children[:, 0] < 0, -1, tree_json["split_indices"]),
                split_conditions,
                np.array(tree_json["default_left"]) == 0,
                children,
                split_conditions[:, None],
                cover,
                np.ceil(cover / max_hessian_per_row - 1e-4),
                {
                    node: (tree_json["categories"][start : start + size], True)
                    for node, start, size in category_segments
                },
            )
        )
    return trees, learner


def _read_xgboost(model: Any, is_sparse: bool) -> Ensemble:
    booster = get_booster(model)
    config = json.loads(booster.save_config())["learner"]
    # A classifier predicts up to `best_iteration`, but `Booster.predict` uses every tree.
    if booster is not model and (best_iteration := booster.attr("best_iteration")) is not None:
        booster = booster[: int(best_iteration) + 1]
    output_count = max(int(config["learner_model_param"]["num_class"]), 1)
    positive_weight = float(
        config["objective"].get("reg_loss_param", {}).get("scale_pos_weight", 1)
    )
    max_hessian_per_row = 0.25 * max(positive_weight, 1) if output_count == 1 else 0.5
    trees, learner = read_xgboost_trees(booster, max_hessian_per_row)
    tree_outputs = learner["gradient_booster"]["model"]["tree_info"]
    base_score = np.resize(json.loads(learner["learner_model_param"]["base_score"]), output_count)
    missing = 0.0 if is_sparse else getattr(model, "missing", None)
    return Ensemble(
        [
            imported_tree.assign_to_output(output_index, output_count)
            for imported_tree, output_index in zip(trees, tree_outputs, strict=True)
        ],
        np.log(base_score / (1 - base_score)) if output_count == 1 else base_score,
        select_link(output_count),
        missing_range=None if missing is None or np.isnan(missing) else (missing, missing),
    )


def _read_lightgbm(model: Any) -> Ensemble:
    booster = get_booster(model)
    model_json = booster.dump_model()
    output_count = model_json["num_tree_per_iteration"]
    weight = output_count / len(model_json["tree_info"]) if model_json["average_output"] else 1.0
    trees = [
        _read_lightgbm_tree(info["tree_structure"]).assign_to_output(
            index % output_count, output_count, weight
        )
        for index, info in enumerate(model_json["tree_info"])
    ]
    missing_range = (-1e-35, 1e-35) if booster.params.get("zero_as_missing") else None
    return Ensemble(
        trees, np.zeros(output_count), select_link(output_count), np.float64, missing_range
    )


def _read_lightgbm_tree(root_node: dict[str, Any]) -> Tree:
    nodes = [root_node]
    node_records = []
    categories = {}
    for index, node in enumerate(nodes):
        if "leaf_value" in node:
            node_records.append(
                (-1, 0.0, False, -1, node["leaf_value"], node.get("leaf_count", 1e9))
            )
            continue
        threshold = node["threshold"]
        missing_goes_right = not node["default_left"]
        if node["decision_type"] == "==":
            categories[index] = ([int(code) for code in str(threshold).split("||")], False)
            threshold = 0.0
            missing_goes_right = True
        elif node["missing_type"] == "None":  # LightGBM treats NaN as zero
            missing_goes_right = threshold < 0
        node_records.append(
            (
                node["split_feature"],
                threshold,
                missing_goes_right,
                len(nodes),
                0,
                node["internal_count"],
            )
        )
        nodes += [node["left_child"], node["right_child"]]
    features, thresholds, missing_directions, left_child_indexes, values, sample_counts = map(
        np.array, zip(*node_records, strict=True)
    )
    children = left_child_indexes[:, None] + (0, 1)
    return Tree(
        features,
        _to_inclusive_threshold(thresholds),
        missing_directions,
        children,
        values[:, None],
        sample_counts,
        sample_counts,
        categories,
    )
