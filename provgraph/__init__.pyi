from .errors import InputError as InputError
from .errors import ProvgraphError as ProvgraphError
from .graph.provenance import ProvenanceGraph as ProvenanceGraph
from .persist import load_model as load_model
from .persist import save_model as save_model
from .readers.trace import read_trace as read_trace

__version__: str
