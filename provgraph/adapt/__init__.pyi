from .aladaen import ALADAEN as ALADAEN
from .hunt import Hunt as Hunt
