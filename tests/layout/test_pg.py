"""The parts of src/pg build on each other in one order, and each workaround says what it is for."""

import re
from pathlib import Path

import pytest

from layout.imports import COMMENTS_AND_LITERALS, first_names

ROOT = Path(__file__).parents[2]
PG = ROOT / "src/pg"
FOLDERS = ["catalog", "fmgr", "scan", "workarounds", "decoding"]
# All but the list of them, and the code that two of them share.
WORKAROUNDS = sorted({file.name for file in (PG / "workarounds").iterdir()} - {"mod.rs", "subtransactions.rs"})


def folders_used(file: Path) -> set[str]:
    code = COMMENTS_AND_LITERALS.sub("", file.read_text())
    starts = re.finditer(r"\bcrate::pg::" + (r"|\bsuper::" if file.parent == PG else ""), code)
    return {name for start in starts for name in first_names(code[start.end() :])} & set(FOLDERS)


def test_each_folder_uses_only_those_before_it():
    assert sorted(folder.name for folder in PG.iterdir() if folder.is_dir()) == sorted(FOLDERS)
    assert "workarounds" in folders_used(PG / "decoding/callbacks.rs")
    for file in PG.rglob("*.rs"):
        folder = file.relative_to(PG).parts[0]
        allowed = FOLDERS[: FOLDERS.index(folder) + 1] if folder in FOLDERS else []
        assert folders_used(file) <= set(allowed), file


@pytest.mark.parametrize("name", WORKAROUNDS)
def test_a_workaround_has_its_majors_its_reason_and_a_test(name):
    head = " ".join(re.findall(r"^//! ?(.*)", (PG / "workarounds" / name).read_text(), flags=re.MULTILINE))
    assert "Majors: " in head and "Reason: " in head
    (test_file,), tests = re.findall(r"`(tests/\S+\.py)`", head), re.findall(r"`(test_\w+)`", head)
    assert tests
    for test in tests:
        assert f"def {test}(" in (ROOT / test_file).read_text()
    assert f"| `{name}` |" in (ROOT / "docs/architecture.md").read_text()
