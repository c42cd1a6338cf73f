import ast
import graphlib

from tests.commands import ROOT, python

HEAVY = "{'numpyro', 'blackjax', 'ott', 'optax', 'pandas', 'matplotlib', 'sklearn', 'flax'}"


def test_importing_changes_nothing_and_loads_little():
    output = python(f"""
import sys, jax
before, config = jax.random.normal(jax.random.key(0)), dict(jax.config.values)
from jaxtp import *
after = jax.random.normal(jax.random.key(0))
print(before == after, after.dtype, all(jax.config.values[k] == v for k, v in config.items()))
print({HEAVY} & set(sys.modules))
""")
    assert output.split() == ["True", "float32", "True", "set()"]


def imports_in(function):
    for node in ast.walk(function):
        if isinstance(node, ast.ImportFrom):
            yield node.module
        elif isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)


def test_the_samplers_libraries_are_imported_whole_before_any_part():
    """A thread that imports a submodule does not wait for another that is loading its package."""
    seen = set()
    for path in ROOT.glob("jaxtp/**/*.py"):
        nodes = ast.walk(ast.parse(path.read_text(encoding="utf-8")))
        for function in (node for node in nodes if isinstance(node, ast.FunctionDef)):
            names = list(imports_in(function))
            for package in ("numpyro", "blackjax", "ott", "optax"):
                if parts := [name for name in names if name.split(".")[0] == package]:
                    assert parts[0] == package, f"{function.name} in {path}"
                    seen.add(package)
    assert len(seen) == 4


def test_help_needs_no_jax():
    output = python("""
import atexit, sys, jaxtp.cli
atexit.register(lambda: print("jax" in sys.modules))
sys.argv = ["jaxtp", "sweep", "--help"]
jaxtp.cli.main()
""")
    assert "--noise-ratio" in output and output.split()[-1] == "False"


def test_the_limit_works_when_the_samplers_libraries_do_not():
    output = python(f"""
import sys
sys.modules.update(dict.fromkeys({HEAVY}))
import jaxtp
x, y, x_test = jaxtp.datasets.sine()
model = jaxtp.Model(jaxtp.MLP(2, "erf", 5.0, 5.0), jaxtp.InverseGamma(3.0, 2.0, 0.1))
print("%.3f" % jaxtp.condition(model, x, y).predict(x_test).cdf(0.0)[0])
""")
    assert output.strip() == "0.805"


def test_no_files_import_each_other():
    """Not even through others, or within a function."""
    trees = {
        ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): ast.parse(
            path.read_text(encoding="utf-8")
        )
        for path in ROOT.glob("jaxtp/**/*.py")
    }

    def imported(tree):
        for node in ast.walk(tree):
            if isinstance(node, ast.ImportFrom):
                for alias in node.names:
                    whole = f"{node.module}.{alias.name}"
                    yield whole if whole in trees else node.module

    graph = {name: trees.keys() & imported(tree) for name, tree in trees.items()}
    assert "jaxtp.nn.network" in graph["jaxtp.nn.mlp"]
    graphlib.TopologicalSorter(graph).prepare()
