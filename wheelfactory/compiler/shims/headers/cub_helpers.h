#define CUB_MAX(a, b) (((b) > (a)) ? (b) : (a))
#define CUB_MIN(a, b) (((b) < (a)) ? (b) : (a))

#ifdef __CUDACC__
#include <cuda/ptx>

CUB_NAMESPACE_BEGIN
__device__ __forceinline__ unsigned int LaneId() { return ::cuda::ptx::get_sreg_laneid(); }
__device__ __forceinline__ void CTA_SYNC() { __syncthreads(); }
__device__ __forceinline__ void WARP_SYNC(unsigned int members) { __syncwarp(members); }
CUB_NAMESPACE_END
#endif
