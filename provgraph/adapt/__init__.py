"""Methods that learn from an analyst: they `ask` about rows and are told the verdicts."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
