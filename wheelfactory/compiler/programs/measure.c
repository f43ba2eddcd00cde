/* measure LOCK COMMAND...  runs one step, and prints its exit code, CPU seconds and peak bytes.
   All that the command prints goes to stderr.

   wheelfactory holds the lock for as long as it wants the step. So the step ends when wheelfactory
   does, even in a container, and even after kill -9. */
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <sys/file.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

static void become(char **command) {
  /* When memory runs out, the kernel should take a compiler: that, we can retry. */
  int score = open("/proc/self/oom_score_adj", O_WRONLY | O_CLOEXEC);
  if (score >= 0) dprintf(score, "1000");
  setpgid(0, 0);
  umask(022);
  dup2(2, 1);
  execvp(command[0], command);
  perror(command[0]);
  _exit(127);
}

int main(int argc, char **argv) {
  pid_t step = fork();
  if (step == 0) become(argv + 2);
  if (step < 0) return 1;
  pid_t watcher = fork();
  if (watcher == 0) _exit(flock(open(argv[1], O_RDONLY), LOCK_SH));

  int status;
  struct rusage used;
  pid_t first = wait4(-1, &status, 0, &used);
  kill(-step, SIGKILL);
  if (first != step) return 1;
  if (watcher > 0) kill(watcher, SIGKILL);
  int code = WIFSIGNALED(status) ? 128 + WTERMSIG(status) : WEXITSTATUS(status);
  double seconds = used.ru_utime.tv_sec + used.ru_stime.tv_sec;
  seconds += (used.ru_utime.tv_usec + used.ru_stime.tv_usec) / 1e6;
  printf("%d %f %ld\n", code, seconds, used.ru_maxrss * 1024);
  return 0;
}
