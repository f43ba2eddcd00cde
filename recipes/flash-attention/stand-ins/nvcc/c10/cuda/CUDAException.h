// The kernels' launchers need two macros of this header. torch's function behind them has
// changed its signature between versions, so they reach it through the C++ files: see c++/.
#pragma once

#include <cuda.h>
#include <cuda_runtime.h>

#include <cstdio>
#include <cstdlib>

// Hidden, so that the link fails if no C++ file has defined it.
__attribute__((visibility("hidden"))) void wheelfactory_check_cuda(
    int error, const char* file, const char* function, int line);

#define C10_CUDA_CHECK(EXPR)                                       \
  do {                                                             \
    wheelfactory_check_cuda((EXPR), __FILE__, __func__, __LINE__); \
  } while (0)

#define C10_CUDA_KERNEL_LAUNCH_CHECK() C10_CUDA_CHECK(cudaGetLastError())
