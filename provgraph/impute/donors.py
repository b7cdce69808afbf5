"""The values that a cell could copy from other rows, and the evidence for each.

A row's donors are the rows near it in time, those near it among the rows that share one of its
values (same process, same object), and those that stand at the same place in a repeat of its
surroundings. Nothing found for a cell depends on that cell, so an observed cell looks exactly as
it would if it were missing, and serves as a training example.
"""

from typing import NamedTuple

import numpy as np

from provgraph.compiled import compiled

N_CANDIDATES = 8

_REACH = 12  # Donors on each side of a row, in time and in each of its groups.
_ECHOES = 3  # Repeats followed on each side, for each value in a surrounding row.
_ECHO_SPAN = 2  # Surrounding rows, on each side, whose repeats are followed.
_SPAN = 4  # Rows on each side that are compared to judge a donor's surroundings.
_N_SUMMARIES = 9


class DonorIndex(NamedTuple):
    """A table arranged for finding donors. Key columns are those whose values link rows."""

    codes: np.ndarray  # (rows, columns): each cell's value, from 0; -1 if it cannot be copied.
    counts: np.ndarray  # (columns, values): how often each value occurs.
    common: np.ndarray  # (columns, N_CANDIDATES): values offered when donors offer too few.
    key_of: np.ndarray  # (columns,): a column's place among the keys, or -1.
    keys: np.ndarray  # (rows + 2 * _SPAN, keys): the key columns' values, -1 if missing.
    surprise: np.ndarray  # Like `keys`: how much a match on that cell says.
    grouped: np.ndarray  # (keys, rows): the rows sorted by each key, then by time.
    places: np.ndarray  # (keys, rows): each row's position in `grouped`.


def n_evidence(n_keys: int) -> int:
    """Return the length of a candidate's evidence."""
    return 3 * (n_keys + 1) + 2 * n_keys + _N_SUMMARIES


def index_donors(
    codes: np.ndarray, copyable: np.ndarray, key_columns: np.ndarray, common: np.ndarray
) -> DonorIndex:
    """Index `codes`, which number each column's values from 0 and are -1 where missing."""
    n_values = max(codes.max(), common.max()) + 1
    counts = np.stack([np.bincount(c + 1, minlength=n_values + 1)[1:] for c in codes.T])
    key_of = np.full(codes.shape[1], -1)
    key_of[key_columns] = range(len(key_columns))
    keys = np.ascontiguousarray(codes[:, key_columns])
    grouped = np.ascontiguousarray(np.argsort(keys.T, axis=1, kind="stable"), dtype=np.int32)
    places = np.empty_like(grouped)
    np.put_along_axis(places, grouped, np.arange(len(codes), dtype=np.int32)[None], axis=1)
    # Capped, so that a table's length does not change the scale of the evidence.
    rarity = -np.log(counts[key_columns] / len(codes) + 0.005).astype(np.float32)
    surprise = np.where(keys < 0, 0, rarity[np.arange(len(key_columns)), keys])
    margin = ((_SPAN, _SPAN), (0, 0))
    return DonorIndex(
        np.ascontiguousarray(np.where(copyable, codes, -1)),
        counts.astype(np.int32),
        common.astype(np.int32),
        key_of,
        np.pad(keys, margin, constant_values=-1),
        np.pad(surprise, margin),
        grouped,
        places,
    )


@compiled
def find_candidates(
    index: DonorIndex, rows: np.ndarray, columns: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return candidates of shape (columns, rows, N_CANDIDATES), -1 for none, and their evidence."""
    n_keys = index.keys.shape[1]
    width = 5 * n_keys + 3 + _N_SUMMARIES
    candidates = np.full((len(columns), len(rows), N_CANDIDATES), -1, np.int32)
    evidence = np.zeros((len(columns), len(rows), N_CANDIDATES, width), np.float32)
    most = 2 * _REACH * (n_keys + 1) + 4 * _ECHOES * _ECHO_SPAN * n_keys
    donors = np.empty((most, 3), np.int32)
    agreement = np.empty((most, 2 * n_keys + 1), np.float32)
    scores = np.empty(most, np.float32)
    slots = np.full(index.counts.shape[1], -1, np.int32)
    for i, row in enumerate(rows):
        found = donors[: _find_donors(index, row, donors)]
        _compare(index, row, found, agreement)
        for j, column in enumerate(columns):
            _score(index, column, found, agreement, scores)
            _choose(index, column, found, scores, slots, candidates[j, i])
            _weigh(index, row, column, found, agreement, scores, slots, evidence[j, i])
            for slot, value in enumerate(candidates[j, i]):
                if value >= 0:
                    others = index.counts[column, value] - (index.codes[row, column] == value)
                    evidence[j, i, slot, -1] = np.log(others / len(index.codes) + 1e-4) / 4 + 1
                    evidence[j, i, slot, -2] = 1 / (1 + others)
                    slots[value] = -1
    return candidates, evidence


@compiled
def _find_donors(index: DonorIndex, row: int, donors: np.ndarray) -> int:
    """List (row, group, side): groups are keys, then time; repeats are in group -1."""
    n_rows, n_keys = len(index.codes), index.keys.shape[1]
    count = 0
    for side in (-1, 1):
        for step in range(1, _REACH + 1):
            if 0 <= row + side * step < n_rows:
                donors[count, 0], donors[count, 1] = row + side * step, n_keys
                donors[count, 2] = side
                count += 1
    for shift in range(-_ECHO_SPAN, _ECHO_SPAN + 1):
        for key in range(n_keys):
            value = index.keys[_SPAN + row + shift, key]
            if value < 0:
                continue
            for side in (-1, 1):
                place, left = index.places[key, row + shift], _ECHOES if shift else _REACH
                while left and 0 <= place + side < n_rows:
                    place += side
                    member = index.grouped[key, place]
                    if index.keys[_SPAN + member, key] != value:
                        break
                    # The row's own cells must not decide which repeats are reached.
                    if member == row:
                        continue
                    left -= 1
                    if 0 <= member - shift < n_rows:
                        donors[count, 0], donors[count, 1] = member - shift, -1 if shift else key
                        donors[count, 2] = side
                        count += 1
    return count


@compiled
def _compare(index: DonorIndex, row: int, donors: np.ndarray, agreement: np.ndarray) -> None:
    """Note per key how each donor agrees with the row, then how their surroundings do."""
    keys, n_keys = index.keys, index.keys.shape[1]
    flat, surprise = keys.reshape(-1), index.surprise.reshape(-1)
    length = (2 * _SPAN + 1) * n_keys
    own = flat[row * n_keys : row * n_keys + length]
    gain, loss = np.empty(length, np.float32), np.empty(length, np.float32)
    for cell in range(length):
        distance = abs(cell // n_keys - _SPAN)
        weight = (own[cell] >= 0) / (1 + 1.5 * distance)
        gain[cell], loss[cell] = weight * (0.3 + 0.3 * surprise[row * n_keys + cell]), -0.7 * weight
    matches = np.empty(length, np.float32)
    for d in range(len(donors)):
        donor = donors[d, 0]
        other = flat[donor * n_keys : donor * n_keys + length]
        for cell in range(length):
            match = gain[cell] if own[cell] == other[cell] else loss[cell]
            matches[cell] = match if other[cell] >= 0 else np.float32(0)
        # A close donor has the row itself among its surroundings.
        if abs(row - donor) <= _SPAN:
            start = (_SPAN + row - donor) * n_keys
            matches[start : start + n_keys] = 0
        total = np.float32(0)
        for key in range(n_keys):
            around = np.float32(0)
            for step in range(_SPAN):
                around += matches[step * n_keys + key] + matches[(_SPAN + 1 + step) * n_keys + key]
            agreement[d, key], agreement[d, n_keys + key] = matches[_SPAN * n_keys + key], around
        for key in range(n_keys):
            total += agreement[d, n_keys + key]
        agreement[d, -1] = total


@compiled
def _score(
    index: DonorIndex, column: int, donors: np.ndarray, agreement: np.ndarray, scores: np.ndarray
) -> None:
    """Rate each donor for one column; minus infinity if it has no say."""
    n_keys, own_key = index.keys.shape[1], index.key_of[column]
    for d in range(len(donors)):
        if index.codes[donors[d, 0], column] < 0 or (own_key >= 0 and donors[d, 1] == own_key):
            scores[d] = -np.inf
            continue
        score = np.float32(0.5) * agreement[d, -1]
        for key in range(n_keys):
            score += agreement[d, n_keys + key if key == own_key else key]
        scores[d] = score


@compiled
def _choose(
    index: DonorIndex,
    column: int,
    donors: np.ndarray,
    scores: np.ndarray,
    slots: np.ndarray,
    chosen: np.ndarray,
) -> None:
    """Take the values just before and after in time, the best donors' values, then common ones."""
    count, side = 0, 0
    for d in range(min(len(donors), 2 * _REACH)):
        if donors[d, 1] == index.keys.shape[1] and donors[d, 2] != side and scores[d] > -np.inf:
            side, value = donors[d, 2], index.codes[donors[d, 0], column]
            if slots[value] < 0:
                chosen[count], slots[value] = value, count
                count += 1
    n_fixed = count
    best = np.empty(N_CANDIDATES, np.float32)
    floor = np.float32(-np.inf)
    for d in range(len(donors)):
        if scores[d] <= floor:
            continue
        value = index.codes[donors[d, 0], column]
        slot = slots[value]
        if slot < 0:
            if count < N_CANDIDATES:
                slot, count = count, count + 1
            else:
                slot = n_fixed + best[n_fixed:].argmin()
                slots[chosen[slot]] = -1
            chosen[slot], slots[value] = value, slot
        elif slot < n_fixed or scores[d] <= best[slot]:
            continue
        best[slot] = scores[d]
        if count == N_CANDIDATES:
            floor = best[n_fixed:].min()
    for value in index.common[column]:
        if count < N_CANDIDATES and value >= 0 and slots[value] < 0:
            chosen[count], slots[value] = value, count
            count += 1


@compiled
def _weigh(
    index: DonorIndex,
    row: int,
    column: int,
    donors: np.ndarray,
    agreement: np.ndarray,
    scores: np.ndarray,
    slots: np.ndarray,
    evidence: np.ndarray,
) -> None:
    """Describe each candidate: its standing in each group, its best donor, and its votes."""
    n_keys, own_key = index.keys.shape[1], index.key_of[column]
    n_groups = n_keys + 1
    seen = np.zeros((n_groups, 2), np.float32)
    best = np.full(N_CANDIDATES, -1, np.int32)
    top = np.float32(-100)
    for d in range(len(donors)):
        top = max(top, scores[d])
    soft_total = sharp_total = np.float32(1e-6)
    for d in range(len(donors)):
        if scores[d] == -np.inf:
            continue
        slot, group = slots[index.codes[donors[d, 0], column]], donors[d, 1]
        side = 1 if donors[d, 2] > 0 else 0
        closeness = np.float32(1) / (np.float32(1) + np.float32(0.25) * (top - scores[d]))
        soft = (closeness * closeness) ** 2
        sharp = (soft * soft) ** 2
        soft_total, sharp_total = soft_total + soft, sharp_total + sharp
        if group >= 0:
            seen[group, side] += 1
        if slot < 0:
            continue
        evidence[slot, -3] += soft
        evidence[slot, -4] += sharp
        if best[slot] < 0 or scores[d] > scores[best[slot]]:
            best[slot] = d
        if group >= 0:
            evidence[slot, 3 * group + 2] += 1
            if not evidence[slot, 3 * group + side]:
                evidence[slot, 3 * group + side] = 1 / seen[group, side]
    for slot in range(N_CANDIDATES):
        for group in range(n_groups):
            votes, voters = evidence[slot, 3 * group + 2], seen[group, 0] + seen[group, 1]
            # Absence from a large group is evidence against a value.
            evidence[slot, 3 * group + 2] = (votes if votes else -voters) / (voters + 1)
        donor = best[slot]
        if donor < 0:
            continue
        for key in range(2 * n_keys):
            evidence[slot, 3 * n_groups + key] = 0 if key == own_key else agreement[donor, key]
        evidence[slot, -3] /= soft_total
        evidence[slot, -4] /= sharp_total
        evidence[slot, -5] = np.log(evidence[slot, -4] + 1e-4) / 4 + 1
        evidence[slot, -6] = scores[donor] / 8
        evidence[slot, -7] = 1 / (1 + top - scores[donor])
        evidence[slot, -8] = np.log(abs(donors[donor, 0] - row)) / 4
        evidence[slot, -9] = donors[donor, 2]
