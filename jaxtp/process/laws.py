"""An import path of the first release."""

from jaxtp.laws.joint import Joint
from jaxtp.laws.marginals import Marginals

__all__ = ["Joint", "Marginals"]
