"""What a declaration holds and uses. Each fact is worked out once, when it is first needed."""

from __future__ import annotations

import re
from functools import cached_property
from itertools import takewhile
from typing import Tuple

from .brackets import GROUPS, Type, end_of, items_of, types_in
from .shapes import EMITTED, Shape
from .syntax import ATTRIBUTES, WORD, WORDS, Use, parts_of, uses_in

Spans = Tuple[Tuple[int, int], ...]

# Operators whose operands cannot be lists in braces.
TAKE_NO_BRACES = "+ - * / % ^ & | ~ ! < > << >> == != <= >= <=> && || ++ --".split()  # noqa: SIM905
OPERATORS = [*TAKE_NO_BRACES, *"+= -= *= /= %= ^= &= |= <<= >>=".split()]  # noqa: SIM905
BETWEEN_MEMBERS = re.compile(r"(?:\s|;|(?:public|private|protected)\s*:)*")
INLINE_MEMBER = re.compile(r"static\s[^;{}()]*\binline\b|inline\s[^;{}()]*\bstatic\b")
SINGLE_COLON = re.compile(r"(?<!:):(?!:)")
# A name that follows a type, as that of a variable or a parameter does.
VARIABLES = re.compile(
    r"(?s)[\s*&](?<=[\w>].)(?<!return.)(?<!else.)(?<!throw.)(?<![->]>.)[\s*&]*"
    rf"({WORD})(?=\s*(?:[=,;)\[{{]|:[^:]))"
)
ADDRESS_OR_USING = re.compile(r"(?:&|\busing\b)[^;]*")
AFTER_COLONS = re.compile(rf"::\s*(?:template\s+)?({WORD})")
DECLARED_IN_A_BLOCK = re.compile(
    rf"[;{{}}]\s*(?!return\b|else\b|throw\b)(?:using\b[^;=]*::\s*|(?:[\w:<>,]+[\s*&]+)+)"
    rf"({WORD})(?=\s*[;(])"
)
NEEDS_ITS_BODY = re.compile(r"\b(?:constexpr|consteval|auto|requires|try|device|global)\b")
TYPE_INSIDE = re.compile(r"\b(?:struct|union|enum)\b|class\s[^,>]*[{;]|\]\s*[(<{]")
TEMPLATE_INSIDE = re.compile(
    r"template\s*<|\]\s*(?:<|\([^{;]*\bauto\b)"
    r"|[(,](?<!\bfor \()(?<!\bif \()[^{};(),]*\bauto\b"  # A function's `auto` parameter.
)
ENUMERATOR = re.compile(rf"[{{,]\s*({WORD})(?=\s*(?:[,}}]|=[^=]))")
FRIEND_WITH_A_BODY = re.compile(r"friend\b(?![^;{}]*\boperator\b)[^;{}]*\{")
DERIVED_CLASS = re.compile(r"(?:class|struct)\b[^;{}]*?(?<!:):(?!:)[^;{}]*\{")


class Declaration(Shape):
    def __init__(self, code: str, start: int, holder: Declaration | None = None) -> None:
        """Read the declaration at `start` of a masked text. A member has its class as `holder`."""
        super().__init__(code, start, in_class=holder is not None)
        self.is_dependent: bool = self.is_template or bool(holder and holder.is_dependent)
        self._uses: dict[Spans, set[Use]] = {}
        if self.kind == "class" and not holder and self._has_emitted_member():
            self.has_effects, self.must_stay = self.is_template, not self.is_template

    @cached_property
    def all_words(self) -> set[str]:
        return set(WORDS.findall(self.text))

    @cached_property
    def members(self) -> list[Declaration]:
        """The members of a class that is defined here."""
        members: list[Declaration] = []
        if self.kind != "class" or not self.body_at:
            return members
        at = end_of(BETWEEN_MEMBERS, self.code, self.body_at + 1)
        while self.code[at] != "}":
            members.append(Declaration(self.code, at, self))
            at = end_of(BETWEEN_MEMBERS, self.code, members[-1].end)
        return members

    @cached_property
    def optional_members(self) -> list[Declaration]:
        """The functions with an ordinary name and the friend classes, also of nested classes."""
        optional = []
        for member in self.members:
            if member.kind == "class" and "friend" in member.words:
                optional.append(member)
            elif member.kind == "class":
                optional += member.optional_members
            elif member.kind == "function" and not member.must_stay:
                optional.append(member)
        return optional

    @cached_property
    def optional_by_name(self) -> dict[str, list[Declaration]]:
        by_name: dict[str, list[Declaration]] = {}
        for member in self.optional_members:
            if member.kind == "function":
                by_name.setdefault(member.name, []).append(member)
        return by_name

    @cached_property
    def member_names(self) -> set[str]:
        """The names of its own data members and methods, without those of nested classes."""
        data = {each.name for each in self.members if each.kind == "variable"}
        methods = [each for each in self.members if each.kind == "function" and not each.must_stay]
        return data | {each.name for each in methods}

    @cached_property
    def names_from_outside(self) -> set[str]:
        """In a class or a method, the names that may mean something else than a member.

        Those are in its head, or are declared in a block, as by `using std::swap;`.
        """
        if self.kind != "class":
            return set(DECLARED_IN_A_BLOCK.findall(self.code, self.start, self.end))
        head = set(WORDS.findall(self.code, self.start, self.body_at))
        return head.union(*(member.names_from_outside for member in self.members))

    @cached_property
    def virtual_names(self) -> set[str]:
        """The names of the functions that a derived class may override."""
        if self.kind in ("alias", "unknown"):  # Either may define a class.
            return self.all_words if "virtual" in self.text else set()
        names = {member.name for member in self.members if member.is_virtual}
        return names.union(*(member.virtual_names for member in self.members))

    @cached_property
    def friend_functions(self) -> list[Declaration]:
        """Those that it only declares, apart from operators."""
        friends = [each for each in self.members if "friend" in each.words and not each.body_at]
        return [each for each in friends if each.kind == "function" and each.name != "operator"]

    @cached_property
    def defined_friends(self) -> list[str]:
        """The names of the functions of its namespace that this class, or one in it, defines."""
        if not FRIEND_WITH_A_BODY.search(self.code, self.start, self.end):
            return []
        names = [each.name for each in self.members if "friend" in each.words and each.body_at]
        return [*names, *(name for each in self.members for name in each.defined_friends)]

    @cached_property
    def fewest_arguments(self) -> int:
        """A call of this function has at least so many."""
        starts = items_of(self.code, self.parameters_at)
        texts = [self.code[start:end] for start, end in zip(starts, starts[1:])]
        if re.fullmatch(r"\s*(?:void\s*)?\)", texts[0]):
            return 0
        return len(list(takewhile(lambda text: "=" not in text and "..." not in text, texts)))

    @cached_property
    def may_define_a_type(self) -> bool:
        """Whether it may, even by a lambda or by a class inside a function."""
        if self.kind in ("class", "enum", "unknown"):
            return True
        return bool(TYPE_INSIDE.search(self.code, self.start, self.end))

    @property
    def can_be_barred(self) -> bool:
        """Whether this is an operator that an attribute can make it an error to call."""
        if self.name != "operator" or self.parameters_of_template or "template" in self.words:
            return False
        return bool(self.bodies) if self.body_at else not re.search("device|=\\s*delete", self.text)

    @cached_property
    def may_hold_a_template(self) -> bool:
        """Whether it has a template in it. A function with an `auto` parameter is one too."""
        return bool(TEMPLATE_INSIDE.search(self.code, self.start, self.end))

    @cached_property
    def bodies(self) -> Spans:
        """The bodies of its host functions on which no constant and no type depends."""
        return self._bodies(of_templates=True)

    @cached_property
    def plain_bodies(self) -> Spans:
        """Those of them that are not a template's."""
        return self._bodies(of_templates=False)

    def _bodies(self, of_templates: bool) -> Spans:
        if not self.body_at or (self.is_dependent and not of_templates):
            return ()
        if self.kind == "class":
            optional = set(self.optional_members)
            inner = (each for each in self.members if each not in optional)
            return tuple(body for each in inner for body in each._bodies(of_templates))
        if self.kind != "function" or NEEDS_ITS_BODY.search(self.code, self.start, self.body_at):
            return ()
        after_parameters = end_of(GROUPS, self.code, self.parameters_at)
        initializers = SINGLE_COLON.search(self.code, after_parameters, self.body_at)
        start = initializers.start() if initializers else self.body_at
        return () if "->" in self.code[after_parameters:start] else ((start, self.end),)

    def uses(self, left_out: Spans = ()) -> set[Use]:
        """The uses of names in its text, but not in optional members, nor where it names itself."""
        if left_out not in self._uses:
            self._uses[left_out] = self._find_uses(left_out)
        return self._uses[left_out]

    def _find_uses(self, left_out: Spans) -> set[Use]:
        gaps = [*left_out, *((member.start, member.end) for member in self.optional_members)]
        is_forward = self.kind == "class" and not self.body_at and len(self.words) == 1
        # A specialization does use its name: it is that of its template.
        is_special = self.arguments_at or (self.parameters_of_template and not self.is_template)
        is_named = (self.kind == "function" or is_forward) and not is_special
        if is_named and "::" not in self.name and self.name != "operator":
            gaps.append((self.name_at, self.name_at + len(self.name)))
        # `friend void swap<T>(...)` has the types that it needs among its parameters.
        friends = [each for each in self.friend_functions if each.arguments_at]
        gaps += [(each.name_at, each.arguments_at) for each in friends if "::" not in each.name]
        if self.kind == "enum":
            gaps += [each.span(1) for each in ENUMERATOR.finditer(self.code, self.start, self.end)]
        uses, at = {("", each.name, "(") for each in friends}, self.start
        for start, end in sorted(gaps):
            uses |= uses_in(self.code, at, start)
            at = max(at, end)
        uses |= uses_in(self.code, at, self.end)
        # `Class::name` is a method only in a call, as an address, or in a using-declaration.
        written = {parts_of(name)[-1] for _, name, how in uses if not how and "::" in name}
        for statement in ADDRESS_OR_USING.findall(self.code, self.start, self.end):
            names = {(".", name, "(") for name in AFTER_COLONS.findall(statement)}
            uses |= {use for use in names if use[1] in written}
        variables = {("", name, "") for name in VARIABLES.findall(self.code, self.start, self.end)}
        return (uses - variables) | {("", name, "=") for _, name, _ in uses & variables}

    @cached_property
    def has_bases(self) -> bool:
        """Whether it is, or holds, a class that may inherit members."""
        return self.kind == "unknown" or bool(DERIVED_CLASS.search(self.code, self.start, self.end))

    @cached_property
    def types_needed(self) -> list[Type]:
        """The types that a specialization is for, or that a function's arguments must have."""
        parameters = set(WORDS.findall(self.parameters_of_template))
        if self.arguments_at:
            return types_in(self.code, self.arguments_at, parameters)
        if not self.parameters_at or "::" in self.name:
            return []
        if self.name == "operator" and self.symbol not in OPERATORS:
            return []
        types = types_in(self.code, self.parameters_at, parameters)
        if "=" in self.parameters_of_template or "..." in self.parameters_of_template:
            types = [each._replace(is_deduced=False) for each in types]
        # A null pointer converts to any other.
        return [each for each in types if each.is_deduced or not each.is_pointer]

    @cached_property
    def symbol(self) -> str:
        """Which operator this is."""
        text = self.code[self.name_at : self.parameters_at or self.end - 1]
        return "".join(text.partition("operator")[2].split())

    @cached_property
    def operators(self) -> set[str]:
        """The operators that its text may call. The empty one stands for those of other kinds."""
        text = self.text
        found = {symbol for symbol in OPERATORS if symbol in text}
        return found | {"", *(("==", "<=>") if found & {"!=", "<", ">"} else ())}

    @cached_property
    def converts_implicitly(self) -> bool:
        """Whether a value of another type may become one of this class without naming it."""
        for member in self.members:
            if member.kind == "unknown":
                return True
            if member.kind == "using" and "::" in member.name and self._may_inherit(member):
                return True
            if member.name == self.last_name and member.parameters_at:
                own = rf"\(\s*(?:\)|(?:const\s+)?{re.escape(member.name)}\s*(?:const\s*)?&)"
                if "explicit" in member.words or member.fewest_arguments > 1:
                    continue
                if not re.compile(own).match(self.code, member.parameters_at):
                    return True
        return False

    @cached_property
    def converts_to_anything(self) -> bool:
        """Whether a class has a conversion such as `template <class T> operator T()`."""
        for member in self.members:
            if member.name == "operator" and member.is_template and "explicit" not in member.words:
                target = re.sub(r"^const|&", "", member.symbol)
                if target in WORDS.findall(member.parameters_of_template):
                    return True
        return any(member.converts_to_anything for member in self.members)

    def _may_inherit(self, using: Declaration) -> bool:
        """Whether `using Base::name` may name constructors."""
        bases = WORDS.findall(self.code, self.start, self.body_at)
        return using.last_name in bases or using.last_name in parts_of(using.name)[:-1]

    def _has_emitted_member(self) -> bool:
        """Whether the class defines something that is in the object even if nothing uses it."""
        if not self.body_at:
            return False
        text = self.text
        if EMITTED.search(text) and EMITTED.search("".join(ATTRIBUTES.findall(text))):
            return True
        if "inline" not in text or not INLINE_MEMBER.search(text):
            return False
        for member in self.members:
            if member.kind == "class" and member._has_emitted_member():
                return True
            if member.kind == "unknown" and INLINE_MEMBER.search(member.text):
                return True
            is_defined = "inline" in member.words and "constexpr" not in member.words
            if member.kind == "variable" and is_defined and not member.runs_no_code:
                return True
        return False
