// TH's errors. Their messages are formats of printf, and Python sees a RuntimeError.
#include <cstdarg>
#include <cstdio>
#include <stdexcept>

namespace wheelfactory {
[[noreturn]] inline void th_error(const char* format, ...) {
  char message[2048];
  va_list arguments;
  va_start(arguments, format);
  std::vsnprintf(message, sizeof message, format, arguments);
  va_end(arguments);
  throw std::runtime_error(message);
}
}  // namespace wheelfactory

#define THError(...) ::wheelfactory::th_error(__VA_ARGS__)
#define THArgCheck(condition, position, ...) do { if (!(condition)) THError(__VA_ARGS__); } while (0)
#define THAssert(condition) do { if (!(condition)) THError("Assertion `%s' failed.", #condition); } while (0)
