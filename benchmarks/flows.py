"""The public tables of network flows, without the columns that leak their labels."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd

from benchmarks.measure import DATA
from provgraph.tables import read_table

TABLES = DATA / "tables"


class Flows(NamedTuple):
    """Features, and each row's attack name as published."""

    X: pd.DataFrame
    names: np.ndarray

    @property
    def is_attack(self) -> np.ndarray:
        return ~np.isin(self.names, ["normal", "Normal", "BENIGN"])

    def take(self, rows: np.ndarray) -> "Flows":
        """Return the rows at some positions, or under a mask."""
        return Flows(self.X.iloc[rows].reset_index(drop=True), self.names[rows])


def nsl_kdd(part: str) -> Flows:
    """Return "KDDTrain+" or "KDDTest+", without the difficulty score."""
    fields = read_table(TABLES / "nsl-kdd" / "Field Names.csv", header=False)["1"].tolist()
    table = read_table(TABLES / "nsl-kdd" / f"{part}.txt.xz", header=False)
    return Flows(table.iloc[:, :41].set_axis(fields, axis=1), table["42"].to_numpy(str))


def unsw_nb15() -> Flows:
    """Return the 82,332-row partition, without ids and shuffled, as its order follows the label."""
    table = read_table(TABLES / "unsw-nb15" / "UNSW_NB15_82332rows.csv.xz")
    features = table.drop(columns=["id", "attack_cat", "label"])
    flows = Flows(features, table["attack_cat"].to_numpy(str))
    return flows.take(np.random.default_rng(0).permutation(len(table)))


def cicids2017() -> Flows:
    """Return the 9,971-row sample, without the port, which is the same for all of an attack."""
    table = read_table(TABLES / "cicids2017" / "cic_ids2017_multiclass.csv.gz")
    return Flows(table.drop(columns=["Destination Port", "Label"]), table["Label"].to_numpy(str))


def random_split(flows: Flows, test_share: float = 0.2, seed: int = 0) -> tuple[Flows, Flows]:
    """Return training and test rows, with the same share of every name in the test rows."""
    held = _share_of_each(flows.names, test_share, seed)
    return flows.take(~held), flows.take(held)


def held_out_names(flows: Flows, folds: int = 3, seed: int = 0) -> Iterator[tuple[Flows, Flows]]:
    """Yield training and validation rows for choosing settings that must carry to new attacks.

    Attack names are dealt to the folds in order of size. A fold's validation rows are all rows
    of its names, which its training rows lack, and a fifth of the rest. Names differ in size by
    four orders of magnitude, so weigh the validation rows with `name_weights`.
    """
    names, sizes = np.unique(flows.names[flows.is_attack], return_counts=True)
    by_size = names[np.argsort(-sizes, kind="stable")]
    for fold in range(folds):
        held = np.isin(flows.names, by_size[fold::folds])
        held |= _share_of_each(flows.names, 0.2, seed + fold)
        yield flows.take(~held), flows.take(held)


def name_weights(training: Flows, validation: Flows) -> np.ndarray:
    """Return row weights: half for benign rows, and a quarter each for known and new attacks.

    Within a quarter, a name counts by the square root of its size.
    """
    _, codes, sizes = np.unique(validation.names, return_inverse=True, return_counts=True)
    weights = sizes[codes] ** -0.5
    groups = validation.is_attack.astype(int) + ~np.isin(validation.names, training.names)
    return weights / np.bincount(groups, weights)[groups] * np.array([0.5, 0.25, 0.25])[groups]


def _share_of_each(names: np.ndarray, share: float, seed: int) -> np.ndarray:
    draws = pd.Series(np.random.default_rng(seed).random(len(names)))
    return (draws.groupby(names).rank(pct=True) <= share).to_numpy()
