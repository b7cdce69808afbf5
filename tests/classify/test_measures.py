import numpy as np
import pandas as pd
import pytest

from provgraph.classify import class_metrics
from provgraph.errors import InputError


def test_each_measure_is_its_definition():
    truth, predicted = np.random.default_rng(0).choice(list("abc"), (2, 200), p=[0.6, 0.3, 0.1])
    for name, row in class_metrics(pd.Series(truth), predicted).iterrows():
        real, said = truth == name, predicted == name
        precision, recall = real[said].mean(), said[real].mean()
        assert row.to_dict() == pytest.approx(
            {
                "rows": real.sum(),
                "accuracy": (real == said).mean(),
                "precision": precision,
                "recall": recall,
                "f1": 2 / (1 / precision + 1 / recall),
                "detection_rate": recall,
                "false_alarm_rate": said[~real].mean(),
                "miss_rate": (~said[real]).mean(),
            }
        )


def test_a_class_on_one_side_only_is_listed_with_undefined_measures():
    table = class_metrics([0, 0, 1], [0, 2, 0])
    assert table["precision"].isna().tolist() == [False, True, False]
    assert table["recall"].isna().tolist() == [False, False, True]


@pytest.mark.parametrize("predicted", [["a"], [0, 1]])
def test_classes_that_cannot_be_compared_are_refused(predicted):
    with pytest.raises(InputError, match="cannot compare"):
        class_metrics(["a", "b"], predicted)
