"""The types without which a specialization or an overload cannot be chosen."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

from .syntax import parts_of

if TYPE_CHECKING:
    from .brackets import Type
    from .lookup import Entry, Names, Scopes


class Need(NamedTuple):
    declarations: list[Entry]  # Of the type.
    is_converted_to: bool = False  # It is a parameter's, so an argument of another type may do.

    def is_met(self) -> bool:
        return any(entry.is_declared for entry in self.declarations)

    def may_be_converted_to(self, something_converts_to_anything: bool) -> bool:
        if not self.is_converted_to:
            return False
        by_constructor = any(each.declaration.converts_implicitly for each in self.declarations)
        return by_constructor or something_converts_to_anything


def needs_of(entry: Entry, how: str, names: Names) -> list[Need]:
    """Return what a declaration needs, if its name is used in that way. See `syntax.Use`."""
    declaration = entry.declaration
    is_overload = declaration.kind == "function" and not declaration.arguments_at
    if is_overload and (how in ("<", "{") or _has_the_name_of_a_class(entry, names)):
        return []  # Explicit template arguments spare deduction, and braces can become any class.
    if is_overload and how == "=":
        return [Need([])]  # If that name did mean the function, its placeholder gives an error.
    needs = []
    for needed in declaration.types_needed:
        if is_overload and not how and not needed.is_deduced:
            continue  # Its address can be taken without naming a type.
        if any(parts_of(needed.name)[0] in each.declaration.all_words for each in entry.owners):
            continue  # That may be a type inside the class.
        needs += _classes_in(needed, names, names.seen_from(entry), is_overload)
    return needs


def _has_the_name_of_a_class(entry: Entry, names: Names) -> bool:
    """Such as a deduction guide, or `stat`. No placeholder could have that name."""
    if entry.declaration.name == "operator":  # Thousands have that name, and no class.
        return False
    namesakes = names.declared.get(entry.declaration.name, ())
    return any(e.namespace is entry.namespace and e.declaration.kind == "class" for e in namesakes)


def _classes_in(needed: Type, names: Names, scopes: Scopes, is_parameter: bool) -> list[Need]:
    classes = names.find_class(needed.name, scopes)
    if not classes:
        return []
    if is_parameter:  # No argument has the type of a class that has stayed only as `class Name;`.
        classes = [each for each in classes if each.declaration.body_at] or classes
    if is_parameter and not needed.is_deduced:
        return [Need(classes, is_converted_to=True)]
    needs = [Need(classes)]
    for argument in needed.arguments:
        needs += _classes_in(argument, names, scopes, is_parameter=False)
    return needs
