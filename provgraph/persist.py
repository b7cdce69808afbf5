"""Model files: a zip of a manifest and the estimator's state, loaded without running its code."""

import json
import zipfile
from typing import Any

from provgraph.errors import InputError
from provgraph.output import PathLike, replacing

MODEL_VERSION = 1

_MANIFEST = "provgraph-model.json"
_STATE = "state.skops"
# Plain containers of numbers that skops does not trust by default.
_TRUSTED = ("provgraph.", "sklearn.", "scipy.sparse.", "numpy.dtype")


def save_model(model: Any, path: PathLike) -> None:
    """Write a fitted estimator to `path`, replacing it only once the new file is whole."""
    import skops.io

    manifest = {"version": MODEL_VERSION, "class": type(model).__name__}
    with replacing(path) as scratch, zipfile.ZipFile(scratch, "w", zipfile.ZIP_DEFLATED) as file:
        file.writestr(_MANIFEST, json.dumps(manifest))
        file.writestr(_STATE, skops.io.dumps(model))


def is_model(path: PathLike) -> bool:
    """Tell whether `path` is a file that `save_model` wrote."""
    if not zipfile.is_zipfile(path):
        return False
    with zipfile.ZipFile(path) as file:
        return _MANIFEST in file.namelist()


def load_model(path: PathLike) -> Any:
    """Read an estimator written by `save_model`."""
    import skops.io

    try:
        with zipfile.ZipFile(path) as file:
            version = json.loads(file.read(_MANIFEST))["version"]
            if version > MODEL_VERSION:
                raise InputError(
                    f"{path}: model format {version} is newer than this provgraph reads "
                    f"({MODEL_VERSION}); upgrade provgraph"
                )
            state = file.read(_STATE)
    except (zipfile.BadZipFile, KeyError, json.JSONDecodeError) as error:
        raise InputError(f"{path}: not a provgraph model, or a damaged one ({error})") from error

    needed = skops.io.get_untrusted_types(data=state)
    if foreign := [name for name in needed if not name.startswith(_TRUSTED)]:
        raise InputError(f"{path}: holds objects that no provgraph model has: {', '.join(foreign)}")
    return skops.io.loads(state, trusted=needed)
