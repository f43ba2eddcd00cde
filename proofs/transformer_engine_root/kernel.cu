__global__ void twice(float *values) { values[threadIdx.x] *= 2; }

extern "C" void stand_in_twice(float *values) { twice<<<1, 32>>>(values); }
