"""Count the distinct people in each leaf of a serialized tree ensemble."""

import numpy as np

from pocketcare.inference import load_trees

from ..data.cohort import Cohort
from ..privacy import MIN_GROUP_SIZE
from .serialized_model import SerializedModel

_CHUNK_ROWS = 512


def count_leaf_people(model: SerializedModel, cohort: Cohort) -> np.ndarray:
    """Return the number of distinct people of `cohort` in each leaf of `model`.

    Counting stops once every leaf has `MIN_GROUP_SIZE` people, so the counts can be lower bounds.
    """
    device_model = load_trees(model.arrays, cohort.fields)
    person_counts = np.zeros(len(model.arrays["trees.values"]), int)
    tree_count = len(model.arrays["trees.roots"])
    order = cohort.person.argsort(kind="stable")
    person_ids = cohort.person[order].astype(np.int64)
    # Each person's rows are in one chunk, so the chunks' counts can be summed.
    starts = np.unique(person_ids.searchsorted(person_ids[::_CHUNK_ROWS]))
    for indexes in np.split(np.arange(len(order)), starts[1:]):
        leaves = device_model.find_leaves(cohort.x[order[indexes]])[:, :tree_count]
        pairs = np.unique(person_ids[indexes, None] * len(person_counts) + leaves)
        person_counts += np.bincount(pairs % len(person_counts), minlength=len(person_counts))
        if person_counts.min() >= MIN_GROUP_SIZE:
            break
    return person_counts
