"""Score the stored arrays of a tree ensemble one node at a time."""

import math

import numpy as np


def compute_bin(arrays, column, value):
    if math.isnan(value):
        return 0
    start, stop = arrays["cut_starts"][column : column + 2]
    return 1 + int((arrays["cuts"][start:stop] <= value).sum())


def compute_bins(arrays, row):
    return [compute_bin(arrays, column, value) for column, value in enumerate(row)]


def select_child(arrays, node, bins):
    bin_index = bins[arrays["column"][node]]
    split = arrays["split"][node]
    if split < 0:
        side = arrays["subsets"][~split, bin_index]
    elif bin_index == 0:
        side = arrays["blank_right"][node]
    else:
        side = bin_index >= split
    return node + arrays["children"][node, int(side)]


def get_value_row(arrays, leaf_node):
    return np.count_nonzero(arrays["column"][:leaf_node] < 0)


def find_leaves(arrays, row):
    """Return the row of "values" that `row` reaches in each tree."""
    bins = compute_bins(arrays, row)
    leaves = []
    for node in arrays["roots"]:
        while arrays["column"][node] >= 0:
            node = select_child(arrays, node, bins)
        leaves.append(get_value_row(arrays, node))
    return leaves


def score_row(arrays, row):
    return arrays["bias"] + arrays["values"][find_leaves(arrays, row)].sum(0)
