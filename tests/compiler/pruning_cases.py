"""Headers that still compile when a needed declaration is left out, and then do something else.

Each case is a header and an expression. `@` becomes a suffix, so that no two cases share a name.
"""

import random

PRELUDE = """#include <cstdio>
#include <initializer_list>
#include <tuple>
#include <type_traits>
#include <utility>
"""
CASES = {
    "a better overload comes later": (
        "inline int f@(long) { return 1; } struct A@ {}; inline int f@(int) { return 2; }",
        "f@(0)",
    ),
    "argument-dependent lookup": (
        """template <class T> int f@(T) { return 1; }
        template <class T> int call@(T t) { return f@(t); }
        namespace n@ { struct A {}; inline int f@(A) { return 2; } }""",
        "call@(n@::A())",
    ),
    "by way of a base and of a template argument": (
        """int f@(...); template <class T> struct Box@ {};
        namespace n@ { struct Base {}; template <class T> int f@(const T &) { return 2; } }
        struct Derived@ : n@::Base {}; inline int f@(...) { return 1; }""",
        "f@(Derived@()) * 10 + f@(Box@<n@::Base>())",
    ),
    "from a function with an auto parameter": (
        """inline int f@(...) { return 1; }
        #if __cplusplus >= 202002L
        inline int call@(auto t) { return f@(t); }
        #else
        template <class T> int call@(T t) { return f@(t); }
        #endif
        namespace n@ { struct A {}; inline int f@(A) { return 2; } }""",
        "call@(n@::A())",
    ),
    "by way of a lambda": (
        """namespace n@ { inline auto make() { return [] {}; }
        template <class T> int f@(T) { return 2; } } inline int f@(...) { return 1; }""",
        "f@(n@::make())",
    ),
    "a using-declaration in the argument's namespace": (
        """namespace far@ { template <class T> int f@(T) { return 2; } }
        namespace n@ { struct A {}; using far@::f@; } inline int f@(...) { return 1; }""",
        "f@(n@::A())",
    ),
    "a specialization": (
        """template <class T> struct Caster@ { static int id() { return 1; } }; struct A@ {};
        template <> struct Caster@<A@> { static int id() { return 2; } };""",
        "Caster@<A@>::id()",
    ),
    "a specialization for another name of the type": (
        """template <class T> struct Caster@ { enum { id = 1 }; }; struct A@ {};
        namespace other@ { using B = A@; using ::A@; }
        template <> struct Caster@<other@::B> { enum { id = 2 }; };
        template <> struct Caster@<other@::A@ *> { enum { id = 3 }; };""",
        "Caster@<A@>::id * 10 + Caster@<A@ *>::id",
    ),
    "a specialization that names a class only to exclude it": (
        """template <class T, class = void> struct S@ { enum { id = 1 }; }; struct Absent@ {};
        template <class T> struct S@<T, std::enable_if_t<!std::is_same<T, Absent@>::value>> {
        enum { id = 2 }; };""",
        "S@<int>::id",
    ),
    "a template parameter with the name of a class": (
        """struct Item@ {}; template <class T> struct S@ { enum { id = 1 }; };
        template <class Item@> struct S@<Item@ *> { enum { id = 2 }; };""",
        "S@<int *>::id",
    ),
    "a specialization written outside its namespace": (
        """namespace n@ { inline int two() { return 2; }
        template <class T> struct S { int id() { return 1; } }; } inline int two() { return 0; }
        namespace alias@ = n@; template <> struct alias@::S<char> { int id() { return two(); } };
        """.replace("two", "two@"),
        "n@::S<char>().id()",
    ),
    "a specialization of a function and of a member": (
        """template <class T> int f@(T) { return 1; } template <> inline int f@(char) { return 2; }
        struct Tag@ {}; struct A@ { struct Tag@ {}; template <class T> static int g() {
        return 1; } };
        template <> inline int A@::g<A@::Tag@>() { return 2; }""",
        "f@('c') * 10 + A@::g<A@::Tag@>()",
    ),
    "a conversion to a class that nothing names": (
        """struct Any@ { Any@(int) {} }; inline int f@(Any@) { return 2; }
        inline int f@(...) { return 1; }""",
        "f@(0)",
    ),
    "an inherited constructor": (
        """struct Base@ { Base@(int) {} }; struct Any@ : Base@ { using Base@::Base@; };
        inline int f@(const Any@ &) { return 2; } inline int f@(...) { return 1; }""",
        "f@(0)",
    ),
    "a conversion to anything": (
        """struct Wild@ { template <class T> operator T() { return {}; } }; struct Target@ {};
        inline int f@(Target@) { return 2; } inline int f@(...) { return 1; }""",
        "f@(Wild@())",
    ),
    "a list in braces": (
        """struct Pair@ { int a, b; }; inline int f@(Pair@) { return 2; }
        template <class T> struct Box@ { T a; }; template <class T> int g@(T, Box@<T>) { return 3; }
        inline int f@(...) { return 1; }""",
        "f@({1, 2}) * 10 + g@(1, {2})",
    ),
    "a null pointer, and a default argument": (
        """struct Absent@ {}; inline int f@(Absent@ *) { return 2; } inline int f@(...) {
        return 1; }
        struct Options@ {}; int g@(int, Options@ = {}); inline int g@(int, Options@) { return 2; }
        inline int g@(long) { return 1; }""",
        "f@(nullptr) * 10 + g@(0)",
    ),
    "an overload that only hides another": (
        """inline int f@(int) { return 1; } struct Absent@ {};
        namespace arguments@ { struct A { operator int() { return 0; } };
        inline int f@(...) { return 2; } }
        namespace n@ { inline int f@(Absent@) { return 0; }
        inline int run() { return f@(arguments@::A()); } }""",
        "n@::run()",
    ),
    "an operator that is only detected": (
        """namespace n@ { struct Out {}; struct Any { Any(int) {} };
        inline Out &operator<<(Out &out, const Any &) { return out; } }
        template <class T> auto prints@(T t, int) -> decltype(std::declval<n@::Out &>() << t, 0)
        { return 2; } template <class T> int prints@(T, long) { return 1; }""",
        "prints@(0, 0)",
    ),
    "an operator in an enclosing namespace": (
        """namespace n@ { struct A { operator int() const { return 1; } }; }
        inline int operator+(n@::A, n@::A) { return 7; }""",
        "n@::A() + n@::A()",
    ),
    "a member that is only detected": (
        """struct A@ { int size@() { return 0; } };
        template <class T> auto has@(T t, int) -> decltype(t.size@()) { return 2; }
        template <class T> int has@(T, long) { return 1; }""",
        "has@(A@(), 0)",
    ),
    "a member template of a dependent class": (
        """template <class T> struct A@ { template <int N> static int f@() { return 0; } };
        template <class T> auto has@(int) -> decltype(A@<T>::template f@<0>()) { return 2; }
        template <class T> int has@(long) { return 1; }""",
        "has@<int>(0)",
    ),
    "a directive that begins with colons": (
        """namespace far@ { inline int f@(int) { return 2; } }
        namespace n@ { using namespace ::far@; } inline int f@(long) { return 1; }
        using namespace n@;""",
        "f@(0)",
    ),
    "a member that hides a base's, or a function": (
        """inline int f@() { return 0; } struct Base@ { int f@() { return 1; } int g@() {
        return 1; } };
        struct A@ : Base@ { int g@() { return 2; } int run() { return f@() * 10 + g@(); } };""",
        "A@().run()",
    ),
    "a base of a local class": (
        """inline int f@() { return 1; } struct Base@ { int f@() { return 2; } };
        inline int run@() { struct Local : Base@ { int get() { return f@(); } };
        return Local().get(); }""",
        "run@()",
    ),
    "an override that does not say so": (
        """struct Base@ { virtual ~Base@() {} virtual int id@() { return 1; }
        virtual int unused@() { return 0; } };
        struct A@ : Base@ { int unused@(); int id@() { return 2; } };
        inline int A@::unused@() { return 5; } inline int ask@(Base@ &&x) { return x.id@(); }""",
        "ask@(A@())",
    ),
    "a class with the name of a namespace": (
        """namespace impl@ { inline int run@() { return 0; } }
        struct Base@ { static int run@() { return 1; } };
        struct Real@ : Base@ { static int run@() { return 2; } };
        struct A@ { using impl@ = Real@; static int go() { return impl@::run@(); } };""",
        "A@::go()",
    ),
    "a template inside a class, before the class that it is given": (
        """struct Outer@ { template <class T> struct In { int go(T t) { return t.id@(); } }; };
        struct Base@ { int id@() { return 1; } }; struct A@ : Base@ { int id@() { return 2; } };""",
        "Outer@::In<A@>().go(A@())",
    ),
    "a friend that is defined after its use": (
        """struct A@ { friend int f@(A@); }; inline int run@() { return f@(A@()); }
        inline int f@(A@) { return 2; }""",
        "run@()",
    ),
    "a friend that is defined in a class that nothing names": (
        """struct Absent@ { friend int f@(int) { return 2; } }; inline int f@(int);""",
        "f@(0)",
    ),
    "a class that is completed later": (
        """inline struct Late@ *none@() { return nullptr; } struct Base@ {};
        struct Late@ : Base@ {}; inline int f@(Base@ *) { return 2; }
        inline int f@(void *) { return 1; }""",
        "f@(none@())",
    ),
    "a directive inside a function": (
        """namespace n@ { inline int f@(int) { return 2; } } inline int f@(long) { return 1; }
        inline int run@() { using namespace n@; return f@(0); }""",
        "run@()",
    ),
    "inline and unnamed namespaces": (
        """namespace n@ { inline namespace v1 { struct A {}; } namespace { int f@(int) {
        return 2; } }
        inline int f@(long) { return 1; } inline int g@(A) { return 2; } }
        inline int g@(...) { return 1; }""",
        "n@::f@(0) * 10 + g@(n@::v1::A())",
    ),
    "what the language calls by itself": (
        """struct A@ { int x = 1, y = 1; template <int N> int get() const { return 2 + N; } };
        template <> struct std::tuple_size<A@> { static const int value = 2; };
        template <std::size_t N> struct std::tuple_element<N, A@> { using type = int; };
        namespace n@ { struct Range { int x[1] = {4}; };
        inline int *begin(Range &r) { return r.x; } inline int *end(Range &r) { return r.x + 1; } }
        inline int run@() { auto [a, b] = A@(); for (int c : n@::Range()) a += c; return a * b;
        }""",
        "run@()",
    ),
    "a deduction guide": (
        """template <class T> struct Box@ { Box@(T) {} int size() { return sizeof(T); } };
        Box@(char) -> Box@<long>;""",
        "Box@('c').size()",
    ),
    "registrations": (
        """inline int count@; struct Add@ { Add@(int by = 1) { count@ += by; } };
        const int two@ = 2;
        static Add@ a@; static Add@ b@(two@); const Add@ c@{4}; static Add@ d@(two@ * two@ * 2);
        static const int e@ = (count@ += 16); static int f@ = [] { return count@ += 32; }();
        struct Holder@ { static inline Add@ add{64}; }; struct { Add@ add{128}; } g@;
        [[gnu::constructor]] static void h@() { count@ += 256; }
        static void i@() __attribute__((constructor)); static void i@() { count@ += 512; }""",
        "count@",
    ),
    "a registration by a function that nothing calls": (
        """inline int count@; template <int N> struct Register@ { static int done; };
        template <int N> int Register@<N>::done = count@ += N;
        template <int N> int enroll@() { return Register@<N>::done; }
        inline void unused@() { enroll@<1>(); } struct Unused@ { void f() { enroll@<2>(); } };
        template <class T> inline int flag@ = count@ += 4; inline int other@() {
        return flag@<int>; }
        """,
        "count@",
    ),
    "a pragma between unused declarations": (
        """inline void unused@() {}
        #pragma pack(push, 1)
        inline void other@() {} struct A@ { char a; int b; };
        #pragma pack(pop)
        struct B@ { char a; int b; };""",
        "sizeof(A@) * 10 + sizeof(B@)",
    ),
    "brackets in literals, and lines": (
        """inline const char *unused@() { return R"x(} )" {
        #pragma once
        )x"; } inline char other@() { return '}'; } inline int big@() { return 1'000'000; }
        inline int line@() { return __builtin_LINE() + big@(); }""",
        "line@()",
    ),
    "an explicit instantiation": (
        """template <class T> struct List@ { int unused(); int size() { return 1; } };
        template <class T> int List@<T>::unused() { return 0; } template struct List@<int>;""",
        "List@<int>().size()",
    ),
    "a variable with the name of a function": (
        """inline int index@() { return 2; } inline int apply@(int (*f)()) { return f(); }
        inline int local@() { int index@ = 1; return index@; }""",
        "local@() * 10 + apply@(index@)",
    ),
    "a method beside functions of its name": (
        """namespace n@ { struct A {}; inline int f@(A) { return 2; } }
        namespace m@ { inline int f@(...) { return 1; } } inline int g@(int) { return 3; }
        struct B@ { int f@(n@::A) { return 4; } int g@(long) { return 5; }
        int own() { return f@(n@::A()) * 10 + g@(0); }
        int far() { using m@::f@; int g@(int); return f@(n@::A()) * 10 + g@(0); } };""",
        "B@().own() * 100 + B@().far()",
    ),
    "a base that a function chooses": (
        """struct One@ { enum { id = 1 }; }; struct Two@ { enum { id = 2 }; };
        namespace n@ { struct A {}; Two@ f@(A); } namespace m@ { One@ f@(...); } using m@::f@;
        struct B@ : decltype(f@(n@::A())) { void f@(int) {} };""",
        "B@::id",
    ),
    "a method that is only named": (
        """template <class T> struct A@ { int f@() { return 2; } int g@(int) { return 2; } };
        struct B@ : A@<int> { using A@<int>::g@; int g@(long) { return 1; } };
        template <class T> int has@(decltype(&A@<T>::f@)) { return 2; }
        template <class T> int has@(...) { return 1; }""",
        "has@<int>(0) * 10 + B@().g@(0)",
    ),
    "a directive that comes after a template": (
        """namespace n@ { inline int f@(int) { return 2; } } inline int f@(long) { return 1; }
        template <class T> int early@(T t) { return f@(t); } using namespace n@;
        template <class T> int late@(T t) { return f@(t); }""",
        "early@(0) * 10 + late@(0)",
    ),
    "a variable whose arguments look like parameters": (
        """inline int count@ = 0; struct A@ { A@(int, int) { count@ += 2; } };
        inline int x@ = 1; static A@ a@(int(x@), int(3)), b@{1, sizeof(int)};""",
        "count@",
    ),
    "overloads that go, on both sides of a using-declaration": (
        """namespace m@ { struct A {}; inline int f@(A) { return 1; } }
        namespace n@ { using m@::f@; struct B {}; inline int f@(B) { return 2; }
        inline int f@(int) { return 3; } }""",
        "n@::f@(0)",
    ),
}
SPACING = [(" ", " "), ("; ", ";\n"), (" {", "\n{"), (", ", " ,\n "), ("::", " :: ")]


def program(seed, prelude=PRELUDE, cases=CASES):
    """Return a header with every case, and a source that prints the results of some of them."""
    rng = random.Random(seed)
    header, prints = [prelude], []
    numbered = list(enumerate(cases.items()))
    rng.shuffle(numbered)
    for number, (name, (text, expression)) in numbered:
        if "#" not in text:
            text = text.replace(*rng.choice(SPACING))
        header.append(text.replace("@", f"_{number}"))
        # Every case is used with one of any two seeds in a row, and some with both.
        if (number + seed) % 2 or rng.random() < 0.2:
            value = expression.replace("@", f"_{number}")
            prints.append(f'std::printf("{name}: %ld\\n", long({value}));')
    source = '#include "cases.h"\nint main() {\n' + "\n".join(prints) + "\n}\n"
    return {"cases.h": "\n".join(header) + "\n", "main.cpp": source}
