import numpy as np
import pandas as pd
import pytest

from provgraph.errors import InputError
from provgraph.features.user_windows import joint_features, user_behaviour

START = pd.Timestamp("2021-03-04", tz="UTC")  # A Thursday.
SMALL = pd.DataFrame(
    {
        "time": START + pd.to_timedelta([8, 9, 12, 32], "h"),
        "user": ["ann", "ann", "bob", "bob"],
        "host": ["pc1", "pc1", "pc1", "pc2"],
        "act": ["logon", "file", "logon", "logon"],
        "target": ["pc1", "a.doc", "pc1", "pc2"],
    }
)


def random_activity(n_rows=400):
    rng = np.random.default_rng(0)
    return pd.DataFrame(
        {
            "time": START + pd.to_timedelta(rng.choice(5 * 86_400, n_rows, replace=False), "s"),
            "user": rng.choice(["ann", "bob", "eve"], n_rows),
            "host": rng.zipf(3, n_rows),
            "act": rng.choice(["file", "web", "logon"], n_rows),
            "target": rng.zipf(1.5, n_rows),
        }
    )


def test_features_agree_with_counting_by_hand():
    activity = random_activity()
    behaviour = user_behaviour(activity)
    assert behaviour[["file", "web", "logon"]].to_numpy().sum() == len(activity)
    for (user, day), found in behaviour.iterrows():
        past = activity[activity["time"] < day]
        today = activity[activity["time"].dt.floor("D") == day].sort_values("time")
        own, own_past = today[today["user"] == user], past[past["user"] == user]
        files, past_files = own[own["act"] == "file"], own_past[own_past["act"] == "file"]
        first_today = today[today["act"] == "file"].drop_duplicates("target")
        anyones = set(past.loc[past["act"] == "file", "target"])
        daily = (own_past["act"] == "file").groupby(own_past["time"].dt.date).sum()
        expected = {
            "file": len(files),
            "file_off_hours": sum(t.weekday() > 4 or not 7 <= t.hour < 19 for t in files["time"]),
            "file_new": len(set(files["target"]) - set(past_files["target"])),
            "file_rare": len(set(first_today["target"][first_today["user"] == user]) - anyones),
            "file_change": np.log1p(len(files)) - np.log1p(daily).mean() if len(daily) else 0,
            "hosts": own["host"].nunique(),
            "new_hosts": len(set(own["host"]) - set(own_past["host"])),
            "new_hours": len(set(own["time"].dt.hour) - set(own_past["time"].dt.hour)),
            "last_hour": own["time"].max().hour,
            "earlier_windows": len(daily),
        }
        assert found[list(expected)].to_dict() == pytest.approx(expected)


def test_later_activity_changes_no_earlier_window():
    activity = random_activity()
    early = user_behaviour(activity[activity["time"] < START + pd.Timedelta("2D")], "6h")
    pd.testing.assert_frame_equal(user_behaviour(activity, "6h").loc[early.index], early)


def test_working_hours_are_those_of_the_zone_of_the_times():
    assert user_behaviour(SMALL)["logon_off_hours"].tolist() == [0, 0, 0]
    abroad = SMALL.assign(time=SMALL["time"].dt.tz_convert("America/New_York"))
    assert user_behaviour(abroad)["logon_off_hours"].tolist() == [1, 0, 1]


def test_records_meet_their_user_and_nothing_is_dropped():
    records = pd.DataFrame(
        {
            "Time": ["2021-03-04 13:00", "2021-03-04 10:00", "2021-03-04 14:00", "2021-03-04 1:00"],
            "user": [None, None, "ann", None],
            "pc": "pc1",
            "size": [10, 11, 12, 13],
        },
        index=[7, 7, 3, 1],
    )
    joint = joint_features(SMALL, records).reset_index()
    assert joint["user"].tolist() == ["bob", "ann", "ann", "(unknown)", "bob"]
    assert joint["record"].tolist() == [0, 1, 2, 3, -1]
    np.testing.assert_array_equal(joint["size"], [10, 11, 12, 13, np.nan])
    np.testing.assert_array_equal(joint["file"], [0, 1, 1, np.nan, 0])
    assert not {"Time", "pc"} & set(joint.columns)


@pytest.mark.parametrize(
    ("records", "window", "message"),
    [
        ({"time": START, "user": "CORP/ann"}, "1D", "spell users and hosts alike"),
        ({"time": START, "size": 1}, "1D", "no column 'user' or 'host'"),
        ({"time": None, "user": "ann"}, "1D", "row 1 has no time"),
        ({"time": START, "user": "ann", "file": 1}, "1D", "column 'file'"),
        ({"time": START, "user": "ann"}, "daily", "window must be a length"),
        ({"time": START, "user": "ann"}, "5", "window must be a length"),
    ],
)
def test_records_that_cannot_be_joined_are_refused(records, window, message):
    with pytest.raises(InputError, match=message):
        joint_features(SMALL, pd.DataFrame([records]), window)
