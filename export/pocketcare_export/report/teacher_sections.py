"""Build teacher-specific report sections from the training diagnostics in `details`."""

import numpy as np

from .content import Bars, Chart, Lines, Section, Table, format_percent, select_top_values
from .context import BuildContext
from .explanation_sections import build_lime_charts


def build_teacher_sections(context: BuildContext) -> list[Section]:
    build_sections = {
        "auto": _build_blend_sections,
        "sep": _build_latent_space_sections,
        "tabnet": _build_attention_mask_sections,
        "local": _build_selection_sections,
    }.get(context.teacher.name)
    return build_sections(context) if build_sections else []


def _build_blend_sections(context: BuildContext) -> list[Section]:
    details = context.teacher.details
    rows = [
        [name, f"{loss:.4f}", format_percent(details["weights"][name]) if name != "blend" else ""]
        for name, loss in details["log_loss_by_model"].items()
    ]
    note = "The choice was made on these losses, so they flatter a little."
    table = Table(
        f"Chosen: {details['model']}", ["", "cross-validated log loss", "share"], rows, note
    )
    return [Section("How the model was chosen", "", [table])]


def _build_latent_space_sections(context: BuildContext) -> list[Section]:
    if context.areas is None or context.teacher.embed_rows is None:
        return []
    from sklearn.decomposition import PCA

    points = context.teacher.embed_rows(context.sampled_rows.x)
    points = np.pad(
        PCA(min(2, points.shape[1]), svd_solver="full").fit_transform(points), ((0, 0), (0, 1))
    )
    means = {
        area: points[row_indexes].mean(0).tolist()
        for area, row_indexes in context.areas.row_indexes.items()
    }
    first_component, second_component, *_ = zip(*means.values(), strict=True)
    charts = [
        Lines(
            "Areas in the latent space",
            "first component",
            "second component",
            {"": (first_component, second_component)},
            joined=False,
        ),
        context.areas.build_chart(
            "The first component, by area",
            dict(zip(means, first_component, strict=True)),
            is_signed=True,
        ),
    ]
    intro = (
        "Each point is the mean of an area's people. Neighbours with like colours show that "
        "the model has learned geography."
    )
    return [Section("SEP's latent space beside geography", intro, charts)]


def _build_attention_mask_sections(context: BuildContext) -> list[Section]:
    details = context.teacher.details
    masks = {"Aggregate importance": details["importance"]}
    masks |= {f"Mask at step {step}": mask for step, mask in enumerate(details["step_masks"], 1)}
    charts = [
        Bars(
            title, "mean attention", select_top_values(context.replace_names_with_labels(attention))
        )
        for title, attention in masks.items()
    ]
    intro = "What each decision step attends to. Features with a declared effect bypass the masks."
    return [Section("TabNet's masks", intro, [*charts, *build_lime_charts(context)])]


def _build_selection_sections(context: BuildContext) -> list[Section]:
    details = context.teacher.details
    curve = details["auc_by_size"]
    selected_count = len(details["features"])
    aucs = list(curve.values())
    reference_lines = {
        f"kept: {selected_count}": ([selected_count, selected_count], [min(aucs), max(aucs)])
    }
    items: list[Table | Chart] = [
        Lines(
            "Elimination curve",
            "features",
            "cross-validated AUC",
            {"": (list(map(int, curve)), aucs)},
            reference_lines,
        ),
        Bars(
            "How often each feature was kept",
            "share of repeats",
            select_top_values(details["share_kept"], 20),
        ),
        Table(
            "Choice of model",
            ["", "cross-validated log loss"],
            list(details["log_loss_by_model"].items()),
            f"The lowest was chosen: {details['model']}. On a large table, these come from a sample "
            "in which a rare outcome has more than its share.",
        ),
    ]
    return [Section("How the features and the model were chosen", "", items)]
