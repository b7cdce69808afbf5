"""Turn system audit logs into a provenance graph and find the attack in it."""

import lazy_loader

__version__ = "0.1.0"

# torch, pandas and numba take seconds to import, so each name loads on first use.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
