// The members that were removed are still the device's attributes.
#ifdef __cplusplus
extern "C++" {
struct cudaDevicePropWithClocks : cudaDeviceProp {
  int clockRate, memoryClockRate, computeMode, deviceOverlap, kernelExecTimeoutEnabled;
};

inline cudaError_t cudaGetDeviceProperties(cudaDevicePropWithClocks* all, int device) {
  cudaError_t error = cudaGetDeviceProperties(static_cast<cudaDeviceProp*>(all), device);
  auto read = [&](int& member, cudaDeviceAttr attribute) {
    if (error == cudaSuccess) error = cudaDeviceGetAttribute(&member, attribute, device);
  };
  read(all->clockRate, cudaDevAttrClockRate);
  read(all->memoryClockRate, cudaDevAttrMemoryClockRate);
  read(all->computeMode, cudaDevAttrComputeMode);
  read(all->deviceOverlap, cudaDevAttrGpuOverlap);
  read(all->kernelExecTimeoutEnabled, cudaDevAttrKernelExecTimeout);
  return error;
}
}
#define cudaDeviceProp cudaDevicePropWithClocks
#endif
