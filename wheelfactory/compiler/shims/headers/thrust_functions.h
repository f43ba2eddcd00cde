THRUST_NAMESPACE_BEGIN
template <typename Argument, typename Result>
struct unary_function {
  using argument_type = Argument;
  using result_type = Result;
};

template <typename First, typename Second, typename Result>
struct binary_function {
  using first_argument_type = First;
  using second_argument_type = Second;
  using result_type = Result;
};

template <typename T = void>
struct identity : unary_function<T, T> {
  _CCCL_HOST_DEVICE constexpr const T& operator()(const T& value) const { return value; }
  _CCCL_HOST_DEVICE constexpr T& operator()(T& value) const { return value; }
};

template <>
struct identity<void> {
  using is_transparent = void;

  template <typename T>
  _CCCL_HOST_DEVICE constexpr T&& operator()(T&& value) const {
    return static_cast<T&&>(value);
  }
};
THRUST_NAMESPACE_END
