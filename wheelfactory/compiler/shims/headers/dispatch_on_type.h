// The dispatch macros pass their first argument through this function.
#include <ATen/core/DeprecatedTypeProperties.h>

namespace detail {
inline at::ScalarType scalar_type(const at::DeprecatedTypeProperties& type) {
  return type.scalarType();
}
}  // namespace detail
