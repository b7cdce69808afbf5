import pandas as pd

import provgraph as pg
from provgraph.features.views import process_view
from provgraph.synthetic import write_demo


def test_views_writes_five_tables_and_never_over_its_input(cli, tmp_path):
    log, out = write_demo(tmp_path, events=500).log, tmp_path / "views"
    assert cli("views", log, "--out", out).status == 0
    titles = ["All", "Event", "Exec", "Netflow", "Parent"]
    assert sorted(path.name for path in out.iterdir()) == [f"Process{t}.csv" for t in titles]
    written = pd.read_csv(out / "ProcessExec.csv", index_col="Object_ID")
    expected = process_view(pg.read_trace(log), "PX").to_frame()
    assert written.to_dict() == expected.to_dict()

    again = cli("views", out, "--out", out)
    assert again.status == 2
    assert "is also an input" in again.err


def test_views_are_not_written_into_the_folder_of_logs_that_they_would_hide(cli, tmp_path):
    write_demo(tmp_path, events=50)
    assert cli("views", tmp_path, "--out", tmp_path).status == 2
    assert not list(tmp_path.glob("Process*"))
