"""What jaxtp raises and warns of."""

import contextlib
import difflib
import re
from collections.abc import Iterable, Iterator

USE_THE_CPU = (
    "To run on the CPU, give a sweep or `jaxtp expand` --device cpu, or set JAX_PLATFORMS=cpu."
)
# JAX raises a plain RuntimeError, and ends it with advice of its own.
_FAILED_START = re.compile(
    r"Unable to initialize backend '(?P<platform>\w+)': (?P<cause>.*?)"
    r"(?: \((?:you may need|set JAX_PLATFORMS).*)?",
    re.DOTALL,
)

MAX_PREDICTED_WIDTH = 10**15  # Beyond it, rounding decides the 1/n term.


class JaxtpError(ValueError):
    """A failure whose message names its cause and a remedy."""


class NumericalError(JaxtpError, ArithmeticError):
    """The working precision cannot give the answer."""


class TooLargeError(JaxtpError, MemoryError):
    """The job is past a stated limit, or needs more memory than there is."""


class SamplerWarning(UserWarning):
    """A result should not be trusted: diagnostics failed, or the 1/n term does not hold."""


class FitWarning(UserWarning):
    """A fit did not converge, because some of its parameters run away."""


class PrecisionWarning(UserWarning):
    """Rounding has taken most of the digits of a result."""


def check_limit(count: int, most: int, what: str, remedy: str = "") -> None:
    """Refuse a `count` that is past a stated limit."""
    if count > most:
        raise TooLargeError(f"{what} is {count:,}, past the limit of {most:,}. {remedy}".strip())


def unknown(what: str, value: object, choices: Iterable[str]) -> JaxtpError:
    """The error for a name that is not among `choices`, with the nearest one that is."""
    choices = list(choices)
    nearest = difflib.get_close_matches(str(value), choices, n=1, cutoff=0.5)
    hint = f" Did you mean {nearest[0]!r}?" if nearest else ""
    return JaxtpError(f"Unknown {what} {value!r}.{hint} Choose from: {', '.join(choices)}.")


@contextlib.contextmanager
def failed_start_explained() -> Iterator[None]:
    """JAX starts every device at its first use, wherever that is, and fails if one does."""
    try:
        yield
    except RuntimeError as error:
        if not (failure := _FAILED_START.fullmatch(str(error))):
            raise
        cause = " ".join(failure["cause"].split()).rstrip(".")
        raise JaxtpError(
            f"JAX could not start the {failure['platform']} device: {cause}. {USE_THE_CPU}"
        ) from error


def reason_of(error: BaseException) -> str:
    """An error in one line, for a sweep that records it and goes on."""
    text = " ".join(str(error).split())[:1000]
    return text if isinstance(error, JaxtpError) else f"{type(error).__name__}: {text}"
