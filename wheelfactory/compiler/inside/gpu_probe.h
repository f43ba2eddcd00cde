// Put before a program that a build compiles only to ask for its GPUs, as CMake does for `native`.
// The program then finds the target's, which `stand_ins/gpu_stand_in.py` lists in a variable.
#pragma once
#ifdef __CUDACC__
#include <stdlib.h>
#include <string.h>

// The architecture of a GPU, such as 90. Zero if there is no such GPU.
static inline int wheelfactory_architecture(int device) {
  const char* rest = getenv("WHEELFACTORY_GPUS");  // Such as 13.0:80,90.
  rest = rest ? strchr(rest, ':') : NULL;
  for (; rest && device > 0; device--) rest = strchr(rest + 1, ',');
  return rest ? atoi(rest + 1) : 0;
}

static inline cudaError_t wheelfactory_device_count(int* count) {
  for (*count = 0; wheelfactory_architecture(*count);) ++*count;
  return *count ? cudaSuccess : cudaErrorNoDevice;
}

static inline cudaError_t wheelfactory_device_properties(cudaDeviceProp* properties, int device) {
  int architecture = wheelfactory_architecture(device);
  memset(properties, 0, sizeof *properties);
  properties->major = architecture / 10;
  properties->minor = architecture % 10;
  return architecture ? cudaSuccess : cudaErrorInvalidDevice;
}

#undef cudaGetDeviceProperties
#define cudaGetDeviceCount wheelfactory_device_count
#define cudaGetDeviceProperties wheelfactory_device_properties
#endif
