/* Preloaded into every program of a cross build, so that it behaves as on the target.
 *
 * uname names the target's machine, which is what CMake, make and configure go by. A program for
 * that machine, which the kernel refuses, is started through the emulator. binfmt_misc would do
 * the same, but setting it up needs root.
 *
 * Compiled once for each machine, with -DMACHINE, -DEMULATOR and -DNATIVE_PRELOAD. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <elf.h>
#include <fcntl.h>
#include <spawn.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <sys/utsname.h>
#include <unistd.h>

#define NEXT(function) ((__typeof__(function) *)dlsym(RTLD_NEXT, #function))

/* On the stack, because a child of vfork must not allocate. */
#define EMULATED(name, path, argv)                                                  \
  char *name[count(argv) + 4];                                                      \
  name[0] = EMULATOR, name[1] = "-0", name[2] = argv[0], name[3] = (char *)path;    \
  memcpy(name + 4, argv + 1, count(argv) * sizeof *argv)

static int count(char *const argv[]) {
  int number = 0;
  while (argv[number]) number++;
  return number;
}

static int is_foreign(const char *path, char *const argv[]) {
  Elf64_Ehdr header;
  if (!argv[0] || access(path, X_OK)) return 0;
  int file = open(path, O_RDONLY | O_CLOEXEC);
  if (file < 0) return 0;
  int whole = read(file, &header, sizeof header) == sizeof header;
  close(file);
  return whole && !memcmp(header.e_ident, ELFMAG, SELFMAG) && header.e_machine == EM_AARCH64;
}

#ifdef __aarch64__
/* The variable names this library, which a native child cannot load. The emulator sets it anew. */
__attribute__((constructor)) static void pass_on(void) {
  if (access(NATIVE_PRELOAD, F_OK))
    unsetenv("LD_PRELOAD");
  else
    setenv("LD_PRELOAD", NATIVE_PRELOAD, 1);
}
#endif

int uname(struct utsname *names) {
  int result = syscall(SYS_uname, names);
  if (!result) strcpy(names->machine, MACHINE);
  return result;
}

int execve(const char *path, char *const argv[], char *const env[]) {
  if (!is_foreign(path, argv)) return syscall(SYS_execve, path, argv, env);
  EMULATED(emulated, path, argv);
  return syscall(SYS_execve, EMULATOR, emulated, env);
}

int execv(const char *path, char *const argv[]) { return execve(path, argv, environ); }

/* A program that the build has made is named by its path, so PATH need not be searched. */
int execvp(const char *file, char *const argv[]) {
  if (strchr(file, '/') && is_foreign(file, argv)) return execve(file, argv, environ);
  return execvpe(file, argv, environ);
}

int posix_spawn(pid_t *child, const char *path, const posix_spawn_file_actions_t *actions,
                const posix_spawnattr_t *attributes, char *const argv[], char *const env[]) {
  if (!is_foreign(path, argv))
    return NEXT(posix_spawn)(child, path, actions, attributes, argv, env);
  EMULATED(emulated, path, argv);
  return NEXT(posix_spawn)(child, EMULATOR, actions, attributes, emulated, env);
}

int posix_spawnp(pid_t *child, const char *file, const posix_spawn_file_actions_t *actions,
                 const posix_spawnattr_t *attributes, char *const argv[], char *const env[]) {
  if (strchr(file, '/')) return posix_spawn(child, file, actions, attributes, argv, env);
  return NEXT(posix_spawnp)(child, file, actions, attributes, argv, env);
}
