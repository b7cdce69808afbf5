import json

from provgraph.cli import display, options


def command(
    logs: options.Logs,
    as_json: options.AsJson = False,
    skip_invalid: options.SkipInvalid = False,
) -> None:
    """Count the records, events and nodes of logs or a store, and give their time span."""
    from provgraph.readers.trace import survey
    from provgraph.workflows.summary import summarise

    summary = summarise(*survey(logs, skip_invalid=skip_invalid))
    if as_json:
        print(json.dumps(summary, indent=2))
    else:
        display.show_summary(summary)
