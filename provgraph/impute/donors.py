"""The values that a cell could copy from other rows, and the evidence for each.

A row's donors are the rows near it in time, those near it among the rows that share one of its
values (same process, same object), and those that stand at the same place in a repeat of its
surroundings. A cell's candidates never depend on that cell, beyond its share in the frequency of
values, so an observed cell looks as it would if it were missing and serves as a training example.
"""

from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from provgraph.compiled import compiled, kernel

N_CANDIDATES = 6
# Key columns are those whose values link rows. A fixed number lets the loops over them vectorise.
N_KEYS = 8

_REACH = 8  # Donors on each side of a row, in time and in each of its groups.
_ECHOES = 3  # Repeats followed on each side, for each value in a surrounding row.
_ECHO_SPAN = 2  # Surrounding rows, on each side, whose repeats are followed.
_SPAN = 4  # Rows on each side that are compared to judge a donor's surroundings.
_WINDOW = (2 * _SPAN + 1) * N_KEYS
_MAX_DONORS = 2 * _REACH * (N_KEYS + 1) + 4 * _ECHOES * _ECHO_SPAN * N_KEYS

# A donor is found through a key's group, through time, or as a repeat.
_TIME, _REPEAT = N_KEYS, N_KEYS + 1
# A candidate's evidence: per group its nearness before and after and its votes; how its best
# donor agrees with the row and with the surroundings; and some summaries.
_AGREEMENT = 3 * (N_KEYS + 1)
_SOFT, _SHARP, _LOG_SHARP, _SCORE, _LEAD, _DISTANCE, _SIDE, _FREQUENCY, _RARITY, N_EVIDENCE = range(
    _AGREEMENT + 2 * N_KEYS, _AGREEMENT + 2 * N_KEYS + 10
)
_NO_SAY = np.float32(-1e9)
_LEAST_ROWS_PER_THREAD = 128


class DonorIndex(NamedTuple):
    """A table arranged for finding donors."""

    codes: np.ndarray  # (rows, columns): each cell's value, from 0; -1 if it cannot be copied.
    counts: np.ndarray  # (columns, values): how often each value occurs.
    common: np.ndarray  # (columns, N_CANDIDATES): values offered when donors offer too few.
    key_of: np.ndarray  # (columns,): a column's place among the keys, or -1.
    relevance: np.ndarray  # (columns, N_KEYS): what agreeing on a key counts for a column.
    keys: np.ndarray  # (rows + 2 * _SPAN, N_KEYS), flattened: the keys' values, -1 if missing.
    surprise: np.ndarray  # (keys, values): how much a match on that value says.
    grouped: np.ndarray  # (keys, rows): the rows sorted by each key, then by time.
    places: np.ndarray  # (keys, rows): each row's position in `grouped`.


class _Donors(NamedTuple):
    """Working space for one row."""

    rows: np.ndarray
    groups: np.ndarray
    sides: np.ndarray  # 0 before the row, 1 after.
    agreement: np.ndarray  # Per key in the row itself, then per key in the surroundings.
    totals: np.ndarray  # Of the agreement in the surroundings.
    values: np.ndarray  # This and `scores` are for the current column.
    scores: np.ndarray
    slots: np.ndarray  # Per value: its place among the candidates, or -1.
    weights: np.ndarray  # Per cell of the window: gain of a match, loss of a mismatch, outcome.
    best: np.ndarray  # Per candidate: its best donor, or -1.
    voters: np.ndarray  # Per group and side: the donors that have a say.


def index_donors(
    codes: np.ndarray,
    copyable: np.ndarray,
    key_columns: np.ndarray,
    dependence: np.ndarray,
    common: np.ndarray,
) -> DonorIndex:
    """Index `codes`, which number each column's values from 0 and are -1 where missing.

    `dependence` says, from 0 to 1, how far each key determines each column.
    """
    n_rows, n_keys = len(codes), len(key_columns)
    n_values = max(codes.max(), common.max()) + 1
    counts = np.stack([np.bincount(c + 1, minlength=n_values + 1)[1:] for c in codes.T])
    key_of = np.full(codes.shape[1], -1)
    key_of[key_columns] = range(n_keys)
    relevance = np.zeros((codes.shape[1], N_KEYS), dtype=np.float32)
    relevance[:, :n_keys] = 0.25 + 2 * dependence
    relevance[key_columns, range(n_keys)] = 0
    keys = np.full((n_rows + 2 * _SPAN, N_KEYS), -1, dtype=np.int32)
    keys[_SPAN:-_SPAN, :n_keys] = codes[:, key_columns]
    grouped, places = np.empty((2, n_keys, n_rows), dtype=np.int32)
    for key, column in enumerate(key_columns):
        grouped[key] = np.argsort(codes[:, column], kind="stable")
        places[key, grouped[key]] = np.arange(n_rows)
    # Capped, so that a table's length does not change the scale of the evidence.
    surprise = -np.log(counts[key_columns] / n_rows + 0.005)
    return DonorIndex(
        np.ascontiguousarray(np.where(copyable, codes, -1)),
        counts.astype(np.int32),
        common.astype(np.int32),
        key_of,
        relevance,
        keys.ravel(),
        np.ascontiguousarray(surprise, dtype=np.float32),
        grouped,
        places,
    )


def find_candidates(
    index: DonorIndex, rows: np.ndarray, columns: np.ndarray, *, threads: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return candidates of shape (columns, rows, N_CANDIDATES), -1 for none, and their evidence."""
    candidates = np.full((len(columns), len(rows), N_CANDIDATES), -1, np.int32)
    evidence = np.zeros((len(columns), len(rows), N_CANDIDATES, N_EVIDENCE), np.float32)
    n_parts = max(1, min(threads, len(rows) // _LEAST_ROWS_PER_THREAD))
    parts = pairwise(len(rows) * part // n_parts for part in range(n_parts + 1))
    with ThreadPoolExecutor(n_parts) as pool:
        list(
            pool.map(lambda part: _search(index, rows, columns, part, candidates, evidence), parts)
        )
    return candidates, evidence


@compiled
def _search(
    index: DonorIndex,
    rows: np.ndarray,
    columns: np.ndarray,
    part: tuple[int, int],
    candidates: np.ndarray,
    evidence: np.ndarray,
) -> None:
    """Fill in the candidates and evidence of `rows` from one position up to another."""
    donors = _Donors(
        np.empty(_MAX_DONORS, np.uint32),
        np.empty(_MAX_DONORS, np.uint32),
        np.empty(_MAX_DONORS, np.uint32),
        np.empty((_MAX_DONORS, 2 * N_KEYS), np.float32),
        np.empty(_MAX_DONORS, np.float32),
        np.empty(_MAX_DONORS, np.int32),
        np.empty(_MAX_DONORS, np.float32),
        np.full(index.counts.shape[1], -1, np.int32),
        np.empty((3, _WINDOW), np.float32),
        np.empty(N_CANDIDATES, np.int32),
        np.empty((_REPEAT + 1, 2), np.float32),
    )
    for i in range(part[0], part[1]):
        row = rows[i]
        count = _find_donors(index, row, donors)
        _compare(index, row, donors, count)
        for j, column in enumerate(columns):
            top = _score(index, column, donors, count)
            _choose(index.common[column], donors, count, candidates[j, i])
            _count_votes(donors, count, top, evidence[j, i])
            _describe(index, row, column, donors, top, candidates[j, i], evidence[j, i])


@kernel
def _find_donors(index: DonorIndex, row: int, donors: _Donors) -> int:
    """List the donors, those in time first and each group from near to far; return how many."""
    n_rows, count = len(index.codes), 0
    for side in range(2):
        for step in range(1, _REACH + 1):
            donor = row + (2 * side - 1) * step
            if 0 <= donor < n_rows:
                donors.rows[count], donors.groups[count], donors.sides[count] = donor, _TIME, side
                count += 1
    for shift in range(-_ECHO_SPAN, _ECHO_SPAN + 1):
        for key in range(N_KEYS):
            value = index.keys[(_SPAN + row + shift) * N_KEYS + key]
            for side in range(2 if value >= 0 else 0):
                place, left = index.places[key, row + shift], _ECHOES if shift else _REACH
                while left and 0 <= place + 2 * side - 1 < n_rows:
                    place += 2 * side - 1
                    member = index.grouped[key, place]
                    if index.keys[(_SPAN + member) * N_KEYS + key] != value:
                        break
                    # The row's own cells must not decide which repeats are reached.
                    if member == row:
                        continue
                    left -= 1
                    # A close repeat is already listed as a donor in time.
                    if 0 <= member - shift < n_rows and (
                        not shift or abs(member - shift - row) > _REACH
                    ):
                        donors.rows[count], donors.sides[count] = member - shift, side
                        donors.groups[count] = _REPEAT if shift else key
                        count += 1
    return count


@kernel
def _compare(index: DonorIndex, row: int, donors: _Donors, count: int) -> None:
    """Note per key how each donor agrees with the row, and how their surroundings do."""
    gain, loss, matches = donors.weights[0], donors.weights[1], donors.weights[2]
    own = index.keys[row * N_KEYS :]
    for cell in range(_WINDOW):
        gain[cell] = loss[cell] = 0
        if own[cell] >= 0:
            weight = 1 / (1 + 1.5 * abs(cell // N_KEYS - _SPAN))
            gain[cell] = weight * (0.3 + 0.3 * index.surprise[cell % N_KEYS, own[cell]])
            loss[cell] = weight * -0.7
    for d in range(count):
        other, agreement = index.keys[donors.rows[d] * N_KEYS :], donors.agreement[d]
        for cell in range(_WINDOW):
            gained, lost = gain[cell], loss[cell]
            match = gained if own[cell] == other[cell] else lost
            matches[cell] = match if other[cell] >= 0 else np.float32(0)
        # A close donor has the row itself among its surroundings.
        step = _SPAN + row - donors.rows[d]
        if 0 <= step <= 2 * _SPAN:
            matches[step * N_KEYS : (step + 1) * N_KEYS] = 0
        total = np.float32(0)
        for key in range(N_KEYS):
            around = np.float32(0)
            for step in range(_SPAN):
                around += matches[step * N_KEYS + key] + matches[(_SPAN + 1 + step) * N_KEYS + key]
            agreement[key], agreement[N_KEYS + key] = matches[_SPAN * N_KEYS + key], around
            total += np.float32(0.5) * around
        donors.totals[d] = total


@kernel
def _score(index: DonorIndex, column: int, donors: _Donors, count: int) -> np.float32:
    """Rate each donor for one column, and return the highest rating."""
    own_key, relevance, top = index.key_of[column], index.relevance[column], _NO_SAY
    for d in range(count):
        score, value = donors.totals[d], index.codes[donors.rows[d], column]
        for key in range(N_KEYS):
            score += relevance[key] * donors.agreement[d, key]
        if own_key >= 0:
            score += donors.agreement[d, N_KEYS + own_key]
        has_say = (value >= 0) & (donors.groups[d] != own_key)
        donors.values[d], donors.scores[d] = value, score if has_say else _NO_SAY
        top = max(top, donors.scores[d])
    return top


@kernel
def _choose(common: np.ndarray, donors: _Donors, count: int, chosen: np.ndarray) -> None:
    """Take the values just before and after in time, the best donors' values, then common ones."""
    slots, scores, best = donors.slots, donors.scores, donors.best
    best[:] = -1
    n_chosen, side = 0, -1
    for d in range(min(count, 2 * _REACH)):
        if donors.groups[d] == _TIME and donors.sides[d] != side and scores[d] > _NO_SAY:
            side, value = donors.sides[d], donors.values[d]
            if slots[value] < 0:
                chosen[n_chosen], slots[value], best[n_chosen] = value, n_chosen, d
                n_chosen += 1
    n_fixed = n_chosen
    for d in range(count):
        if scores[d] == _NO_SAY:
            continue
        value = donors.values[d]
        slot = slots[value]
        if slot >= 0:
            best[slot] = d if scores[d] > scores[best[slot]] else best[slot]
            continue
        if n_chosen < N_CANDIDATES:
            slot, n_chosen = n_chosen, n_chosen + 1
        else:
            slot = n_fixed
            for other in range(n_fixed + 1, N_CANDIDATES):
                slot = other if scores[best[other]] < scores[best[slot]] else slot
            if scores[d] <= scores[best[slot]]:
                continue
            slots[chosen[slot]] = -1
        chosen[slot], slots[value], best[slot] = value, slot, d
    for value in common:
        if n_chosen < N_CANDIDATES and value >= 0 and slots[value] < 0:
            chosen[n_chosen], slots[value] = value, n_chosen
            n_chosen += 1


@kernel
def _count_votes(donors: _Donors, count: int, top: np.float32, evidence: np.ndarray) -> None:
    """Note each candidate's standing in each group, and its share of votes weighted by rating."""
    voters = donors.voters
    voters[:] = 0
    soft_total = sharp_total = np.float32(1e-6)
    for d in range(count):
        if donors.scores[d] == _NO_SAY:
            continue
        slot, group, side = donors.slots[donors.values[d]], donors.groups[d], donors.sides[d]
        closeness = np.float32(4) / (np.float32(4) + top - donors.scores[d])
        soft = closeness * closeness * closeness * closeness
        sharp = soft * soft * soft * soft
        soft_total, sharp_total = soft_total + soft, sharp_total + sharp
        voters[group, side] += np.float32(1)
        if slot < 0:
            continue
        evidence[slot, _SOFT] += soft
        evidence[slot, _SHARP] += sharp
        if group != _REPEAT:
            nearness = np.float32(1) / voters[group, side]
            evidence[slot, 3 * group + side] = max(evidence[slot, 3 * group + side], nearness)
            evidence[slot, 3 * group + 2] += np.float32(1)
    for slot in range(N_CANDIDATES):
        evidence[slot, _SOFT] /= soft_total
        evidence[slot, _SHARP] /= sharp_total
        for group in range(_REPEAT):
            votes, size = evidence[slot, 3 * group + 2], voters[group, 0] + voters[group, 1]
            # Absence from a large group is evidence against a value.
            evidence[slot, 3 * group + 2] = (votes if votes else -size) / (size + np.float32(1))


@kernel
def _describe(
    index: DonorIndex,
    row: int,
    column: int,
    donors: _Donors,
    top: np.float32,
    chosen: np.ndarray,
    evidence: np.ndarray,
) -> None:
    """Note each candidate's frequency and best donor, and free its slot for the next cell."""
    for slot in range(N_CANDIDATES):
        value, d = chosen[slot], donors.best[slot]
        if value < 0:
            break
        donors.slots[value] = -1
        others = index.counts[column, value] - (index.codes[row, column] == value)
        evidence[slot, _FREQUENCY] = np.log(others / len(index.codes) + 1e-4) / 4 + 1
        evidence[slot, _RARITY] = 1 / (1 + others)
        evidence[slot, _LOG_SHARP] = np.log(evidence[slot, _SHARP] + 1e-4) / 4 + 1
        if d < 0:
            continue
        for key in range(2 * N_KEYS):
            if key != index.key_of[column]:
                evidence[slot, _AGREEMENT + key] = donors.agreement[d, key]
        evidence[slot, _SCORE] = donors.scores[d] / 8
        evidence[slot, _LEAD] = 1 / (1 + top - donors.scores[d])
        evidence[slot, _DISTANCE] = np.log(abs(donors.rows[d] - row)) / 4
        evidence[slot, _SIDE] = 2.0 * donors.sides[d] - 1
