// cuBLAS on torch's handle and stream. Like THC, these overlook the stride of a single column.
#include <ATen/cuda/CUDAContext.h>
#include <ATen/cuda/Exceptions.h>

#include <algorithm>

namespace wheelfactory {
inline bool cublas_transposes(char op) { return op != 'n' && op != 'N'; }

inline cublasOperation_t cublas_op(char op) {
  return cublas_transposes(op) ? CUBLAS_OP_T : CUBLAS_OP_N;
}

// For a matrix that has these rows and columns once `op` is applied.
inline int cublas_stride(char op, int64_t rows, int64_t columns, int64_t stride) {
  if (cublas_transposes(op)) std::swap(rows, columns);
  return columns <= 1 ? std::max<int64_t>(rows, 1) : stride;
}

inline void cuda_sgemm(char ta, char tb, int64_t m, int64_t n, int64_t k, float alpha,
                       const float* a, int64_t lda, const float* b, int64_t ldb, float beta,
                       float* c, int64_t ldc) {
  TORCH_CUDABLAS_CHECK(cublasSgemm(
      at::cuda::getCurrentCUDABlasHandle(), cublas_op(ta), cublas_op(tb), m, n, k, &alpha, a,
      cublas_stride(ta, m, k, lda), b, cublas_stride(tb, k, n, ldb), &beta, c,
      cublas_stride('n', m, n, ldc)));
}

inline void cuda_sgemm_batched(char ta, char tb, int64_t m, int64_t n, int64_t k, float alpha,
                               const float* a[], int64_t lda, const float* b[], int64_t ldb,
                               float beta, float* c[], int64_t ldc, int64_t count) {
  TORCH_CUDABLAS_CHECK(cublasSgemmBatched(
      at::cuda::getCurrentCUDABlasHandle(), cublas_op(ta), cublas_op(tb), m, n, k, &alpha, a,
      cublas_stride(ta, m, k, lda), b, cublas_stride(tb, k, n, ldb), &beta, c,
      cublas_stride('n', m, n, ldc), count));
}

inline void cuda_sgemv(char t, int64_t m, int64_t n, float alpha, const float* a, int64_t lda,
                       const float* x, int64_t incx, float beta, float* y, int64_t incy) {
  TORCH_CUDABLAS_CHECK(cublasSgemv(at::cuda::getCurrentCUDABlasHandle(), cublas_op(t), m, n,
                                   &alpha, a, cublas_stride('n', m, n, lda), x, incx, &beta, y,
                                   incy));
}
}  // namespace wheelfactory

#define THCudaBlas_Sgemm(state, ...) ::wheelfactory::cuda_sgemm(__VA_ARGS__)
#define THCudaBlas_SgemmBatched(state, ...) ::wheelfactory::cuda_sgemm_batched(__VA_ARGS__)
#define THCudaBlas_Sgemv(state, ...) ::wheelfactory::cuda_sgemv(__VA_ARGS__)
