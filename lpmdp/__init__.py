"""Tabular Markov decision processes whose costs must be learned from samples."""

import lazy_loader as _lazy_loader

__version__ = "0.2.0"

# The public names are those of __init__.pyi. Each is imported when first used, which keeps Numba,
# pandas and Gymnasium out of the import.
__getattr__, __dir__, __all__ = _lazy_loader.attach_stub(__name__, __file__)
