"""Annotations say something: few of them involve `Any`, even through an alias."""

import ast

from tests.commands import ROOT

NODES = [
    node
    for path in ROOT.glob("jaxtp/**/*.py")
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8")))
]


def names_in(expression):
    found = set()
    for node in ast.walk(expression):
        if isinstance(node, ast.Name):
            found.add(node.id)
        elif isinstance(node, ast.Constant) and isinstance(node.value, str):
            found.update(node.value.replace("[", " ").replace("]", " ").split())
    return found


def aliases_of_any():
    aliases = {}
    for node in NODES:
        if isinstance(node, ast.AnnAssign) and "TypeAlias" in names_in(node.annotation):
            aliases[node.target.id] = names_in(node.value)
        elif isinstance(node, ast.Assign) and isinstance(node.value, ast.Name | ast.Subscript):
            aliases[ast.unparse(node.targets[0])] = names_in(node.value)
    vague = {"Any"}
    while more := {name for name, parts in aliases.items() if parts & vague} - vague:
        vague |= more
    return vague


def test_under_a_tenth_of_annotations_involve_any():
    annotations = [
        annotation
        for node in NODES
        for annotation in (getattr(node, "annotation", None), getattr(node, "returns", None))
        if annotation is not None
    ]
    vague = aliases_of_any()
    assert {"Description", "AnySampler"} < vague
    count = sum(bool(names_in(annotation) & vague) for annotation in annotations)
    print(f"{count} of {len(annotations)}")
    assert count < len(annotations) / 10
