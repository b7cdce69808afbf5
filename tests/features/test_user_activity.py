import pandas as pd
import pytest

import provgraph as pg
from provgraph.errors import InputError
from provgraph.features.user_activity import cert_activity, graph_activity
from provgraph.labels import read_labels
from provgraph.synthetic import write_demo

LOGON = "id,date,user,pc,activity\n{1},01/02/2010 07:00:00,ANN,PC-1,Logon\n"


def read(folder, **files):
    for name, text in files.items():
        (folder / f"{name}.csv").write_text(text)
    return cert_activity(folder)


def test_the_four_logs_become_one_table_in_order_of_time(tmp_path):
    activity = read(
        tmp_path,
        logon=LOGON,
        device="id,date,user,pc,file_tree,activity\n{2},01/02/2010 07:30:00,ANN,PC-1,R:,Connect\n",
        file="id,date,user,pc,filename,activity,to_removable_media\n"
        "{3},01/02/2010 07:40:00,ANN,PC-1,R:\\a.doc,File Copy,True\n"
        "{4},01/02/2010 07:10:00,BOB,PC-2,b.doc,File Open,False\n",
        HTTP="Date,User,PC,URL,Activity\n"
        "01/02/2010 07:20:00,BOB,PC-2,http://www.A.example/x?y,WWW Visit\n"
        "01/03/2010 07:20:00,BOB,PC-2,https://a.example,WWW Upload\n",
        email="date,user\nnot,read\n",
    )
    assert activity[["user", "act", "target"]].to_numpy().tolist() == [
        ["ANN", "logon", "PC-1"],
        ["BOB", "file", "b.doc"],
        ["BOB", "web", "a.example"],
        ["ANN", "connect", "PC-1"],
        ["ANN", "copy", "R:\\a.doc"],
        ["BOB", "upload", "a.example"],
    ]
    assert activity["time"][0] == pd.Timestamp("2010-01-02 07:00Z")


def test_the_first_release_has_no_header_on_its_web_log(tmp_path):
    rows = "{A1},01/04/2010 07:08:47,DTAA/AMA0606,PC-1514,http://a.example\n" * 3
    assert read(tmp_path, http=rows)["target"].tolist() == ["a.example"] * 3


@pytest.mark.parametrize("date", ["2010-01-13T07:00:00", "13/01/2010 07:00:00", "1/13/2010 7:00"])
def test_dates_saved_another_way_mean_the_same(date, tmp_path):
    activity = read(tmp_path, logon=LOGON.replace("01/02/2010 07:00:00", date))
    assert activity["time"].tolist() == [pd.Timestamp("2010-01-13 07:00Z")]


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"email": LOGON}, "holds no logon.csv"),
        ({"logon": LOGON.replace(",pc,", ",machine,")}, r"logon\.csv: has no column 'pc'"),
        ({"logon": LOGON.replace("ANN", "")}, r"logon\.csv: row 1 has no user"),
        ({"logon": LOGON.replace("01/02/2010", "soon")}, r"logon\.csv: column 'date', row 1"),
        ({"device": LOGON}, r"device\.csv: row 1: expected the activity connect or disconnect"),
    ],
)
def test_bad_logs_are_named(files, message, tmp_path):
    with pytest.raises(InputError, match=message):
        read(tmp_path, **files)


def test_acts_in_a_graph_go_to_the_user_of_the_moment(tmp_path):
    demo = write_demo(tmp_path, events=500, attack="dropper")
    activity = graph_activity(pg.read_trace(demo.log))
    attack = activity[read_labels(demo.labels).truth(activity["process"])[0]]
    # The implant is started by the web server, and reads its loot after it has become root.
    started = attack[(attack["act"] == "run") & attack["target"].str.startswith("/tmp/")]
    implant = attack[attack["process"] == started["process"].item()]
    assert implant.loc[implant["act"] == "connect", "user"].tolist() == ["www"]
    assert implant.loc[implant["act"] == "read", "user"].iloc[-1] == "root"
