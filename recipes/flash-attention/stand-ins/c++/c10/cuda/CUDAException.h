// torch's own header, and the function that the stand-in in nvcc/ calls. C++ files are compiled
// for each torch, so a CUDA error in a kernel's launch is still that torch's exception.
#pragma once

#include_next <c10/cuda/CUDAException.h>

__attribute__((used, visibility("hidden"))) inline void wheelfactory_check_cuda(
    int error, const char* file, const char* function, int line) {
  c10::cuda::c10_cuda_check_implementation(error, file, function, line, true);
}
