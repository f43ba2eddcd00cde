"""Write what stays of a text. Each token keeps its file, line and column."""

from __future__ import annotations

from typing import TYPE_CHECKING

from .declarations import Declaration
from .lookup import Names
from .reach import Reach
from .sections import Closing, Opening, sections_of

if TYPE_CHECKING:
    from collections.abc import Iterable

    from .lookup import Entry, Namespace
    from .sections import Section

BARRED = '__attribute__((error("wheelfactory left out what this operator needs")));'
# nvcc would warn of each function whose body is gone.
NO_WARNINGS = "#pragma nv_diag_suppress 114,177,821"


def prune(text: str, wanted: Iterable[str] = (), for_gpu: bool = False) -> tuple[str, list[str]]:
    """Return the pruned text, and the names of its variables on the GPU.

    nvcc's host code registers those, so the host's text must be given them as `wanted`.
    """
    names = Names(sections_of(text))
    writer = Writer(Reach(names, wanted, for_gpu))
    writer.lines.append(text[: text.index("\n")])  # The first marker names the source.
    if for_gpu:
        writer.lines.append(NO_WARNINGS)
    for section, entries in names.sections:
        writer.add(section, entries)
    on_the_gpu = [
        "::".join((*entry.namespace.path, name))
        for entry in names.entries
        if entry.declaration.is_on_the_gpu and entry.is_declared
        for name in (entry.declaration.name, *entry.declaration.further_names)
    ]
    return "\n".join([*writer.lines, ""]), on_the_gpu


class Writer:
    def __init__(self, reach: Reach) -> None:
        self.lines: list[str] = []
        self._reach = reach
        self._placeholders: set[tuple[Namespace, str]] = set()
        self._path: tuple[str, ...] = ()  # The openings of the blocks that are open.
        self._paths: set[tuple[str, ...]] = set()
        self._blocks: list[int] = []  # For each, its line if it may go when it is empty.
        self._done = 0  # In the section, all before this is written or left out.
        self._wanted = 0  # And all from there up to this is still to be written.

    def add(self, section: Section, entries: list[Entry]) -> None:
        self._done = self._wanted = 0
        remaining = iter(entries)
        for item in section.items:
            if isinstance(item, Declaration):
                self._add_declaration(section, next(remaining))
            else:
                self._add_bracket(section, item)
        self._flush(section, len(section.text))

    def _add_declaration(self, section: Section, entry: Entry) -> None:
        declaration, reach = entry.declaration, self._reach
        if not entry.is_declared:
            self._flush(section, declaration.end)
            if entry in reach.found:
                self._add_placeholder(entry)
            return
        if entry in reach.barred:
            start = declaration.bodies[0][0] if declaration.bodies else declaration.end - 1
            self._replace(section, start, declaration.end, BARRED)
            return
        cuts = [(*body, ";") for body in reach.bodies_left_out.get(declaration, ())]
        for member in declaration.optional_members if entry.is_header else ():
            if member in reach.members:
                cuts += [(*body, ";") for body in reach.bodies_left_out.get(member, ())]
            else:  # With any pragma before it.
                cuts.append((section.end_of_code_before(member.start), member.end, ""))
        for cut in sorted(cuts):
            self._replace(section, *cut)
        self._wanted = declaration.end

    def _add_bracket(self, section: Section, item: Opening | Closing) -> None:
        """Write the start or the end of a namespace, unless the block is an empty repetition."""
        self._flush(section, item.end)
        if isinstance(item, Opening):
            self._path += (section.text[item.start : item.end],)
            is_first = bool(item.names) and self._path not in self._paths
            self._paths.add(self._path)
            self._blocks.append(0 if is_first else len(self.lines))
            self.lines.append(section.placed(item.start, item.end))
            return
        self._path = self._path[:-1]
        if self._blocks.pop() == len(self.lines) - 1:
            self.lines.pop()
        else:
            self.lines.append("}")

    def _add_placeholder(self, entry: Entry) -> None:
        """Write an overload that is never chosen. It hides outer names, as the real one did."""
        function = entry.declaration
        if function.kind != "function" or function.arguments_at or "::" in function.name:
            return
        name, parameters = function.name, "T&"
        if name == "operator":
            name += function.symbol
            parameters = "T&" if function.symbol in ("~", "!", "++", "--") else "T&, T&"
        # It must differ from another namespace's, which a using-declaration may bring in.
        result = "_".join(["pruned_overload", *entry.namespace.path])
        text = f'extern "C++" template <class T> typename T::{result} {name}({parameters});'
        if (entry.namespace, text) not in self._placeholders:
            self._placeholders.add((entry.namespace, text))
            self.lines.append(text)

    def _replace(self, section: Section, start: int, end: int, instead: str) -> None:
        self._wanted = start
        self._flush(section, end, instead)

    def _flush(self, section: Section, until: int, instead: str = "") -> None:
        """Write what is wanted. Of what follows it, up to `until`, write only the pragmas."""
        if self._wanted > self._done and (piece := section.placed(self._done, self._wanted)):
            self.lines.append(piece)
        if instead:
            self.lines.append(instead)
        for at, pragma in section.masked.pragmas:
            if max(self._done, self._wanted) <= at < until:
                self.lines.append(section.placed(at, at + len(pragma)))
        self._done = until
