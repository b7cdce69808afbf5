"""Small stores, models and hunts, as one version of provgraph writes them.

When a format's version goes up, add its samples with `python -m tests.formats.samples` and keep
the older ones: they stand for the files that users have.
"""

import io
import json
import tarfile
import tempfile
from contextlib import chdir, suppress
from pathlib import Path

import numpy as np
import pandas as pd

import provgraph as pg
from provgraph import adapt, classify, detect, impute
from provgraph.cli.app import main
from provgraph.graph.store import STORE_VERSION
from provgraph.persist import MODEL_VERSION
from provgraph.workflows.verdicts import HUNT_VERSION
from tests.readers.cdm_logs import event, node_id, process, reads, write_avro

FOLDER = Path(__file__).parent


def inputs():
    """Return tables made by arithmetic alone, so that no library's generator matters."""
    i = np.arange(120)
    numbers = np.column_stack([i % 7, (i * 5) % 11, np.sqrt(i % 13)])
    mixed = pd.DataFrame(numbers, columns=list("abc")).assign(d=np.array(list("xyz"))[i % 3])
    return {
        "flags": (np.column_stack([i % n for n in (2, 3, 5, 17)]) > 0).astype(int),
        "numbers": numbers,
        "mixed": mixed,
        "gaps": mixed.mask((i[:, None] + 3 * np.arange(4)) % 10 == 0),
        "labels": (i % 7 > 4).astype(int),
    }


def estimators():
    """Return each estimator, made small, with the name of its input."""
    network = {"width": 4, "depth": 1, "epochs": 1}
    adaen = detect.ADAEN(epochs=1)
    by_input = {
        "flags": [
            adaen,
            adapt.ALADAEN(detector=adaen),
            detect.AVF(),
            detect.FPOF(),
            detect.FrequentRules(),
            detect.IsolationForest(n_estimators=2),
            detect.OC3(),
            detect.OutlierDegree(),
            detect.RareRules(),
        ],
        "numbers": [
            getattr(classify, name)(**network)
            for name in ("CNN", "DenseAttDNN", "MLP", "RNN", "ResidualDNN", "Transformer")
        ],
        "mixed": [
            adapt.PACT(n_estimators=2),
            adapt.XAGANomaly(width=4, latent_size=2, members=1, epochs=1),
            classify.IDUDetector(**network),
        ],
        "gaps": [
            impute.CausalImputer(epochs=1, hidden_size=4),
            impute.EMImputer(),
            impute.GAINImputer(epochs=1),
            impute.LinearImputer(),
            impute.MICEImputer(),
            impute.MeanImputer(),
        ],
    }
    return [(estimator, name) for name, listed in by_input.items() for estimator in listed]


def output_of(model, X):
    """Return what a fitted estimator makes of its input, as numbers."""
    if hasattr(model, "screen"):
        return model.screen(X)["score"].to_numpy()
    if hasattr(model, "transform"):
        return model.transform(X)[list("abc")].to_numpy(float)
    return (getattr(model, "anomaly_score", None) or model.predict_proba)(X)


def write_log(path):
    records = [
        process("p0", cmdLine="sh -i", cid=7),
        event("FORK", "p0", "p1", exec="sh"),
        event("EXECUTE", "p1", "f1", "/data/1", cmdLine="./1"),
        event("CONNECT", "p1", "socket", address="192.0.2.1", port="443"),
        *reads(20),
    ]
    return write_avro(path, records)


def _write_store():
    pg.ingest(write_log(Path("log.bin")), out="store")


def _write_models():
    tables, expected = inputs(), {}
    for estimator, name in estimators():
        is_supervised = hasattr(estimator, "screen") or hasattr(estimator, "predict_proba")
        estimator.fit(tables[name], *[tables["labels"]] * is_supervised)
        title = type(estimator).__name__
        pg.save_model(estimator, f"{title}.model")
        expected[title] = [name, output_of(estimator, tables[name]).tolist()]
    Path("expected.json").write_text(json.dumps(expected))
    pg.save_model(pg.Baseline(pg.read_trace(write_log(Path("log.bin")))), "baseline")


def _write_hunt():
    write_log(Path("log.bin"))
    Path("given.csv").write_text(f"id,label\n{node_id('p6')},benign\n")
    Path("answers.csv").write_text(f"id,label\n{node_id('p1')},attack\n")
    arguments = "hunt log.bin --out hunt --verdicts given.csv --answers answers.csv --questions 1"
    with suppress(SystemExit):
        main(arguments.split())
    for path in Path("hunt").iterdir():
        if path.name not in ("verdicts.csv", "hunt.json"):
            path.unlink()


def write_samples():
    for name, write in (
        (f"store-{STORE_VERSION}", _write_store),
        (f"models-{MODEL_VERSION}", _write_models),
        (f"hunt-{HUNT_VERSION}", _write_hunt),
    ):
        target = FOLDER / f"{name}.tar.xz"
        if target.exists():
            continue
        with tempfile.TemporaryDirectory() as folder, chdir(folder):
            write()
            with tarfile.open(target, "w:xz") as archive:
                for path in sorted(filter(Path.is_file, Path().rglob("*"))):
                    entry = tarfile.TarInfo(path.as_posix())
                    entry.size = path.stat().st_size
                    archive.addfile(entry, io.BytesIO(path.read_bytes()))


if __name__ == "__main__":
    write_samples()
