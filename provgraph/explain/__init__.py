"""From a ranking to its story: evidence for each process, and incidents."""

from provgraph.explain.evidence import evidence_lines
from provgraph.explain.export import INCIDENT_FILES, export_incidents
from provgraph.explain.incidents import Incident, find_incidents

__all__ = ["INCIDENT_FILES", "Incident", "evidence_lines", "export_incidents", "find_incidents"]
