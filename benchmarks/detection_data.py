"""The labelled data on which detectors are measured."""

import tempfile
from pathlib import Path
from typing import NamedTuple

import numpy as np

import provgraph as pg
from benchmarks.measure import DATA
from provgraph import metrics
from provgraph.synthetic import write_demo

E1 = DATA / "cadets-sensor/e1_stretch.json.xz"
CAPTURES = {
    "e1_stretch": E1,
    "campaign_01": DATA / "sysmon/campaign_01.zip",
    "campaign_02": DATA / "sysmon/campaign_02.zip",
}


class Case(NamedTuple):
    """A graph, which of its processes are attacks, and which count (all but the unsure)."""

    graph: pg.ProvenanceGraph
    truth: np.ndarray
    counted: np.ndarray

    @classmethod
    def of(cls, graph: pg.ProvenanceGraph, labels: Path) -> "Case":
        ids = graph.nodes["id"].iloc[graph.rows_of_kind("process")]
        return cls(graph, *pg.read_labels(labels).truth(ids))

    def measure(self, measure, scores: np.ndarray, *arguments: int) -> float:
        return measure(self.truth[self.counted], scores[self.counted], *arguments)

    def average_precision(self, scores: np.ndarray) -> float:
        return self.measure(metrics.average_precision, scores)


def labels_of(log: Path) -> Path:
    return log.with_name(f"{log.name.partition('.')[0]}.labels.csv")


def read_case(log: Path) -> Case:
    return Case.of(pg.read_trace(log), labels_of(log))


def synthetic_case(attack: str | None, seed: int) -> Case:
    with tempfile.TemporaryDirectory() as folder:
        demo = write_demo(folder, seed=seed, attack=attack)
        return Case.of(pg.read_trace(demo.log), demo.labels)
