"""Recognize the fitted rows in a table that a user passes, so that none counts twice."""

import numpy as np
import pandas as pd

from bambi_circmix._utils.indices import factorize_columns, find_group_indices
from bambi_circmix._utils.typing import BoolArray, IntArray
from bambi_circmix.circle import TWO_PI
from bambi_circmix.latent.base import LatentProcess


def find_repeated_rows(fitted: LatentProcess, given: LatentProcess) -> BoolArray:
    """Tell which of the ``fitted`` rows are among the ``given`` ones.

    Rounded rows are often equal by chance, so a row's unit, angle and count do not identify it. Its
    index label does, if each label that both tables have names equal rows. Otherwise the given rows
    are new, unless one table holds all the rows of the other.
    """
    fitted_count = len(fitted.unit_index)
    given_units = find_group_indices(given.unit_labels, fitted.unit_labels)[given.unit_index]
    units = np.r_[fitted.unit_index, given_units]
    angles = np.round(np.r_[fitted.design.radians, given.design.radians] % TWO_PI, 6)
    counts = np.r_[fitted.design.counts, given.design.counts]
    value_codes = factorize_columns([units, angles, counts], len(units))
    given_labels = given.design.row_labels
    labels = fitted.design.row_labels.append(given_labels)
    label_codes = pd.factorize(labels, use_na_sentinel=False)[0]

    def match_rows(*columns: IntArray) -> BoolArray:
        """Pair rows with equal ``columns`` one to one, and tell which fitted rows have a pair."""
        keys = factorize_columns(list(columns), len(units))
        fitted_keys = keys[:fitted_count]
        occurrence_index = pd.Series(fitted_keys).groupby(fitted_keys).cumcount().to_numpy()
        return occurrence_index < np.bincount(keys[fitted_count:], minlength=len(keys))[fitted_keys]

    matches_by_label = match_rows(label_codes, value_codes)
    are_labels_consistent = matches_by_label.sum() == match_rows(label_codes).sum()
    may_be_renumbered = given_labels.equals(pd.RangeIndex(len(given_labels)))
    if are_labels_consistent and (matches_by_label.any() or not may_be_renumbered):
        return matches_by_label
    matches_by_value = match_rows(value_codes)
    is_subset = matches_by_value.sum() == min(fitted_count, (given_units >= 0).sum())
    return matches_by_value & is_subset
