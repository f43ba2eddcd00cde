"""Read one declaration: where it ends, what it declares, and whether it must stay.

This is no parser of C++. It knows the shapes that headers mostly have, and any other stays whole.
"""

from __future__ import annotations

import re

from .brackets import (
    BLOCK,
    GROUPS,
    UP_TO_A_BRACE,
    end_of,
    end_of_angles,
    end_of_constraint,
    end_of_function,
    end_of_statement,
    type_of_first_parameter,
)
from .syntax import ATTRIBUTE, ATTRIBUTES, PARENTHESES, QUALIFIED, WORD, WORDS, NotUnderstood

CLASS_KEYS = frozenset(("class", "struct", "union"))
SPECIFIERS = frozenset(
    """inline __inline __inline__ static extern constexpr consteval constinit const volatile
    thread_local __thread explicit virtual friend mutable typename __extension__ __restrict
    __restrict__ concept""".split()  # noqa: SIM905
)
BUILT_IN_TYPES = frozenset(
    """void bool char wchar_t char8_t char16_t char32_t short int long signed unsigned float double
    auto __int128 _Complex __complex__ decltype""".split()  # noqa: SIM905
)
KEYWORDS = (
    CLASS_KEYS
    | SPECIFIERS
    | BUILT_IN_TYPES
    | {"enum", "typedef", "using", "namespace", "template", ""}
)
# A definition with one of these is compiled only where it is used.
ON_DEMAND = frozenset(("inline", "__inline", "__inline__", "static", "constexpr", "consteval"))
# With one of these attributes, a function or a variable is in the object even if nothing uses it.
EMITTED = re.compile(
    r"[(,\[:]\s*_*(?:constructor|destructor|used|retain|section|alias|ifunc|symver|global)_*"
    r"\s*[(),\]]"
)
ON_THE_GPU = re.compile(r"\(\(\s*(?:device|constant|managed|shared)\s*\)\)")

HEAD_TOKEN = re.compile(
    rf"\s*(?:({ATTRIBUTE})|((operator\b)\s*(?:\(\s*\)|[^(;]*)"
    rf"|(?:decltype|__decltype|__typeof__|__typeof|typeof|explicit(?=\s*\())\s*{PARENTHESES}"
    rf"|{WORD}|::|&&|\|\||\.\.\.|{PARENTHESES}|\S))"
)
FURTHER_NAMES = re.compile(rf",[\s*&]*({WORD})\s*(?=[=({{\[,;])")
# As in `int (*pointer)(int)`, or with group 2 as in `int (&function(int))[2]`.
INNER_DECLARATOR = re.compile(rf"\(\s*[*&]+\s*({WORD})\s*(?:\)|(\())")
ENUMERATORS = re.compile(rf"[{{,]\s*({WORD})")
SURELY_PARAMETERS = re.compile(
    rf"\(\s*(?:\)|\.\.\.|\[\[|(?:const|volatile|struct|enum|class|union|__attribute__"
    rf"|{'|'.join(BUILT_IN_TYPES)})\b(?!\s*[{{(])|void\b)"
)
# Only a declaration has two names in a row.
NAMED_PARAMETER = re.compile(rf"\(\s*(?!new\b|sizeof\b|not\b|compl\b){QUALIFIED}\s+{WORD}\s*[,)=]")
LITERAL_INITIALIZER = re.compile(r"(?:[\s={}\[\]\d.-]|\b(?:true|false|nullptr|__null)\b)*;")
POINTER = re.compile(r"\(\s*[*&(]")
OVERRIDE = re.compile(r"\b(?:override|final)\b")


class Shape:
    """One declaration at namespace scope, or one member of a class.

    `kind` is class, enum, alias, using, function, variable, assertion, directive or unknown.
    """

    kind = "unknown"
    name = ""  # As written, without template arguments: `Outer::method`.
    must_stay = True  # Whether it does anything even if nothing names it.
    is_template = False
    has_effects = False  # Of a template: whether an instance does something even if unused.
    is_on_the_gpu = False
    is_virtual = False
    runs_no_code = False  # Of a variable: it is a number or a pointer, and starts as a literal.
    unless_a_type = ""  # `T x(name);` is a function if that names a type, and else a variable.
    stays_unless_plain = False  # No other file can name it, but its initializer may run code.
    further_names: tuple[str, ...] = ()
    parameters_of_template = ""
    name_at = arguments_at = parameters_at = body_at = 0  # The last three: its `<`, `(` and `{`.

    def __init__(self, code: str, start: int, in_class: bool = False) -> None:
        """Read the declaration that begins at `start` of a masked text."""
        self.code = code
        self.start = self.end = start
        self.in_class = in_class
        self.words: list[str] = []  # Those before its name: specifiers, and the type.
        self._attributes = ""
        self._read()
        self.last_name = self.name.rpartition("::")[2]
        # Whether it defines something that a class or another namespace has declared.
        self.is_qualified = "::" in self.name and self.kind != "using"
        if self.end <= start:
            raise NotUnderstood(code[start : start + 80])

    @property
    def text(self) -> str:
        return self.code[self.start : self.end]

    def _read(self) -> None:
        stop, at = self._read_head()
        words = self.words
        if "static_assert" in (self.name, *words):
            self._ends_as("assertion", at)
        elif "typedef" in words:
            self._read_typedef(stop, at)
        elif "namespace" in (self.name, *words):
            self.kind, self.end = "directive", end_of_statement(self.code, at)
        elif words[:1] == ["using"]:
            self._read_using(stop, at)
        elif "enum" in (self.name, *words) and stop in ("{", ":", ";"):
            self._read_enum(at)
        elif not CLASS_KEYS.isdisjoint((self.name, *words[-1:])) and stop in ("{", ":", ";"):
            self._read_class(stop, at)
        elif (inner := INNER_DECLARATOR.match(stop)) and not self.in_class:
            self._read_inner_declarator(inner, at)
        elif stop.startswith("("):
            self._read_function(stop, at)
        elif stop in ("=", "{", "[", ";", ",", ":"):
            self._read_variable(stop, at)
        else:
            self.end = end_of_function(self.code, self.start)[1]
        if "template" in words:  # An explicit instantiation.
            self.must_stay = self.must_stay or "extern" not in words
        if "friend" in words or self.kind == "unknown":
            self.must_stay = True
        if self.is_template and self.kind != "unknown" and not self.in_class:
            self.has_effects, self.must_stay = self.must_stay, False

    def _read_head(self) -> tuple[str, int]:
        """Read up to the end of the declared name. Returns the token after it, and its place."""
        code, at = self.code, self.start
        while found := HEAD_TOKEN.match(code, at):
            token, at = found[2], found.end()
            if not token:
                self._attributes += found[1]
            elif token == "<":
                end = end_of_angles(code, at - 1)
                if not end:
                    break
                if self.name == "template":
                    self.name = ""
                    self.parameters_of_template += code[at:end]
                    self.is_template = self.is_template or code[at : end - 1].strip() != ""
                else:
                    self.arguments_at = self.arguments_at or at - 1
                at = end
            elif token == "requires":
                at = end_of_constraint(code, at)
            elif token == "::" or token == "~":
                if self.name in KEYWORDS:
                    self._begin_name("")
                self.name += "::" if token == "::" else "~"
            elif token in ("*", "&", "&&", "..."):
                self._begin_name(token)
                self._begin_name("")
            elif token == "final" or token == "0":  # The 0 is the masked string of `extern "C"`.
                continue
            elif WORDS.match(token):
                word = "operator" if found[3] else token
                if not self.name.endswith(("::", "~")):
                    self._begin_name(word)
                    self.name_at = found.start(2)
                elif word != "template":
                    self.name += word
            else:
                return token, found.start(2)
        return "", at

    def _begin_name(self, word: str) -> None:
        if self.name:
            self.words.append(self.name)
        self.name = word
        self.arguments_at = 0

    def _ends_as(self, kind: str, at: int) -> None:
        self.kind, self.must_stay = kind, False
        self.end = end_of_statement(self.code, at)

    def _read_typedef(self, stop: str, at: int) -> None:
        self.end = end_of_statement(self.code, at)
        rest = self.code[at : self.end]
        names = FURTHER_NAMES.findall(GROUPS.sub("()", rest))
        if pointer := INNER_DECLARATOR.match(stop):
            self._begin_name(pointer[1])
        elif stop in ("{", ":"):
            names += WORDS.findall(ATTRIBUTES.sub("", rest.rpartition("}")[2]))
            names += ENUMERATORS.findall(rest) if "enum" in (self.name, *self.words) else []
            if re.search(r"\b(?:enum|static|friend)\b", rest):
                return
        elif stop not in (";", "[", ","):
            return
        if "::" in self.name or re.search(r",\s*\(", rest):
            return
        tags = [tag for key, tag in zip(self.words, self.words[1:]) if key in CLASS_KEYS]
        if self.name in CLASS_KEYS or self.name == "enum":
            self.name = ""
        self.further_names = (*tags, *names)
        self.kind, self.must_stay = "alias", False

    def _read_using(self, stop: str, at: int) -> None:
        if stop == "=" and self.words == ["using"]:
            self._ends_as("alias", at)
        elif stop == ";" and self.words[1:] in ([], ["typename"]):
            self._ends_as("using", at)
        else:
            self.end = end_of_statement(self.code, at)

    def _read_enum(self, at: int) -> None:
        self.end = end_of_statement(self.code, at)
        rest = self.code[at : self.end]
        is_alone = re.search(r"\}\s*;\Z", rest) or (rest[0] == ":" and "{" not in rest)
        is_scoped = self.words in (["enum", "class"], ["enum", "struct"])
        if (is_alone or rest == ";") and (is_scoped or self.words in ([], ["enum"])):
            if not is_scoped:
                self.further_names = tuple(ENUMERATORS.findall(rest))
            self.name = self.name if self.words else ""
            self.kind, self.must_stay = "enum", False

    def _read_class(self, stop: str, at: int) -> None:
        code = self.code
        self.end = end_of_statement(code, at)
        if self.name in CLASS_KEYS or not set(self.words[:-1]) <= {"extern", "template", "friend"}:
            return
        if stop != ";":
            body_at = end_of(UP_TO_A_BRACE, code, at)
            block = BLOCK.match(code, body_at)
            if not block or ATTRIBUTES.sub("", code[block.end() : self.end]).strip() != ";":
                return  # It declares a variable too.
            self.body_at = body_at
        self.kind = "class"
        self.must_stay = False

    def _read_function(self, parameters: str, at: int) -> None:
        code, words = self.code, self.words
        self.body_at, self.end = end_of_function(code, at)
        tail = code[at + len(parameters) : self.body_at or self.end].strip()
        last = self.name.rpartition("::")[2].lstrip("~")
        if not last or last in SPECIFIERS or last in BUILT_IN_TYPES:
            return
        if tail.startswith(("(", "[ ", ",")) or (self.in_class and POINTER.match(parameters)):
            return
        has_type = any(word not in SPECIFIERS and not word.startswith("explicit") for word in words)
        if not (has_type or self.in_class or "::" in self.name or tail.startswith("->")):
            return
        if "," in tail and not self.body_at and "->" not in tail and "," in GROUPS.sub("", tail):
            return
        attributes = ATTRIBUTES.findall(tail)
        is_bare = (ATTRIBUTES.sub("", tail).strip() if attributes else tail) == ";"
        cannot_be_a_variable = self.in_class or last == "operator" or words[-1:] == ["void"]
        if is_bare and not cannot_be_a_variable and not _are_surely_parameters(parameters):
            self.unless_a_type = type_of_first_parameter(code, at)
            if not self.unless_a_type:
                self._read_variable("(", at)
                return
        self.kind, self.parameters_at = "function", at
        self.name = self.name.replace("~", "")
        self.is_virtual = "virtual" in words or bool(OVERRIDE.search(tail))
        if EMITTED.search(self._attributes + "".join(attributes)):
            return
        if self.in_class:
            self.must_stay = not has_type or last == "operator"
        else:
            is_definition = self.body_at or "default" in tail
            self.must_stay = bool(is_definition) and not self._is_on_demand()

    def _read_inner_declarator(self, inner: re.Match[str], at: int) -> None:
        self.end = end_of_function(self.code, at)[1]
        rest = self.code[at + len(inner.string) : self.end]
        is_declared = inner[2] or "extern" in self.words
        # `T x(*p);` and `T x(&f(y));` are variables, and have nothing after the parentheses.
        if is_declared and re.fullmatch(r"\s*(?:\[[^\]]*\]|\([^{};=]*\))\s*;", rest):
            self._begin_name(inner[1])
            self.kind = "function" if inner[2] else "variable"
            self.must_stay = False

    def _defines_a_member(self) -> bool:
        return "::" in self.name and not self.is_template

    def _is_on_demand(self) -> bool:
        return self.is_template or not ON_DEMAND.isdisjoint(self.words)

    def _read_variable(self, stop: str, at: int) -> None:
        self.end = end_of_statement(self.code, at)
        words = self.words
        if not words or not self.name or self.name in SPECIFIERS or self.name in BUILT_IN_TYPES:
            return
        rest = self.code[at : self.end]
        self.kind = "variable"
        self.further_names = tuple(FURTHER_NAMES.findall(GROUPS.sub("()", rest)))
        attributes = self._attributes + "".join(ATTRIBUTES.findall(rest))
        self.is_on_the_gpu = bool(ON_THE_GPU.search(self._attributes))
        if self.is_on_the_gpu or EMITTED.search(attributes):
            return
        # Before C++17, `constexpr int Class::member;` is the definition for every file.
        is_constant = "concept" in words or ("constexpr" in words and not self._defines_a_member())
        is_declared = "extern" in words and stop != "(" and not re.search("[={]", rest)
        self.must_stay = not (is_declared or (is_constant and "extern" not in words))
        is_scalar = words[-1] == "*" or KEYWORDS.issuperset(words)
        self.runs_no_code = is_scalar and bool(LITERAL_INITIALIZER.fullmatch(rest))
        after_last_pointer = " ".join(words).rpartition("*")[2].split()
        is_private = "static" in words or "inline" in words or "const" in after_last_pointer
        if self.must_stay and is_private and not ("extern" in words or self.is_template):
            # A list of declarators may make some of them pointers, which other files can name.
            is_one = "," not in GROUPS.sub("", rest)
            self.stays_unless_plain = is_one and "::" not in self.name


def _are_surely_parameters(text: str) -> bool:
    """Whether a list in parentheses cannot be the arguments of a variable's constructor."""
    if SURELY_PARAMETERS.match(text) or NAMED_PARAMETER.match(text):
        return True
    # After `int (*callback)(void *)`, which might be an expression, a later item may tell.
    items = [] if "<" in text or "[" in text else GROUPS.sub("()", text[1:-1]).split(",")
    return any(SURELY_PARAMETERS.match(f"({item})") for item in items[1:])
