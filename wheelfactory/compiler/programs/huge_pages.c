/* nvcc's cicc brings its own allocator, which never asks for huge pages. Preloaded, this asks for
   it. Where the kernel gives them always or never, nothing changes. */
#define _GNU_SOURCE
#include <errno.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { HUGE_PAGE = 2 << 20 };

void *mmap(void *at, size_t size, int access, int flags, int file, off_t offset) {
  void *start = (void *)syscall(SYS_mmap, at, size, access, flags, file, offset);
  int error = errno;
  if (start != MAP_FAILED && size >= HUGE_PAGE && (flags & MAP_ANONYMOUS) && !(flags & MAP_STACK))
    madvise(start, size, MADV_HUGEPAGE);
  errno = error;
  return start;
}
