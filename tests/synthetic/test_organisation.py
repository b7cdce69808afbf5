import pandas as pd

from provgraph.classify import IDUDetector, class_metrics, joint_classes
from provgraph.features.user_activity import cert_activity
from provgraph.features.user_windows import joint_features
from provgraph.synthetic.organisation import read_insiders, write_organisation
from provgraph.tables import read_table


def test_the_seed_decides_the_files(tmp_path):
    def files(name, seed):
        write_organisation(tmp_path / name, users=5, days=8, seed=seed)
        return {path.name: path.read_bytes() for path in (tmp_path / name).iterdir()}

    assert files("a", 1) == files("b", 1) != files("c", 2)


def test_all_four_classes_are_found_in_another_organisation(tmp_path):
    def task(seed):
        folder = tmp_path / str(seed)
        write_organisation(folder, seed=seed)
        X = joint_features(cert_activity(folder), read_table(folder / "network.csv"))
        insider = X.index.droplevel("record").isin(read_insiders(folder))
        return X, joint_classes(X.pop("label"), insider)

    model = IDUDetector().fit(*task(10))
    X, y = task(11)
    f1 = class_metrics(y, model.predict(X))["f1"]
    assert len(f1) == 4
    assert pd.Series(y).value_counts(normalize=True).drop("normal user").max() < 0.1
    assert f1.min() > 0.6
