"""Leaving out what a file cannot use changes no meaning, and no error."""

import subprocess

import pytest

from benchmarks import device_code, host_code
from tests.compiler.pruning_cases import program
from tests.support.git import write_files
from wheelfactory.compiler.inside.pruning.output import prune

pytestmark = pytest.mark.slow
UNOPTIMIZED = "-O0 -fPIC -fnon-call-exceptions"


@pytest.fixture(autouse=True)
def prune_any_text(wrapper):
    wrapper.config["prune_from"] = 0


def printed(wrapper, name):
    wrapper.call(f"c++ {name}.o -o {name} -static-libstdc++")
    return subprocess.check_output([wrapper.source / name], text=True)


@pytest.mark.parametrize("seed", [pytest.param(0, marks=pytest.mark.quick), *range(1, 6)])
def test_a_pruned_program_does_and_calls_the_same(wrapper, seed):
    write_files(wrapper.source, program(seed))
    line = f"c++ -std=c++{(17, 20)[seed // 2 % 2]} {UNOPTIMIZED} -c main.cpp"
    counts = wrapper.call(f"{line} -o pruned.o")
    assert (counts["pruned"], counts["pruning_failed"]) == (1, 0)
    wrapper.call(f"{line} -o plain.o", plain=True)
    assert printed(wrapper, "pruned") == printed(wrapper, "plain")
    for name in ("pruned", "plain"):
        wrapper.call(f"c++ -shared -nodefaultlibs {name}.o -o {name}")
    functions, differences = host_code.compare(wrapper.source / "pruned", wrapper.source / "plain")
    assert functions > 20 and not differences


def test_the_comparison_of_calls_sees_another_overload(wrapper):
    text = "inline int f(long) { return 1; }\nOVERLOAD\nint main() { return f(0); }\n"
    for name, overload in (("one", ""), ("other", "inline int f(int) { return 1; }")):
        write_files(wrapper.source, {f"{name}.cpp": text.replace("OVERLOAD", overload)})
        wrapper.call(f"c++ {UNOPTIMIZED} {name}.cpp -o {name}")
    _, differences = host_code.compare(wrapper.source / "one", wrapper.source / "other")
    assert "calls others: main" in differences


def test_what_nothing_reaches_is_left_out(wrapper):
    header = """#include <regex>
    namespace nn { struct Linear { int size() { return 1; } }; }
    struct Tensor { int size() { return 2; } int unused_method() { return 3; } };
    template <class T> struct Caster {}; template <> struct Caster<nn::Linear> { int of_linear; };
    inline int unused_function() { return std::regex_match("a", std::regex("a")); }
    """
    source = '#include "a.h"\nint f(Caster<int>) { return Tensor().size(); }\n'
    write_files(wrapper.source, {"a.h": header, "a.cpp": source})
    wrapper.call("c++ -E a.cpp -o a.ii")
    whole = wrapper.read("a.ii").decode("latin-1")
    text, _ = prune(whole)
    assert "struct Tensor" in text and len(text) < len(whole) / 2
    for name in ("Linear", "unused_method", "of_linear", "unused_function", "regex_match"):
        assert name not in text


@pytest.mark.parametrize(
    ("header", "source"),
    [
        ("int call(int (*f)(void *), void *argument, Unused *);", ""),
        ("static const int sizes[] = {1, sizeof(Unused), 2};", "int size = sizeof(int);"),
        ("int f(int, Unused * = 0); struct A { int f; A() : f(1) {} };", "A a;"),
        ("struct A { Unused id(int); }; struct B { enum { id }; };", "A a; int id = B::id;"),
        ("struct A { int Unused; };", "A a; using namespace far;"),
    ],
)
def test_a_name_that_only_looks_used_is_left_out(wrapper, header, source):
    is_far = "using" in source
    unused = "struct Unused { int of_unused; };"
    header = f"namespace far {{ {unused} }} {header}" if is_far else f"{unused} {header}"
    write_files(wrapper.source, {"a.h": f"{header}\n", "a.cpp": f'#include "a.h"\n{source}\n'})
    wrapper.call("c++ -E a.cpp -o a.ii")
    assert "of_unused" not in prune(wrapper.read("a.ii").decode())[0]


def test_a_header_in_two_namespaces_has_two_meanings(wrapper):
    header = """inline int id() { return 0; }
    namespace a { inline int id() { return 1; }\n#include "class.h"\n}
    namespace b { inline int id() { return 2; }\n#include "class.h"\n}
    """
    call = 'std::printf("%d%d", a::A().get(), b::A().get());'
    source = f'#include "a.h"\n#include <cstdio>\nint main() {{ {call} }}\n'
    files = {"a.h": header, "class.h": "struct A { int get() { return id(); } };\n"}
    write_files(wrapper.source, {**files, "a.cpp": source})
    assert wrapper.call("c++ -c a.cpp")["pruned"] == 1
    assert printed(wrapper, "a") == "12"


def test_a_header_that_gains_unused_code_is_a_hit(wrapper):
    write_files(wrapper.source, {"a.h": "inline int f() { return 1; }\n"})
    write_files(wrapper.source, {"a.cpp": '#include "a.h"\nint g() { return f(); }\n'})
    assert wrapper.call("c++ -c a.cpp")["misses"] == 1
    write_files(wrapper.source, {"a.h": "inline int f() { return 1; }\nstruct New {};\n"})
    assert wrapper.call("c++ -c a.cpp")["hits"] == 1


@pytest.mark.parametrize(
    "header",
    [
        # The operator stays only as a candidate, and is then chosen.
        """struct Out {}; struct Any { int x; Any(int x) : x(x) {} };
        inline int operator<<(Out, const Any &any) { return any.x; }
        inline int run() { return Out() << 7; }""",
        # A function is taken for the variable of its name.
        """inline int seven() { return 7; } inline int apply(int (*f)()) { return f(); }
        inline int run() { { int seven = 0; } return apply(seven); }""",
        # An operator's definition is missed, of which gcc only warns.
        """struct A {}; inline int operator+(A, A); inline int run() { return A() + A(); }
        struct Absent { friend int operator+(A, A) { return 7; } };""",
        # A pragma that is not known, where no declaration follows it.
        "namespace n { inline int f() { return 7; }\n#pragma toy\n}\nusing n::f;\n#define run f",
    ],
)
def test_where_pruning_fails_the_whole_text_is_compiled_and_cached(wrapper, header):
    source = '#include "a.h"\n#include <cstdio>\nint main() { std::printf("%d", run()); }\n'
    write_files(wrapper.source, {"a.h": header + "\n", "a.cpp": source})
    counts = wrapper.call("c++ -O2 -c a.cpp")
    assert (counts["pruning_failed"], counts["misses"]) == (1, 1)
    assert not wrapper.messages and not wrapper.session.failures
    assert printed(wrapper, "a") == "7"
    assert wrapper.call("c++ -O2 -c a.cpp")["hits"] == 1


@pytest.mark.parametrize(("line", "code"), [("c++ -c a.cpp", 1), ("nvcc -x cu -c a.cpp", 2)])
def test_an_error_is_the_compilers_own_on_the_whole_text(wrapper, line, code):
    header = "inline int total() { return 1; }\ninline int unused() { return also_wrong; }\n"
    write_files(wrapper.source, {"a.h": header, "a.cpp": '#include "a.h"\nint x = totl();\n'})
    wrapper.call(line, code=code, plain=True)
    of_plain = wrapper.messages
    wrapper.call(line, code=code)
    assert wrapper.messages == of_plain and "also_wrong" in of_plain


@pytest.mark.parametrize(
    ("line", "name"),
    [
        ("c++ -g -c", "a.cpp"),
        ("c++ -fkeep-inline-functions -c", "a.cpp"),
        ("c++ -c", "conftest.cpp"),
        ("c++ -c", "../scratch/probe.cpp"),
    ],
)
def test_probes_and_compiles_that_show_unused_code_stay_whole(wrapper, line, name):
    header = "inline int unused() { return missing; }\n"
    write_files(wrapper.source, {"a.h": header, name: "#include <a.h>\n"})
    wrapper.call(f"{line} -I. {name}", code=1, debug_info=True)


KERNELS = """#include <vector>
namespace lib {
template <class T> __global__ void empty() {}
template <class T> void launch() { empty<T><<<1, 1>>>(); }
inline void nothing_calls_this() { launch<char>(); }
__device__ int nothing_reads_this = 3;
#ifdef __CUDA_ARCH__
__device__
#endif
constexpr int only_on_the_gpu = 4;
inline int unused() { return 0; } __device__ inline int twice(int x) { return 2 * x; }
template <class F> void for_each_type(F f) { f(1.f); f(1.); }
struct Dispatch { template <class F> Dispatch(F f) { f(1); } };
inline int on_the_host() { return std::vector<int>(3).size(); }
}
"""
LAUNCHES = """#include "lib.cuh"
template <class T> __global__ void scale(T *x) { *x = lib::twice(*x); }
int run() {
  auto launch = [](auto one) { scale<<<1, 1>>>(&one); };
  lib::for_each_type(launch);
  lib::Dispatch dispatch(launch);
  return lib::on_the_host();
}
"""


@pytest.mark.parametrize(
    ("first", "device_steps"), [("", 2), ("#ifndef __CUDA_ARCH__\nint host = 1;\n#endif\n", 3)]
)
def test_the_front_ends_agree_on_the_name_of_the_module(wrapper, first, device_steps):
    """nvcc makes it from the first definition, and an unnamed namespace has it in its own name."""
    kernel = "namespace { __global__ void k() {} }\nvoid f() { k<<<1, 1>>>(); }\n"
    write_files(wrapper.source, {"k.cu": first + kernel})
    assert wrapper.call("nvcc -c k.cu")["device_steps"] == device_steps
    (wrapper.source / "k.o").replace(wrapper.source / "pruned.o")
    wrapper.call("nvcc -c k.cu", plain=True)
    assert device_code.compare(wrapper.source / "pruned.o", wrapper.source / "k.o") == (1, [])


@pytest.mark.parametrize("flags", ["-lineinfo", "-rdc=true"])
def test_the_kernels_are_those_of_plain_nvcc(wrapper, flags):
    write_files(wrapper.source, {"lib.cuh": KERNELS, "k.cu": LAUNCHES})
    line = f"nvcc -std=c++17 {flags} -Xcompiler -fPIC -c k.cu"
    counts = wrapper.call(line, archs=["80", "90"])
    assert (counts["pruned"], counts["pruning_failed"], wrapper.messages) == (1, 0, "")
    (wrapper.source / "k.o").replace(wrapper.source / "pruned.o")
    wrapper.call(line, archs=["80", "90"], plain=True)
    assert device_code.compare(wrapper.source / "pruned.o", wrapper.source / "k.o") == (8, [])
    for dump in ("--dump-elf-symbols", "--dump-elf"):
        pruned, plain = (wrapper.output_of("cuobjdump", dump, f) for f in ("pruned.o", "k.o"))
        assert "nothing_reads_this" in plain and pruned == plain
