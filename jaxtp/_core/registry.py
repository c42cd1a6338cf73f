"""Classes that users choose by name."""

from collections.abc import Iterator
from typing import ClassVar, Generic, Protocol, TypeVar

from jaxtp._core.errors import JaxtpError, unknown


class Named(Protocol):
    """Something whose class has a name."""

    name: ClassVar[str]


Kind = TypeVar("Kind", bound=Named)


class Registry(Generic[Kind]):
    """The classes of one kind, by their names. `what` names the kind in messages."""

    def __init__(self, what: str) -> None:
        self._what = what
        self._classes: dict[str, type[Kind]] = {}

    def add(self, new: type[Kind]) -> None:
        """Register a class. It may replace one of the same Python name, as in a notebook."""
        if not isinstance(getattr(new, "name", None), str):
            raise JaxtpError(f'Give {new.__name__} a name to be chosen by: name = "...".')
        old = self._classes.get(new.name, new)
        if old.__name__ != new.__name__:
            raise JaxtpError(
                f"The {self._what} name {new.name!r} belongs to {old.__name__}. Choose another."
            )
        self._classes[new.name] = new

    def __getitem__(self, name: str) -> type[Kind]:
        if name not in self._classes:
            raise unknown(self._what, name, self)
        return self._classes[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._classes)
