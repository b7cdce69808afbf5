"""A synthetic host log in CDM18, with a planted attack and its labels."""

from provgraph.synthetic.attacks import ATTACKS
from provgraph.synthetic.demo import Demo, demo_records, write_demo

__all__ = ["ATTACKS", "Demo", "demo_records", "write_demo"]
