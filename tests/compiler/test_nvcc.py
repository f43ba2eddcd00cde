"""nvcc in steps gives what nvcc gives, and every mode of it keeps its meaning."""

import re

import pytest

from benchmarks import device_code
from tests.support.git import write_files
from wheelfactory.compiler.inside import nvcc
from wheelfactory.compiler.inside.job import NotSplittable
from wheelfactory.compiler.setup import cccl

pytestmark = pytest.mark.slow
KERNEL = """
#include "value.h"
__constant__ int table[2] = {1, 2};
static __device__ int twice(int x) { return 2 * x; }
namespace { __global__ void scale(float *x) { x[threadIdx.x] *= twice(VALUE + table[1]); } }
void launch(float *x) { scale<<<1, 32>>>(x); }
"""
COMPILE = "nvcc -c k.cu -o k.o -Iinclude -Xcompiler -fPIC"


@pytest.fixture
def wrapper(wrapper):
    write_files(wrapper.source, {"k.cu": KERNEL, "include/value.h": "#define VALUE 42\n"})
    return wrapper


@pytest.mark.parametrize(
    ("flags", "archs"),
    [
        ("-O3 --use_fast_math -lineinfo -Xfatbin -compress-all", ["80", "90a+PTX"]),
        ("-G -rdc=true", ["90"]),
    ],
)
@pytest.mark.quick
def test_the_steps_give_the_bytes_of_plain_nvcc(wrapper, flags, archs):
    assert wrapper.call(f"{COMPILE} {flags}", archs=archs)["misses"] == 1
    in_steps = wrapper.read("k.o")
    assert wrapper.call(f"{COMPILE} {flags}", archs=archs, plain=True)["uncacheable"] == 1
    assert wrapper.read("k.o") == in_steps


@pytest.mark.parametrize("flags", ["-O2", "-O2 -lineinfo", "-rdc=true"])
def test_host_code_that_is_compiled_beside_ptxas_has_the_same_bytes(wrapper, flags):
    settings = {"archs": ["80", "90+PTX"], "split_ptxas": False}
    line = f"{COMPILE} {flags}"
    assert wrapper.call(line, long_ptx_from=0, **settings)["misses"] == 1
    (file,) = wrapper.session.stats.files.values()
    assert file.steps.count("host") == 2
    in_steps = wrapper.read("k.o")
    wrapper.call(line, plain=True, **settings)
    assert wrapper.read("k.o") == in_steps


@pytest.mark.parametrize("flags", ["-g", "-Xcompiler -flto"])
def test_host_code_that_describes_its_kernels_waits_for_them(wrapper, flags):
    assert wrapper.call(f"{COMPILE} {flags}", long_ptx_from=0, debug_info=True)["misses"] == 1
    (file,) = wrapper.session.stats.files.values()
    assert file.steps.count("host") == 1


def test_ptxas_gets_threads_for_a_long_text_and_gives_the_same_kernels(wrapper, tmp_path):
    other = "__global__ void other(float *x) { x[threadIdx.x] = sinf(x[0]); }"
    write_files(wrapper.source, {"k.cu": KERNEL + other})
    for name, long_ptx_from in (("short.o", 2**20), ("long.o", 0)):
        line = f"{COMPILE} --compress-mode=none"
        wrapper.call(line, long_ptx_from=long_ptx_from)
        assert (b"-split-compile 4" in wrapper.read("k.o")) == (name == "long.o")
        (tmp_path / name).write_bytes(wrapper.read("k.o"))
    assert device_code.compare(tmp_path / "short.o", tmp_path / "long.o") == (2, [])


def test_each_architecture_is_cached_by_itself(wrapper):
    def device_steps(*archs):
        steps = wrapper.call(COMPILE, archs=archs)["device_steps"]
        listed = wrapper.output_of("cuobjdump", "--list-elf", "k.o")
        assert [f"sm_{each}." in listed for each in (80, 90)] == ["80" in archs, "90" in archs]
        return steps

    assert device_steps("90") == 2
    assert device_steps("80", "90") == 2
    from_the_cache = wrapper.read("k.o")
    assert device_steps("80") == 0
    wrapper.call(COMPILE, archs=["80", "90"], plain=True)
    assert wrapper.read("k.o") == from_the_cache


def test_a_kernel_that_reads_the_list_of_architectures_is_compiled_again(wrapper):
    text = "__device__ int list[] = {__CUDA_ARCH_LIST__};\n#define VALUE sizeof list\n"
    write_files(wrapper.source, {"include/value.h": text})
    wrapper.call(COMPILE, archs=["90"])
    assert wrapper.call(COMPILE, archs=["80", "90"])["device_steps"] == 4


def test_thrust_and_cub_do_not_tie_a_kernel_to_the_list_of_architectures(wrapper):
    text = """#include <cub/config.cuh>
    #include <thrust/detail/config.h>
    CUB_NAMESPACE_BEGIN struct Tag {}; CUB_NAMESPACE_END
    THRUST_NAMESPACE_BEGIN struct Tag {}; THRUST_NAMESPACE_END
    __global__ void add(int *x, thrust::Tag, cub::Tag) { *x = 1; }
    """
    write_files(wrapper.source, {"k.cu": text})

    def compile_as(package, *archs):
        cccl.write_headers(wrapper.source.parent / "cccl", package)
        steps = wrapper.call(COMPILE, archs=archs)["device_steps"]
        return steps, set(re.findall(rb"(?:THRUST|CUB)_\d+_[WS]\w{12}", wrapper.read("k.o")))

    _, names = compile_as("one", "90")
    assert {name.split(b"_")[0] for name in names} == {b"THRUST", b"CUB"}
    assert compile_as("one", "80", "90") == (2, names)
    assert compile_as("one", "80") == (0, names)
    assert not compile_as("another", "80")[1] & names


def test_flags_and_headers_that_change_no_text_change_no_key(wrapper):
    wrapper.call(COMPILE)
    write_files(wrapper.source, {"include/value.h": "#define VALUE 42 // The answer.\n"})
    counts = wrapper.call(f"{COMPILE} -DFRAMEWORK_VERSION=2 -I/elsewhere -MD -MF k.d")
    assert counts["cuda_hits"] == 1
    assert wrapper.read("k.d").startswith(b"k.o: k.cu ") and b" include/value.h" in wrapper.read(
        "k.d"
    )


def test_a_header_that_only_the_host_pass_reads_changes_no_kernel(wrapper):
    text = '#ifndef __CUDA_ARCH__\n#include "value.h"\nconst char *text = VALUE;\n#endif\n'
    for value, device_steps in (("first text", 2), ("other text", 0)):
        write_files(wrapper.source, {"k.cu": text, "include/value.h": f'#define VALUE "{value}"'})
        assert wrapper.call(COMPILE)["device_steps"] <= device_steps
        assert value.encode() in wrapper.read("k.o")


def test_a_cxx_file_that_nvcc_passes_on_is_cached(wrapper):
    write_files(wrapper.source, {"a.cpp": "int f() { return 1; }"})
    assert [wrapper.call("nvcc -c a.cpp")["hits"] for _ in range(2)] == [0, 1]


def test_what_the_host_code_embeds_is_never_stale(wrapper):
    embed = 'asm(".pushsection .rodata\\n.incbin \\"blob\\"\\n.popsection");'
    for content, device_steps in (("first blob", 2), ("other blob", 0)):
        write_files(wrapper.source, {"k.cu": KERNEL + embed, "blob": content})
        assert wrapper.call(COMPILE)["device_steps"] == device_steps
        assert content.encode() in wrapper.read("k.o")


@pytest.mark.parametrize(
    "lines",
    [
        ["nvcc -arch=sm_75 -dlto -dc k.cu -Iinclude", "nvcc -arch=sm_75 -dlto -dlink k.o -o out.o"],
        [  # As CMake has it.
            "nvcc --generate-code=arch=compute_75,code=[lto_75] -rdc=true -c k.cu -Iinclude",
            "nvcc --generate-code=arch=compute_75,code=[sm_75] -dlto -dlink k.o -o out.o",
        ],
        ["nvcc -arch=sm_75 -dlto -shared -Xcompiler -fPIC k.cu -Iinclude -o out.o"],
    ],
)
def test_link_time_optimization_is_kept(wrapper, lines):
    write_files(wrapper.source, {"k.cu": "__global__ void zero(float *x) { *x = 0; }"})
    for line in lines:
        wrapper.call(line, archs=["80", "90"])
    if len(lines) > 1:  # The object has no machine code, so the link must have made it.
        assert b"\x7fELF" not in wrapper.read("k.o")[4:]
    listed = wrapper.output_of("cuobjdump", "--list-elf", "out.o")
    assert "sm_80" in listed and "sm_90" in listed and "sm_75" not in listed


def test_ptx_keeps_its_target(wrapper):
    wrapper.call("nvcc -ptx -arch=compute_75 k.cu -Iinclude", archs=["80", "90"])
    assert b".target sm_75" in wrapper.read("k.ptx")


def test_an_error_is_nvccs_own(wrapper):
    wrapper.call(COMPILE.replace("-Iinclude", ""), code=1)
    assert wrapper.messages.count("value.h: No such file") == 1


@pytest.mark.parametrize(
    "line",
    [
        "#$ new-step /work/a.ptx -o /work/a.cubin",
        '#$ ptxas "$(cat flags)" /work/a.ptx',
        "#$ ptxas /work/a.ptx > /work/a.cubin",
        "a line of another kind",
    ],
)
def test_a_step_that_is_not_understood_leaves_nvcc_whole(line):
    last = "#$ g++ -c /work/a.cpp -o /work/a.o"
    assert len(nvcc.read_dry_run(last, "/work", "g++")[0]) == 1
    with pytest.raises(NotSplittable):
        nvcc.read_dry_run(f"{line}\n{last}", "/work", "g++")
