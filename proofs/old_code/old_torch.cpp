#include <ATen/CUDAGeneratorImpl.h>
#include <ATen/SparseTensorUtils.h>
#include <TH/TH.h>
#include <THC/THC.h>
#include <THC/THCBlas.h>
#include <torch/extension.h>

THCState* state = at::globalContext().lazyInitCUDA();

std::vector<int> old_cuda();

int element_size(at::Tensor x) {
  AT_CHECK(x.dim() == 1, "one dimension");
  THArgCheck(x.size(0) > 1, 1, "%d is too short", int(x.size(0)));
  CHECK_EQ(THCCeilDiv(7, 2), 4);
  return AT_DISPATCH_FLOATING_TYPES(x.type(), "size", [] { return sizeof(scalar_t); });
}

// c = 2 a' b + 3 c, of row-major matrices.
void gemm(at::Tensor a, at::Tensor b, at::Tensor c) {
  int64_t m = c.size(1), n = c.size(0), k = a.size(0);
  float *pa = a.data<float>(), *pb = b.data<float>(), *pc = c.data<float>();
  if (a.is_cuda()) {
    THCudaBlas_Sgemm(state, 'n', 't', m, n, k, 2, pb, m, pa, n, 3, pc, m);
  } else {
    THFloatBlas_gemm('n', 't', m, n, k, 2, pb, m, pa, n, 3, pc, m);
  }
}

// y = 2 a x + 3 y.
void gemv(at::Tensor a, at::Tensor x, at::Tensor y) {
  int64_t m = a.size(1), n = a.size(0);
  float *pa = a.data<float>(), *px = x.data<float>(), *py = y.data<float>();
  if (a.is_cuda()) {
    THCudaBlas_Sgemv(state, 't', m, n, 2, pa, m, px, 1, 3, py, 1);
  } else {
    THFloatBlas_gemv('t', m, n, 2, pa, m, px, 1, 3, py, 1);
  }
}

int64_t stream_after_allocating() {
  THCudaFree(state, THCudaMalloc(state, 1024));
  THCudaCheck(cudaGetLastError());
  return int64_t(THCState_getCurrentStream(state));
}

PYBIND11_MODULE(old_code, module) {
  module.def("element_size", element_size);
  module.def("gemm", gemm);
  module.def("gemv", gemv);
  module.def("stream_after_allocating", stream_after_allocating);
  module.def("old_cuda", old_cuda);
}
