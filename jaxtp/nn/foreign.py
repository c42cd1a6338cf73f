"""Telling another library's module from jaxtp's own, without loading that library."""


def framework_of(value: object) -> str | None:
    """`equinox` or `flax`, if it is a module of one of them."""
    packages = {kind.__module__.partition(".")[0] for kind in type(value).__mro__}
    if "jaxtp" in packages or not callable(value):
        return None
    return next((name for name in ("flax", "equinox") if name in packages), None)


def converter_hint(value: object) -> str:
    """What to add to the refusal of a value, if it is such a module."""
    if (name := framework_of(value)) is None:
        return ""
    return (
        f" It is a module of {name.capitalize()}. Convert the whole network first: "
        f"net, width = jaxtp.from_{name}(module, weight_var=..., bias_var=...)."
    )
