# Stands in for the core: one kernel, the real core's libraries, and its symbols with no code.
cmake_minimum_required(VERSION 3.21)
project(core LANGUAGES CUDA C CXX)

find_package(CUDAToolkit REQUIRED)
find_library(CUDNN cudnn REQUIRED)
find_library(NCCL nccl REQUIRED)

add_library(transformer_engine SHARED kernel.cu symbols.c)
target_link_options(transformer_engine PRIVATE "LINKER:--no-as-needed")
target_link_libraries(transformer_engine CUDA::cublas CUDA::cudart ${CUDNN} ${NCCL})
install(TARGETS transformer_engine DESTINATION .)
