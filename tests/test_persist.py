import io
import json
import zipfile

import pytest

import provgraph as pg
from provgraph.detect import AVF


@pytest.fixture
def path(tmp_path):
    pg.save_model(AVF().fit([[1, 0], [1, 1]]), tmp_path / "avf.model")
    return tmp_path / "avf.model"


def rezipped(content, name, change):
    result = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(content)) as old, zipfile.ZipFile(result, "w") as new:
        for member in old.namelist():
            new.writestr(member, change(old.read(member)) if member == name else old.read(member))
    return result.getvalue()


@pytest.mark.parametrize(
    "name",
    [
        "os.getcwd",
        "sklearn.utils._testing.check_output",
        "provgraph.cli.app.main",
        "provgraph.features.view_files.write_view",
        "provgraph.features.view_files.Path",
        "provgraph.detect.absent.Class",
    ],
)
def test_a_file_may_name_only_the_classes_of_models(path, name):
    module, _, last = name.rpartition(".")

    def rename(schema):
        return json.dumps({**json.loads(schema), "__module__": module, "__class__": last})

    path.write_bytes(
        rezipped(path.read_bytes(), "state.skops", lambda s: rezipped(s, "schema.json", rename))
    )
    with pytest.raises(pg.InputError, match=f"{name} cannot be part of a model file"):
        pg.load_model(path)


def test_what_could_not_be_loaded_is_not_saved(path):
    model = pg.load_model(path)
    model.note_ = json.JSONDecoder
    before = path.read_bytes()

    with pytest.raises(pg.InputError, match="JSONDecoder"):
        pg.save_model(model, path)
    assert path.read_bytes() == before


def test_a_newer_model_is_refused_by_version(path):
    path.write_bytes(
        rezipped(path.read_bytes(), "provgraph-model.json", lambda _: '{"version": 9}')
    )
    with pytest.raises(pg.InputError, match="model format 9 is newer"):
        pg.load_model(path)


@pytest.mark.parametrize(
    "damage", [lambda b: b"", lambda b: b[:-30], lambda b: b[:200] + bytes(50) + b[250:]]
)
def test_a_damaged_model_is_refused(path, damage):
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(pg.InputError, match=r"avf\.model: not a provgraph model, or a damaged one"):
        pg.load_model(path)
