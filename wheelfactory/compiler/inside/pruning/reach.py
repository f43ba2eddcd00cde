"""Find the declarations that a file can reach, starting from those that must stay.

The first pass follows every name in the code that stays. The second adds what is needed only so
that the text compiles and its overloads rank as they did. Those declarations lose their bodies.
"""

from __future__ import annotations

import heapq
import math
from collections import defaultdict
from typing import TYPE_CHECKING

from . import effects
from .declarations import TAKE_NO_BRACES
from .needs import Need, needs_of
from .sections import Origin
from .syntax import parts_of

if TYPE_CHECKING:
    from collections.abc import Iterable

    from .declarations import Declaration, Spans
    from .lookup import Entry, Names, Namespace, Scopes
    from .syntax import Use

# The language itself looks these up: for a range-based for, a structured binding, a coroutine.
IMPLICIT_CALLS = """begin end get await_ready await_suspend await_resume await_transform
    get_return_object get_return_object_on_allocation_failure initial_suspend final_suspend
    unhandled_exception return_void return_value yield_value from_address""".split()  # noqa: SIM905
IMPLICIT_IN_STD = """initializer_list type_info tuple_size tuple_element align_val_t nothrow_t
    destroying_delete_t byte terminate partial_ordering weak_ordering strong_ordering
    coroutine_traits coroutine_handle source_location""".split()  # noqa: SIM905
BUILT_IN = "__builtin_"


class Reach:
    def __init__(self, names: Names, wanted: Iterable[str], for_gpu: bool) -> None:
        """Mark the entries that stay. `wanted` are further qualified names that must."""
        self.members: set[Declaration] = set()  # The optional members that stay.
        self.found: set[Entry] = set()  # Lookup finds these. Some cannot be chosen, and go.
        self.barred: set[Entry] = set()  # Operators that stay only as candidates.
        self.bodies_left_out: dict[Declaration, Spans] = {}

        self._names = names
        self._for_gpu = for_gpu
        self._whole = set(effects.instantiators(names))
        self._is_second_pass = False
        self._to_read: list[tuple[int, int, Declaration, Entry]] = []  # A heap: the last is first.
        self._to_declare: list[tuple[Declaration, Entry]] = []  # In the second pass.

        # What the code that stays does. A number is the place in the text up to which it sees.
        self._uses: dict[Scopes, dict[Use, float]] = defaultdict(dict)
        self._calls: dict[tuple[str, str], float] = {}
        self._member_uses: dict[str, dict[str, float]] = defaultdict(dict)
        self._operators: dict[Scopes, set[str]] = defaultdict(set)
        self._ways_found: set[tuple[Entry, str]] = set()
        self._used_members: set[Declaration] = set()
        self._virtual: set[str] = set()
        self._associated: set[Namespace] = set()  # Argument-dependent lookup may search these.
        self._converts_to_anything = False

        # What waits for more of that.
        self._if_member: dict[str, list[tuple[Declaration, Entry]]] = defaultdict(list)
        self._if_associated: dict[Namespace, list[tuple[Entry, str]]] = defaultdict(list)
        self._if_types: list[tuple[Declaration, Entry, list[Need]]] = []

        self._start(wanted)
        self._finish()
        self._is_second_pass = True
        self.barred = {each for each in self.barred if not each.is_kept}
        for operator in self.barred:
            self._keep(operator)
        self._finish()

    def _start(self, wanted: Iterable[str]) -> None:
        names = self._names
        for operators in names.operators.values():
            for entry in operators:
                self._if_associated[entry.namespace].append((entry, "("))
        for entry in names.entries:
            self._start_from(entry)
        implicit = {(access, name, "(") for name in IMPLICIT_CALLS for access in ("", ".")}
        implicit |= {("", f"std::{name}", "") for name in IMPLICIT_IN_STD}
        implicit |= {("", name, "") for name in wanted}
        self._follow(implicit, names.closure([names.top]), math.inf, math.inf)

    def _start_from(self, entry: Entry) -> None:
        names, declaration = self._names, entry.declaration
        if declaration.kind == "directive":
            entry.is_declared = True
        elif entry.origin is Origin.RUNTIME:
            return  # It all stays, and needs only itself until the file uses it.
        elif entry.origin is Origin.SOURCE or entry in self._whole:
            self._keep(entry)
            for member in declaration.optional_members:
                self._use(member, entry)
        elif effects.must_stay(entry, names) or (entry.is_member and not entry.owners):
            self._keep(entry)
        elif declaration.kind == "assertion":
            # It checks the configuration, so it stays unless it is about something that does not.
            scopes = names.seen_from(entry)
            groups = [names.find_all([use], scopes) for use in declaration.uses()]
            self._if_types.append((declaration, entry, [Need(each) for each in groups if each]))

    def _finish(self) -> None:
        while self._to_read or (self._is_second_pass and self._to_declare):
            while self._is_second_pass and self._to_declare:
                self._declare_names(*self._to_declare.pop())
            while self._to_read:
                self._read(*heapq.heappop(self._to_read)[2:])
            self._keep_what_has_its_types()

    # Keeping a declaration, and reading it.

    def _keep(self, entry: Entry) -> None:
        declaration = entry.declaration
        if entry.is_kept:
            return
        is_declared_earlier = declaration.is_qualified and declaration.kind == "function"
        if is_declared_earlier and self._needless_bodies(declaration, entry):
            return  # Without its body, it would be no definition.
        entry.is_kept = entry.is_declared = True
        self._read_later(declaration, entry)

    def _read_later(self, code: Declaration, entry: Entry) -> None:
        self.bodies_left_out[code] = self._needless_bodies(code, entry)
        heapq.heappush(self._to_read, (-entry.place, code.start, code, entry))

    def _needless_bodies(self, code: Declaration, entry: Entry) -> Spans:
        declaration = entry.declaration
        if not entry.is_header or entry in self._whole or declaration.must_stay:
            return ()
        if self._is_second_pass:
            return code.bodies
        # The GPU's compiler needs host code only to learn which kernels it instantiates.
        if not self._for_gpu or not code.plain_bodies:
            return ()
        if code is declaration and code.kind == "function":
            earlier = entry.owners or self._names.declared.get(code.last_name, [])
            if any("device" in each.declaration.text for each in earlier):
                return ()  # One of those may say that this function runs on the GPU.
        return code.plain_bodies

    def _read(self, code: Declaration, entry: Entry) -> None:
        """Keep all that a declaration, or one of its optional members, may use."""
        if code is entry.declaration:
            self._note_kept(entry)
        scopes = self._names.seen_from(entry)
        uses = code.uses(self.bodies_left_out[code])
        if code.kind == "using":  # `_find` follows it again for each way in which it is used.
            uses = {("", code.name, "(")}
        # In a template, a call or a member is looked up again when that is instantiated.
        late = math.inf if code.is_dependent or code.may_hold_a_template else entry.place
        self._follow(uses - _calls_of_members(uses, code, entry), scopes, entry.place, late)
        for symbol in code.operators - self._operators[scopes]:
            self._operators[scopes].add(symbol)
            for operator in self._names.operators.get(symbol, ()):
                if operator.namespace in scopes:
                    self._find(operator)
        if entry.declaration.kind == "class" or entry.is_member or code.has_bases:
            self._follow_in_a_class(uses, code, entry)

    def _note_kept(self, entry: Entry) -> None:
        declaration = entry.declaration
        if entry.namespace not in self._associated and declaration.may_define_a_type:
            self._associated.add(entry.namespace)
            for function, how in self._if_associated.pop(entry.namespace, ()):
                self._find(function, how)
        for name in declaration.virtual_names - self._virtual:
            self._virtual.add(name)
            self._reconsider(name)
        if declaration.kind == "class" and declaration.body_at:
            self._note_class(entry)
        if declaration.kind == "function" and not declaration.body_at:
            # Its definition may be that of a friend, in a class that nothing names.
            for each in self._names.defining_friend.get(declaration.name, ()):
                if each.namespace is entry.namespace and declaration.name != "operator":
                    self._keep(each)
        is_a_start = entry.origin is Origin.SOURCE or (entry.is_header and declaration.must_stay)
        if declaration.kind == "function" and is_a_start:
            # An earlier declaration may give it default arguments, attributes or its linkage.
            for each in self._names.declared.get(declaration.last_name, ()):
                if each.namespace is entry.namespace:
                    self._find(each, "<")
        if "template" in declaration.words and "extern" not in declaration.words:
            # `template class List<int>;` compiles every member, for other files to use.
            for part in parts_of(declaration.name):
                for each in self._names.declared.get(part, ()):
                    for name in each.declaration.optional_by_name:
                        self._use_member(name, "(", math.inf)

    # Members of classes.

    def _note_class(self, entry: Entry) -> None:
        declaration = entry.declaration
        self._converts_to_anything |= declaration.converts_to_anything
        for friend in declaration.friend_functions:  # A call may come before the definition.
            self._call(friend.name, "(", math.inf)
        for member in declaration.optional_members:
            if member.kind == "class":  # A friend.
                classes = self._names.find_class(member.name, self._names.seen_from(entry))
                self._if_types.append((member, entry, [Need(classes)] if classes else []))
            else:
                self._if_member[member.name].append((member, entry))
                self._consider(member, entry)
        for name, definitions in entry.defined_outside.items():
            for definition in definitions if name in declaration.all_words else ():
                is_method = definition.declaration.kind == "function"
                if not (is_method and name in declaration.optional_by_name):
                    self._find(definition)

    def _follow_in_a_class(self, uses: set[Use], code: Declaration, entry: Entry) -> None:
        """In a class, a name by itself may be that of a member, or of a base's member."""
        bare = [(name, how) for access, name, how in uses if not access and "::" not in name]
        classes = [entry, *entry.owners]
        for each in classes:
            by_name = each.declaration.optional_by_name
            for name, how in bare if by_name else ():
                for member in by_name.get(name, ()):
                    self._use_as(member, each, how)
        is_unknown = entry.is_member and not entry.owners
        if is_unknown or any(each.declaration.has_bases for each in classes):
            for name, how in bare:
                self._use_member(name, how, entry.place)

    def _use_member(self, name: str, how: str, place: float) -> None:
        """Note that code at this place may use a member of any class that comes before it."""
        if self._member_uses[name].get(how, -1) < place:
            self._member_uses[name][how] = place
            self._reconsider(name)

    def _reconsider(self, name: str) -> None:
        for member, holder in self._if_member.get(name, ()):
            if member not in self._used_members:
                self._consider(member, holder)

    def _consider(self, member: Declaration, holder: Entry) -> None:
        name = member.name
        for how, place in self._member_uses[name].items():
            if place >= holder.place:
                self._use_as(member, holder, how)
        if member.is_virtual or (name in self._virtual and holder.declaration.has_bases):
            # The class's table of functions calls any definition that this text has.
            if name in holder.defined_outside:
                self._use(member, holder)
            else:
                self._declare(member, holder)

    def _use_as(self, member: Declaration, holder: Entry, how: str) -> None:
        if how == "()" and member.fewest_arguments:
            self._declare(member, holder)
        elif how not in ("", "=") or "static" in member.words:  # Any other is only ever called.
            self._use(member, holder)

    def _use(self, member: Declaration, holder: Entry) -> None:
        """Keep a member that may be called, and its definition if that is outside the class."""
        if member not in self._used_members:
            self._used_members.add(member)
            self.members.add(member)
            self._read_later(member, holder)
            for definition in holder.defined_outside.get(member.last_name, ()):
                self._find(definition)

    def _declare(self, member: Declaration, holder: Entry) -> None:
        """Keep a member's declaration, which nothing calls. Its types need not be complete."""
        if member.body_at:
            self._use(member, holder)
        elif member not in self.members:
            self.members.add(member)
            self._to_declare.append((member, holder))

    def _declare_names(self, code: Declaration, holder: Entry) -> None:
        """Keep what a declaration names, of that which comes before it."""
        for entry in self._names.find_all(code.uses(), self._names.seen_from(holder)):
            declaration = entry.declaration
            if entry.place >= holder.place or entry.is_declared:
                continue
            if declaration.kind in ("alias", "using", "class") and not declaration.body_at:
                entry.is_declared = True
                self._to_declare.append((declaration, entry))
            else:
                self._find(entry)

    # Names of namespaces.

    def _follow(self, uses: set[Use], scopes: Scopes, place: float, late: float) -> None:
        """Keep what these names may find from a place. Calls and members see up to `late`."""
        seen = self._uses[scopes]
        for use in uses:
            access, name, how = use
            until = late if access or how or "::" in name else place
            if seen.get(use, -1) < until and name != "operator":  # `_read` goes by their symbols.
                seen[use] = until
                self._look_up(use, scopes, until)

    def _look_up(self, use: Use, scopes: Scopes, until: float) -> None:
        access, name, how = use
        is_qualified = "::" in name
        for position, (part, found, _) in enumerate(self._names.walk(name, scopes)):
            if access or position:  # What qualifies it may be a class, whatever else has that name.
                self._use_member(part, how, until)
            # After `->` may come a return type, and before `::` a class, but nothing else.
            is_a_type = position < name.count("::") or (access and not is_qualified)
            for entry in found:
                is_hidden = is_a_type and entry.declaration.kind in ("function", "variable")
                if entry.first_place <= until and not is_hidden:
                    self._find(entry, how)
        if name.startswith(BUILT_IN):  # A declaration may give the function another symbol.
            self._look_up(("", f"::{name[len(BUILT_IN) :]}", ""), scopes, math.inf)
        if how not in ("", "=", "()") and not access and not is_qualified:
            self._call(name, how, until)

    def _call(self, name: str, how: str, until: float) -> None:
        """Argument-dependent lookup may find a function in any namespace that has a kept type."""
        if self._calls.get((name, how), -1) >= until:
            return
        self._calls[name, how] = until
        for entry in self._names.declared.get(name, ()):
            if entry.declaration.kind not in ("function", "using") or entry.first_place > until:
                continue
            if self._names.is_a_type(entry):
                continue
            if entry.namespace in self._associated:
                self._find(entry, how)
            else:
                self._if_associated[entry.namespace].append((entry, how))

    def _find(self, entry: Entry, how: str = "") -> None:
        """Keep what lookup has found, unless it is for a type that the file does not have."""
        declaration = entry.declaration
        if declaration.last_name == "operator":
            how = "(" if declaration.symbol in TAKE_NO_BRACES else "{"
        if (entry, how) in self._ways_found:
            return
        self._ways_found.add((entry, how))
        self.found.add(entry)
        if declaration.kind == "using":
            target = {("", declaration.name, how)}
            self._follow(target, self._names.seen_from(entry), entry.place, entry.place)
        if entry.is_kept:
            return
        needs = needs_of(entry, how, self._names)
        if needs:
            self._if_types.append((declaration, entry, needs))
        else:
            self._keep(entry)

    def _keep_what_has_its_types(self) -> None:
        waiting, self._if_types = self._if_types, []
        for code, entry, needs in waiting:
            lacking = [need for need in needs if not need.is_met()]
            if not all(need.may_be_converted_to(self._converts_to_anything) for need in lacking):
                self._if_types.append((code, entry, needs))
            elif code is not entry.declaration:
                self._declare(code, entry)
            elif lacking and code.can_be_barred and not self._is_second_pass:
                # Such as one that prints a class which anything converts to. It must rank among
                # the overloads, but to call it is so rare that it may be an error.
                self.barred.add(entry)
                self._if_types.append((code, entry, needs))
            else:
                self._keep(entry)


def _calls_of_members(uses: set[Use], code: Declaration, holder: Entry) -> set[Use]:
    """The calls in a class that find one of its members, and so nothing in any namespace."""
    members = holder.declaration.member_names
    if not members:
        return set()
    calls = {use for use in uses if use[1] in members and use[2] in ("(", "()", "{") and not use[0]}
    return {use for use in calls if use[1] not in code.names_from_outside}
