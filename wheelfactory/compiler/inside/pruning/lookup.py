"""The namespaces of a text, and the declarations that a name may find in them.

Lookup here finds at least what the compiler's does: nothing hides anything.
"""

from __future__ import annotations

import math
from bisect import bisect
from collections import defaultdict
from typing import TYPE_CHECKING

from .declarations import OPERATORS, Declaration
from .sections import Closing, Opening, Origin
from .shapes import KEYWORDS
from .syntax import NotUnderstood, parts_of, uses_in

if TYPE_CHECKING:
    from collections.abc import Iterable, Iterator

    from .sections import Section
    from .syntax import Use

    Scopes = frozenset["Namespace"]


class Namespace:
    """A namespace, together with the inline and unnamed ones in it."""

    def __init__(self, parent: Namespace | None, name: str = "") -> None:
        self.path: tuple[str, ...] = (*parent.path, name) if parent else ()
        self.enclosing: list[Namespace] = [self, *(parent.enclosing if parent else ())]
        self.children: dict[str, Namespace] = {}
        self.aliases: dict[str, set[Namespace]] = defaultdict(set)
        self.using: dict[Namespace, int] = {}  # Each with the place of its first directive.


class Entry:
    """A declaration at its place in one text."""

    def __init__(
        self, declaration: Declaration, section: Section, namespace: Namespace, origin: Origin
    ) -> None:
        self.place = self.first_place = 0  # Its number, and that of the first with its name.
        self.defined_outside: dict[str, list[Entry]] = {}  # Of a class: its members, by name.
        self.declaration = declaration
        self.section = section
        self.namespace = namespace
        self.origin = origin
        self.is_header = origin is Origin.HEADER  # Only those are pruned.
        self.is_c = False
        self.is_declared = origin is Origin.RUNTIME  # It is in the pruned text.
        self.is_kept = False  # So is all that it can reach.
        self.is_member = declaration.is_qualified  # It is defined outside its class.
        self.owners: list[Entry] = []  # The declarations of that class, if they are known.


class Names:
    def __init__(self, sections: list[tuple[Section, Origin]]) -> None:
        self.top = Namespace(None)
        self.namespaces = [self.top]
        self.declared: dict[str, list[Entry]] = defaultdict(list)
        self.defining_friend: dict[str, list[Entry]] = defaultdict(list)  # Classes, by its name.
        self._closures: dict[tuple[Scopes, int], Scopes] = {}
        self._directives: list[int] = []  # The place of each `using namespace`.
        self._open = [(self.top, False)]  # Each block's namespace, and whether it has C linkage.
        self.sections = [(section, self._add(section, origin)) for section, origin in sections]
        if len(self._open) != 1:
            raise NotUnderstood("a namespace has no end")
        self.entries = [entry for _, entries in self.sections for entry in entries]
        for place, entry in enumerate(self.entries):
            entry.place = entry.first_place = place
        for section, entries in self.sections:
            for holder, alias, target in section.directives:
                entry = next(each for each in entries if each.declaration is holder)
                self._add_directive(entry, alias, target)
        qualified = [entry for entry in self.entries if entry.is_member]
        for entry in qualified:
            self._move_to_its_namespace(entry)
        for entry in qualified:
            self._add_to_its_class(entry)
        self.operators: dict[str, list[Entry]] = defaultdict(list)  # By their symbol.
        for entry in self.declared["operator"]:
            symbol = entry.declaration.symbol
            if symbol.startswith("0"):  # That of a literal, which its suffix names.
                self.declared[symbol[1:]].append(entry)
            else:
                self.operators[symbol if symbol in OPERATORS else ""].append(entry)
        for namesakes in self.declared.values():
            first: dict[Namespace, int] = {}
            for entry in namesakes if len(namesakes) > 1 else ():
                place = first.setdefault(entry.namespace, entry.place)
                entry.first_place = min(entry.first_place, place)
            for entry in namesakes:
                if entry.declaration.kind == "class":  # `struct Name *` may have declared it.
                    entry.first_place = 0

    def _add(self, section: Section, origin: Origin) -> list[Entry]:
        entries = []
        namespace, is_c = self._open[-1]
        for item in section.items:
            if isinstance(item, Declaration):
                entries.append(entry := Entry(item, section, namespace, origin))
                entry.is_c = is_c
                if not item.is_qualified and item.last_name not in KEYWORDS:
                    self.declared[item.last_name].append(entry)
                for name in item.defined_friends if item.kind == "class" else ():
                    self.defining_friend[name].append(entry)
                for name in item.further_names:
                    self.declared[name].append(entry)
                continue
            if isinstance(item, Opening):
                self._open.append((self._namespace(namespace, item.names), item.is_c))
            elif isinstance(item, Closing) and len(self._open) > 1:
                self._open.pop()
            else:
                raise NotUnderstood("a brace closes nothing")
            namespace, is_c = self._open[-1]
        return entries

    def _namespace(self, parent: Namespace, names: list[tuple[str, bool]]) -> Namespace:
        for name, is_inline in names:
            if name and name not in parent.children:
                parent.children[name] = parent if is_inline else Namespace(parent, name)
                self.namespaces.append(parent.children[name])
            parent = parent.children.get(name, parent)
        return parent

    def _add_directive(self, entry: Entry, alias: str, target: str) -> None:
        """Take a directive or an alias to hold for its namespace, even one in a function."""
        *_, (_, _, namespaces) = self.walk(target, self.seen_from(entry))
        if alias:
            entry.namespace.aliases[alias] |= namespaces
        else:
            for namespace in namespaces:
                entry.namespace.using.setdefault(namespace, entry.place)
            self._directives.append(entry.place)

    def _move_to_its_namespace(self, entry: Entry) -> None:
        """Take `struct std::hash<X>` as if it were written inside that namespace."""
        found = self.find(entry.declaration.name, self._around(entry))
        homes = {each.namespace for each in found if each.declaration.kind != "using"}
        if len(homes) == 1 and entry.namespace in (home := homes.pop()).enclosing:
            entry.namespace, entry.is_member = home, False
            self.declared[entry.declaration.last_name].append(entry)

    def _add_to_its_class(self, entry: Entry) -> None:
        if not entry.is_member:
            return
        name = entry.declaration.name
        steps = self.walk(name, self._around(entry))
        found = next((found for _, found, inner in steps if found and not inner), [])
        entry.owners = self._without_renamings(found)
        # `Outer::Inner` may itself be defined outside `Outer`.
        for owner in entry.owners:
            for part in parts_of(name)[:-1]:
                for each in owner.defined_outside.get(part, ()):
                    if each.declaration.kind == "class" and each not in entry.owners:
                        entry.owners.append(each)
        for owner in entry.owners:
            owner.defined_outside.setdefault(entry.declaration.last_name, []).append(entry)

    def closure(self, namespaces: Iterable[Namespace], place: float = math.inf) -> Scopes:
        """Add the namespaces that these have brought in with `using namespace`, up to a place."""
        key = frozenset(namespaces), bisect(self._directives, place)
        if key not in self._closures:
            found, new = set(key[0]), set(key[0])
            while new:
                new = {used for each in new for used, at in each.using.items() if at <= place}
                new -= found
                found |= new
            self._closures[key] = frozenset(found)
        return self._closures[key]

    def _around(self, entry: Entry) -> Scopes:
        # Even in a template, ordinary lookup sees no later directive, and ADL sees none at all.
        return self.closure(entry.namespace.enclosing, entry.place)

    def seen_from(self, entry: Entry) -> Scopes:
        """The namespaces in which a declaration's unqualified names are looked up."""
        declaration = entry.declaration
        scopes = self._around(entry)
        if declaration.kind == "unknown":  # It may be a member of anything that its head names.
            named = self.find_all(uses_in(declaration.text.partition("{")[0]), scopes)
            return self.closure([*scopes, *(e for each in named for e in each.namespace.enclosing)])
        if not entry.is_member:
            return scopes
        # The body of `void a::B::f()` is in the namespace of B, wherever it is written.
        if not entry.owners:
            return frozenset(self.namespaces)
        inner = [each for owner in entry.owners for each in owner.namespace.enclosing]
        return self.closure([*scopes, *inner], entry.place)

    def _without_renamings(self, found: list[Entry]) -> list[Entry]:
        """Follow the using-declarations among these. Empty if one may be another type's name."""
        result = []
        for each in found:
            kind = each.declaration.kind
            if kind == "using":
                targets = self.find(each.declaration.name, self.seen_from(each))
                if not targets or any(t.declaration.kind in ("using", "alias") for t in targets):
                    return []
                result += targets
            elif kind in ("alias", "unknown"):
                return []
            else:
                result.append(each)
        return result

    def find_class(self, name: str, scopes: Scopes) -> list[Entry]:
        """Return the declarations of a class or an enum. Empty if the name may be anything else."""
        found = self._without_renamings(self.find(name, scopes))
        outer, _, inner = name.rpartition("::")
        if outer and not found:  # A class inside another stays with that one.
            holders = [each for each in self.find_class(outer, scopes) if each.declaration.body_at]
            members = [member for each in holders for member in each.declaration.members]
            kinds = {member.kind for member in members if member.name == inner.strip()}
            return holders if kinds in ({"class"}, {"enum"}) else []
        types = [each for each in found if each.declaration.kind != "function"]
        return types if all(each.declaration.kind in ("class", "enum") for each in types) else []

    def is_a_type(self, entry: Entry) -> bool:
        declaration = entry.declaration
        if declaration.kind == "using":
            targets = self._without_renamings([entry])
            return bool(targets) and all(map(self.is_a_type, targets))
        # A deduction guide has the name of its class, and no type before it.
        is_guide = declaration.kind == "function" and not declaration.words
        return is_guide or declaration.kind in ("class", "alias", "enum")

    def find_all(self, uses: Iterable[Use], scopes: Scopes) -> list[Entry]:
        """Return what any part of any of these names finds."""
        steps = (step for _, name, _ in uses for step in self.walk(name, scopes))
        return [entry for _, found, _ in steps for entry in found]

    def walk(self, name: str, scopes: Scopes) -> Iterator[tuple[str, list[Entry], set[Namespace]]]:
        """Look up each part of a name. Yields the part, and the entries and namespaces it finds."""
        for part in parts_of(name) if "::" in name else (name,):
            found = [entry for entry in self.declared.get(part, ()) if entry.namespace in scopes]
            namespaces = set()
            for scope in scopes:
                if part in scope.children:
                    namespaces.add(scope.children[part])
                if part in scope.aliases:
                    namespaces |= scope.aliases[part]
            yield part, found if part else [], namespaces
            # What follows a class is its member. But in `const ::size_t`, it is a global name.
            scopes = self.closure(namespaces or (self.top,))

    def find(self, name: str, scopes: Scopes) -> list[Entry]:
        """Return what a name finds, if only namespaces qualify it."""
        *qualifiers, (_, found, _) = self.walk(name, scopes)
        return found if all(namespaces or not part for part, _, namespaces in qualifiers) else []
