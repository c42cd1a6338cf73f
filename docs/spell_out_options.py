"""A Griffe extension: the API page shows the options that `takes` adds at run time."""

import inspect

import griffe


class SpellOutOptions(griffe.Extension):
    def on_function_instance(self, *, func, **_):
        if any(each.callable_path.endswith(".takes") for each in func.decorators):
            func.docstring.value = inspect.getdoc(griffe.dynamic_import(func.path))
