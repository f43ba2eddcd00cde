#include <cuda.h>
#include <cufft.h>
#include <nvToolsExt.h>
#include <thrust/functional.h>

#include <cub/cub.cuh>
#include <vector>

struct Square : thrust::unary_function<int, int> {
  __host__ __device__ int operator()(int x) const { return x * x; }
};

__global__ void lanes(int* out) {
  using Reduce = cub::WarpReduce<int>;
  __shared__ Reduce::TempStorage storage;
  int highest = Reduce(storage).Reduce(int(cub::LaneId()), cub::Max());
  cub::CTA_SYNC();
  if (threadIdx.x == 0) *out = CUB_MIN(thrust::identity<int>()(highest), 100);
}

std::vector<int> old_cuda() {
  nvtxRangePushA("old");
  int* out;
  cudaMallocManaged(&out, 2 * sizeof(int));
  int advised = cudaMemAdvise(out, 8, cudaMemAdviseSetPreferredLocation, cudaCpuDeviceId);
  int prefetched = cudaMemPrefetchAsync(out, 8, 0);
  lanes<<<1, 32>>>(out);

  using Numbers = cub::CountingInputIterator<int>;
  cub::TransformInputIterator<int, Square, Numbers> squares(Numbers(1), Square());
  void* room = nullptr;
  size_t bytes = 0;
  cub::DeviceReduce::Reduce(room, bytes, squares, out + 1, 10, cub::Sum(), 0);
  cudaMalloc(&room, bytes);
  cub::DeviceReduce::Reduce(room, bytes, squares, out + 1, 10, cub::Sum(), 0);
  int finished = cudaThreadSynchronize();

  CUcontext context;
  int created = cuCtxCreate(&context, 0, 0);
  cuCtxDestroy(context);
  nvtxRangePop();
  return {out[0], out[1], advised, prefetched, finished, created, CUFFT_LICENSE_ERROR};
}
