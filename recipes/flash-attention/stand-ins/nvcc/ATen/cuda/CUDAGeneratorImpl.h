// The kernels need one struct of this header. It crosses into torch, so it is torch's own.
#pragma once

// The kernels' headers use these without including them.
#include <algorithm>
#include <cmath>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <tuple>

#include <ATen/cuda/PhiloxCudaState.h>
