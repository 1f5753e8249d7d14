"""Reads which of a crate's top-level modules use which, from the paths in its source."""

import re
from collections.abc import Iterator
from pathlib import Path

COMMENTS_AND_LITERALS = re.compile(
    r"""//[^\n]*|\bb?r(\#*)".*?"\1|"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])'""", flags=re.DOTALL
)
INLINE_TESTS = re.compile(r"^#\[cfg\(test\)\]\n(?:pub(?:\(\w+\))? )?mod \w+ \{.*?^\}", flags=re.DOTALL | re.MULTILINE)
PATH_START = re.compile(r"\b(crate::|(?:super::)+)")
TEST_CODE = {"tests", "testing", "examples"}


def first_names(rest: str) -> Iterator[str]:
    """Yields the name that a path goes on with, or the first name of each branch of a `{...}`."""
    depth, starts_branch = 0, True
    for token in re.finditer(r"\w+|\S", rest):
        text = token[0]
        depth += (text == "{") - (text == "}")
        if starts_branch and text.isidentifier():
            yield text
        if depth == 0:
            return
        starts_branch = depth == 1 and text in "{,"


def used_from_root(source: str, depth: int) -> set[str]:
    """Returns the names that a module, `depth` levels down, takes from its crate's root outside its tests."""
    code = INLINE_TESTS.sub("", COMMENTS_AND_LITERALS.sub("", source))
    from_root = (start for start in PATH_START.finditer(code) if start[1] in ("crate::", "super::" * depth))
    return {name for start in from_root for name in first_names(code[start.end() :])}


def graph(root: Path) -> dict[str, dict[str, Path]]:
    """Returns, for each top-level module, the others that it uses and a file that does."""
    library = (root / "lib.rs").read_text()
    modules = set(re.findall(r"^(?:pub(?:\(\w+\))? )?mod (\w+);", library, flags=re.MULTILINE)) - TEST_CODE
    owners = {module: module for module in modules}
    for module, names in re.findall(r"^pub use (?:crate::)?(\w+)::([^;]*);", library, flags=re.MULTILINE):
        if module in modules:
            owners = dict.fromkeys(re.findall(r"\w+", names), module) | owners
    uses: dict[str, dict[str, Path]] = {module: {} for module in sorted(modules)}
    for file in sorted(root.rglob("*.rs")):
        parts = [part for part in file.relative_to(root).with_suffix("").parts if part != "mod"]
        if parts[0] in modules and TEST_CODE.isdisjoint(parts):
            used = {owners[name] for name in used_from_root(file.read_text(), len(parts)) if name in owners}
            uses[parts[0]] |= dict.fromkeys(sorted(used - {parts[0]}), file)
    return uses
