import pytest

from provgraph.classify import joint_classes, map_tags
from provgraph.errors import InputError
from provgraph.tables import read_table


@pytest.mark.parametrize("dash", ["-", "\u2013", "\ufffd", "\x96", "\u00ef\u00bf\u00bd"])
def test_web_attacks_are_known_however_their_dash_was_damaged(dash):
    tags = [f"Web Attack {dash} XSS", " BENIGN", "DoS Hulk", "portscan", "Heartbleed", "R2L"]
    assert map_tags(tags, "cicids2017").tolist() == ["R2L", "Benign", "DoS", "Probe", "U2R", "R2L"]


@pytest.mark.parametrize(
    ("tags", "mapping", "message"),
    [
        (["normal", "mscan"], "kdd", "row 2: 'mscan' is not an attack name of kdd"),
        (["normal", "smurf", None], "kdd", "row 3"),
        (["normal"], "unsw", "choose one of kdd, nsl-kdd, cicids2017"),
    ],
)
def test_an_unknown_name_is_never_guessed(tags, mapping, message):
    with pytest.raises(InputError, match=message):
        map_tags(tags, mapping)


def test_a_network_attack_decides_the_joint_class():
    classes = joint_classes(["U2R", "DoS", "normal", None], [True, True, True, False])
    assert classes.tolist() == ["intruder", "potential intruder", "malicious user", "normal user"]
    with pytest.raises(InputError, match="found 'smurf'"):
        joint_classes(["smurf"], [False])


def test_nsl_kdd_has_its_published_class_sizes(real_data):
    names = read_table(real_data("tables/nsl-kdd/KDDTrain+.txt.xz"))["42"]
    classes = map_tags(names, "nsl-kdd").tolist()
    published = {"Benign": 67343, "DoS": 45927, "Probe": 11656, "R2L": 995, "U2R": 52}
    assert {name: classes.count(name) for name in published} == published
    assert map_tags(names, "kdd").tolist() == classes
