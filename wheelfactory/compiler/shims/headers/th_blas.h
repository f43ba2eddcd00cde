// BLAS's column-major products, through ATen's own.
namespace wheelfactory {
// A view that has these rows and columns once `op` is applied.
inline at::Tensor column_major(char op, const float* data, int64_t rows, int64_t columns,
                               int64_t stride) {
  float* memory = const_cast<float*>(data);
  if (op == 'n' || op == 'N') return at::from_blob(memory, {rows, columns}, {1, stride}, at::kFloat);
  return at::from_blob(memory, {rows, columns}, {stride, 1}, at::kFloat);
}
}  // namespace wheelfactory

inline void THFloatBlas_gemm(char ta, char tb, int64_t m, int64_t n, int64_t k, float alpha,
                             const float* a, int64_t lda, const float* b, int64_t ldb, float beta,
                             float* c, int64_t ldc) {
  using wheelfactory::column_major;
  column_major('n', c, m, n, ldc)
      .addmm_(column_major(ta, a, m, k, lda), column_major(tb, b, k, n, ldb), beta, alpha);
}

inline void THFloatBlas_gemv(char t, int64_t m, int64_t n, float alpha, const float* a, int64_t lda,
                             const float* x, int64_t incx, float beta, float* y, int64_t incy) {
  at::Tensor matrix = wheelfactory::column_major('n', a, m, n, lda);
  if (t != 'n' && t != 'N') matrix = matrix.t();
  at::Tensor vector = at::from_blob(const_cast<float*>(x), {matrix.size(1)}, {incx}, at::kFloat);
  at::from_blob(y, {matrix.size(0)}, {incy}, at::kFloat).addmv_(matrix, vector, beta, alpha);
}
