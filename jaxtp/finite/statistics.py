"""An import path of the first release."""

from jaxtp._numerics.estimate import Estimate

__all__ = ["Estimate"]
