"""What sets the YAML of Kubeflow Pipelines' compiler apart from YAML that a person wrote."""

from dataclasses import replace

import yaml

from runbell.formats.document.nodes import Entries, Items, Node, Scalar

PLATFORM_KEY = "platformSpec"
"""Where a compiled pipeline holds its file's second document, until the pipeline is read."""

_RESOLVER = yaml.resolver.Resolver()


def is_pipeline(mapping: Entries) -> bool:
    return {"pipelineInfo", "root"} <= mapping.entries.keys()


def is_platform_document(node: Node) -> bool:
    return isinstance(node, Entries) and set(node.entries) == {"platforms"}


def with_compilers_types(mapping: Entries) -> Entries:
    """The compiler writes YAML 1.1, in which `1e-4` is a text that needs no quotes."""
    declared = mapping.entries.get("parameterType")
    if isinstance(declared, Scalar) and declared.text.startswith("NUMBER"):
        return mapping
    return replace(mapping, entries={key: _retyped(node) for key, node in mapping.entries.items()})


def _retyped(node: Node) -> Node:
    if isinstance(node, Entries):
        return with_compilers_types(node)
    if isinstance(node, Items):
        return replace(node, items=[_retyped(item) for item in node.items])
    tag = _RESOLVER.resolve(yaml.ScalarNode, node.text, (True, False))  # type: ignore[no-untyped-call]
    return replace(node, unquoted=False) if tag == _RESOLVER.DEFAULT_SCALAR_TAG else node
