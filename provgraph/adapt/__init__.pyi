from .aladaen import ALADAEN as ALADAEN
from .hunt import Hunt as Hunt
from .pact import PACT as PACT
from .xa_ganomaly import XAGANomaly as XAGANomaly
