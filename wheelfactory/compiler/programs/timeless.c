/* With -lineinfo, ptxas writes the modification time and size of every source and header into
   the cubin. Preloaded, this makes both 0 ("unknown"), so that the bytes depend on the PTX alone.
   No instruction changes. */
#define _GNU_SOURCE
#include <errno.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

/* On x86_64 and aarch64 alike. */
enum { CURRENT_FOLDER = -100, SIZE_AT = 48, SIZE_SIZE = 8, MTIME_AT = 88, MTIME_SIZE = 16 };

int stat(const char *path, void *facts) {
  int result = syscall(SYS_newfstatat, CURRENT_FOLDER, path, facts, 0);
  if (result == 0 && strcmp(program_invocation_short_name, "ptxas") == 0) {
    const char *suffix = strrchr(path, '.');
    memset((char *)facts + MTIME_AT, 0, MTIME_SIZE);
    if (!suffix || strcmp(suffix, ".ptx") != 0) memset((char *)facts + SIZE_AT, 0, SIZE_SIZE);
  }
  return result;
}

int stat64(const char *path, void *facts) { return stat(path, facts); }
int __xstat(int version, const char *path, void *facts) { return stat(path, facts); }
int __xstat64(int version, const char *path, void *facts) { return stat(path, facts); }
