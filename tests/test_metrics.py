import math
from itertools import permutations, product

import numpy as np
import pytest
from sklearn import metrics as reference

from provgraph import metrics
from provgraph.errors import InputError


def tie_orders(scores):
    ties = (np.flatnonzero(scores == level) for level in np.unique(scores)[::-1])
    return [np.concatenate(order) for order in product(*map(permutations, ties))]


def walk_adp(masks):
    """ADP by its definition, for rows that are already in order."""
    best, hit, found = {0.0: 0.0}, set(), 0
    for depth, row in enumerate(np.transpose(masks), 1):
        hit.update(np.flatnonzero(row))
        found += row.any()
        best[found / depth] = max(best.get(found / depth, 0), len(hit) / len(masks))
    return np.trapezoid([best[precision] for precision in sorted(best)], sorted(best))


@pytest.mark.parametrize("seed", range(5))
def test_against_scikit_learn(seed):
    rng = np.random.default_rng(seed)
    truth = rng.random(200) < 0.1
    scores = rng.normal(size=200) + truth
    tied, top = scores.round(), scores >= np.sort(scores)[-30]
    pairs = [
        (metrics.ndcg(truth, tied), reference.ndcg_score([truth], [tied])),
        (metrics.roc_auc(truth, tied), reference.roc_auc_score(truth, tied)),
        (
            metrics.average_precision(truth, scores),
            reference.average_precision_score(truth, scores),
        ),
        (metrics.precision_at(truth, scores, 30), reference.precision_score(truth, top)),
        (metrics.recall_at(truth, scores, 30), reference.recall_score(truth, top)),
        (metrics.mcc_at(truth, scores, 30), reference.matthews_corrcoef(truth, top)),
    ]
    np.testing.assert_allclose(*zip(*pairs, strict=True))


@pytest.mark.parametrize("seed", range(8))
def test_ties_give_the_mean_over_all_their_orders(seed):
    rng = np.random.default_rng(seed)
    scores = rng.permutation([0, 0, 1, 2, 2, 2, 3, 3])
    masks = rng.random((2, 8)) < 0.3
    masks[0, seed] = True
    truth, ranks = masks.any(axis=0), np.arange(1, 9)

    def in_order(order):
        hits = truth[order]
        return [
            (hits / np.log2(ranks + 1)).sum() / (1 / np.log2(np.arange(9) + 2)).sum(),
            (hits.cumsum() / ranks)[hits].mean(),
            hits[:3].mean(),
            hits[:3].sum() / hits.sum(),
            np.corrcoef(hits, ranks <= 3)[0, 1],
            walk_adp(masks[:, order]),
        ]

    measured = [
        metrics.ndcg(truth, scores, n_attacks=9),
        metrics.average_precision(truth, scores),
        metrics.precision_at(truth, scores, 3),
        metrics.recall_at(truth, scores, 3),
        metrics.mcc_at(truth, scores, 3),
        metrics.adp(masks, scores),
    ]
    expected = np.mean([in_order(order) for order in tie_orders(scores)], axis=0)
    np.testing.assert_allclose(measured, expected, atol=1e-12)


@pytest.mark.parametrize(
    ("top", "expected"),
    [("AB", 0.9990), ("A0B", 0.9157), ("0A", 0.4995), ("A00000000B", 0.6115)],
)
def test_worked_values_of_adp(top, expected):
    rows = np.array(list(top.ljust(1000, "0")))
    masks = [rows == attack for attack in set(top) - {"0"}]
    assert metrics.adp(masks, -np.arange(1000)) == pytest.approx(expected, abs=5e-5)


@pytest.mark.parametrize("seed", range(20))
def test_adp_of_long_rankings(seed):
    rng = np.random.default_rng(seed)
    masks = rng.random((3, 300)) < 0.005
    masks[[0, 1, 2], rng.integers(12, size=3)] = True
    assert metrics.adp(masks, -np.arange(300)) == pytest.approx(walk_adp(masks))


def test_sampled_adp_is_near_the_mean_and_ignores_row_order():
    rng = np.random.default_rng(0)
    scores, masks = np.repeat([2, 1], 20), np.zeros((2, 40), bool)
    masks[0, [0, 1]] = masks[1, [2, 25]] = True
    orders = [np.argsort(rng.random(40) - scores) for _ in range(1500)]
    measured, shuffled = metrics.adp(masks, scores), rng.permutation(40)
    assert measured == pytest.approx(np.mean([walk_adp(masks[:, o]) for o in orders]), abs=0.02)
    assert metrics.adp(masks[:, shuffled], scores[shuffled]) == measured
    assert metrics.adp(masks[::-1], scores) == measured


def test_edges():
    assert math.isnan(metrics.ndcg([0, 0], [1, 2]))
    assert math.isnan(metrics.adp([[0, 0]], [1, 2]))
    assert metrics.precision_at([1, 0], [np.inf, np.inf], 10) == 0.5
    for truth, scores in [([1, 0], [1, np.nan]), ([1, -1], [1, 2]), ([1], [1, 2])]:
        with pytest.raises(InputError):
            metrics.ndcg(truth, scores)
