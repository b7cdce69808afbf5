from .aladaen import ALADAEN as ALADAEN
