import pandas as pd
import pytest

import provgraph as pg
from provgraph.synthetic import ATTACKS


@pytest.mark.parametrize("attack", ATTACKS)
def test_the_demo_tells_where_the_planted_processes_rank(cli, tmp_path, attack):
    status, out, _ = cli("demo", "--out", tmp_path, "--events", 1000, "--attack", attack)

    ranking = pd.read_csv(tmp_path / "ranking.csv")
    ranks = ranking["rank"][
        ranking["id"].isin(pg.read_labels(tmp_path / "demo.labels.csv").attacks)
    ]
    assert status == 0
    assert f"the {len(ranks)} planted ones rank {', '.join(map(str, ranks))}\n" in out
    assert (tmp_path / "report.html").exists()
    assert attack in cli("demo", "--help").out


def test_the_demo_can_be_clean(cli, tmp_path):
    outcome = cli("demo", "--out", tmp_path, "--events", 500, "--attack", "none")

    assert "No attack was planted" in outcome.out


def test_an_unknown_attack_is_refused(cli, tmp_path):
    status, _, error = cli("demo", "--out", tmp_path / "demo", "--attack", "worm")

    assert status == 2
    assert "dropper" in error
    assert not (tmp_path / "demo").exists()
