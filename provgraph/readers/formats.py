"""The log formats, and recognising them from a file's first bytes."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from provgraph.graph.batch import Batch
from provgraph.readers import cadets_sensor, cdm
from provgraph.readers.sources import Source


class Format(NamedTuple):
    """`read` takes all sources of the format, in the order of their parts, and yields tasks.

    Tasks may run at the same time, but their batches reach the builder in the order yielded.
    """

    name: str
    recognises: Callable[[bytes], bool]
    read: Callable[[list[Source]], Iterator[Callable[[], Batch]]]


FORMATS = (
    Format("CDM Avro", cdm.is_avro, cdm.read_avro),
    Format("CDM JSON", cdm.is_json, cdm.read_json),
    Format("CADETS sensor JSON", cadets_sensor.is_sensor_json, cadets_sensor.read),
)


def recognise(source: Source) -> Format | None:
    """Return the format of a source, or None if it is no log."""
    return next((known for known in FORMATS if known.recognises(source.head)), None)
