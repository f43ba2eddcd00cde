// What THC did is now done by ATen and c10, which keep their own state.
#include <ATen/Context.h>
#include <ATen/cuda/CUDAContext.h>
#include <ATen/cuda/Exceptions.h>
#include <c10/cuda/CUDACachingAllocator.h>

struct THCState;

#define THCudaCheck(error) AT_CUDA_CHECK(error)
#define THCublasCheck(status) TORCH_CUDABLAS_CHECK(status)

// These never read `state`. Old code declares it `extern`, and no library defines it any more.
#define THCState_getCurrentStream(state) (::at::cuda::getCurrentCUDAStream().stream())
#define THCState_getCurrentBlasHandle(state) (::at::cuda::getCurrentCUDABlasHandle())
#define THCState_getCurrentDeviceProperties(state) (::at::cuda::getCurrentDeviceProperties())
#define THCudaMalloc(state, bytes) (::c10::cuda::CUDACachingAllocator::raw_alloc(bytes))
#define THCudaFree(state, pointer) (::c10::cuda::CUDACachingAllocator::raw_delete(pointer))

namespace wheelfactory {
// The first where torch has it, and else the second.
template <typename Context>
auto start_cuda(Context& context, int) -> decltype(context.lazyInitDevice(c10::kCUDA)) {
  context.lazyInitDevice(c10::kCUDA);
}

template <typename Context>
void start_cuda(Context& context, long) {
  context.lazyInitCUDA();
}

inline THCState* thc_state() {
  start_cuda(at::globalContext(), 0);
  static char state;
  return reinterpret_cast<THCState*>(&state);
}
}  // namespace wheelfactory

// `at::globalContext().lazyInitCUDA()` returned the state. A macro can only finish that expression.
#define lazyInitCUDA() hasCUDA() ? ::wheelfactory::thc_state() : nullptr
#define getTHCState() lazyInitCUDA()
