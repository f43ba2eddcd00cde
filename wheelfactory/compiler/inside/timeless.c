/* With -lineinfo, ptxas writes the modification time of every source and header into the cubin.
   Preloaded, this makes that time 0 ("unknown"), so that the bytes do not depend on when a file was
   unpacked. No instruction changes. */
#define _GNU_SOURCE
#include <errno.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { CURRENT_FOLDER = -100, MTIME_AT = 88, MTIME_SIZE = 16 }; /* On x86_64 and aarch64 alike. */

int stat(const char *path, void *facts) {
  int result = syscall(SYS_newfstatat, CURRENT_FOLDER, path, facts, 0);
  if (result == 0 && strcmp(program_invocation_short_name, "ptxas") == 0)
    memset((char *)facts + MTIME_AT, 0, MTIME_SIZE);
  return result;
}

int stat64(const char *path, void *facts) { return stat(path, facts); }
int __xstat(int version, const char *path, void *facts) { return stat(path, facts); }
int __xstat64(int version, const char *path, void *facts) { return stat(path, facts); }
