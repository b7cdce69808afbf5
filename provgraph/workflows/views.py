"""From logs, a store or view tables to a folder of views in ADAPT's layout."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from provgraph.features.view_files import view_paths, write_views
from provgraph.features.views import Views, process_views
from provgraph.output import protect_inputs, require_folder
from provgraph.workflows.inputs import input_files, read_inputs
from provgraph.workflows.summary import summarise


def export_views(
    inputs: Sequence[Path], out: Path, *, skip_invalid: bool = False
) -> tuple[dict[Path, tuple[int, int]], dict[str, Any] | None]:
    """Write the views of `inputs`; return each file's shape and, for a log, its summary."""
    require_folder(out)
    # A folder of logs that gained views would from then on be read as views.
    protect_inputs([out, *view_paths(out)], [*inputs, *input_files(inputs)])
    data = read_inputs(inputs, skip_invalid=skip_invalid)
    if isinstance(data, Views):
        return write_views(data, out), None
    return write_views(process_views(data), out), summarise(data.node_table, data.ledger)
