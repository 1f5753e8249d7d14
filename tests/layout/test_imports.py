"""Imports point down, and no two modules use each other."""

from graphlib import CycleError, TopologicalSorter
from pathlib import Path

import pytest

from layout.imports import graph, used_from_root

SOURCE = Path(__file__).parents[2] / "src"

# Each crate's modules, from the bottom up. One may use those of its own layer and of the layers before it.
LAYERS = {
    "core": [
        "error json cache checksum envelope schema model host",
        "options datum literal",
        "capture codec",
        "plan",
        "record",
        "transform",
        "template",
        "backfill chunk fingerprint progress read_ahead schema_change snapshot topics",
        "encode",
        "history",
    ],
    ".": ["pg", "plugin api logs", "entry"],
    "relay": [
        "error lsn random stop settings record",
        "postgres http convert metrics",
        "source sink",
        "config",
        "pipeline",
        "commands",
    ],
}


def faults(root: Path, layers: list[str]) -> list[str]:
    uses = graph(root)
    level = {module: index for index, layer in enumerate(layers) for module in layer.split()}
    if unplaced := sorted(uses.keys() - level.keys()):
        return [f"{module} has no layer" for module in unplaced]
    found = [
        f"{file.relative_to(root)} uses {other}, which is above it"
        for module, others in uses.items()
        for other, file in others.items()
        if level[other] > level[module]
    ]
    try:
        TopologicalSorter(uses).prepare()
    except CycleError as cycle:
        found.append("a cycle: " + ", ".join(sorted(set(cycle.args[1]))))
    return found


@pytest.mark.parametrize("crate", LAYERS, ids=["core", "extension", "relay"])
def test_imports_point_down(crate):
    assert any(graph(SOURCE / crate).values())
    assert faults(SOURCE / crate, LAYERS[crate]) == []


def test_every_way_to_write_a_path_is_read():
    source = """
use crate::{a::{self, x}, b};
use super::super::c::Thing;
use super::sibling;
// crate::comment
fn f() { crate::d::g('"', "crate::text", r#"" crate::raw"#) }
#[cfg(test)]
mod tests {
    use crate::fixture;
}
"""
    assert used_from_root(source, depth=2) == {"a", "b", "c", "d"}


def test_a_cycle_an_upward_import_and_a_new_module_are_found(tmp_path):
    (tmp_path / "lib.rs").write_text("mod low;\npub mod high;\npub use high::Thing;\n")
    (tmp_path / "low.rs").write_text("use crate::Thing;")
    (tmp_path / "high").mkdir()
    (tmp_path / "high/mod.rs").write_text("use super::low;")
    assert faults(tmp_path, ["low", "high"]) == ["low.rs uses high, which is above it", "a cycle: high, low"]
    assert faults(tmp_path, ["low high"]) == ["a cycle: high, low"]
    assert faults(tmp_path, ["low"]) == ["high has no layer"]
