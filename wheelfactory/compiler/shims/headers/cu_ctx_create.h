// Without parameters, the new function makes the context that the old one did.
#ifdef __cplusplus
extern "C++" inline CUresult cuCtxCreate(CUcontext* context, unsigned int flags, CUdevice device) {
  return cuCtxCreate(context, nullptr, flags, device);
}
#endif
