"""Wide Bayesian neural networks: the exact limit, the exact finite posterior, and their distance.

`__init__.pyi` lists the public names. Each loads on first use, so that importing jaxtp is quick
and changes no JAX setting.
"""

import lazy_loader

__getattr__, __dir__, _names = lazy_loader.attach_stub(__name__, __file__)
# `import *` must work without scikit-learn, which is an extra.
__all__ = [name for name in _names if name not in ("extend", "sklearn")]
