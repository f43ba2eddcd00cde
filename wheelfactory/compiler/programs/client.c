/* Stands in for a compiler, and hands the call to the agent: see inside/server.py. Starting Python for
   each call would take longer than gcc does on a small file.

   Both ways, a message is a row of strings that each end in a zero byte.
   Request: the tool's name, folder, number of arguments, the arguments, the environment.
   Reply:   "exec" and a command to become, or an exit code and what to write to stderr and stdout. */
#define _GNU_SOURCE
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

/* build_environment.py writes over these two, in each copy of the program. */
char tool[32] = "@TOOL@";
struct sockaddr_un address = {AF_UNIX, "@SOCKET@"};

static void put(FILE *to, const char *text) { fwrite(text, 1, strlen(text) + 1, to); }

static int fail(const char *what) {
  perror(what);
  return 1;
}

int main(int argc, char **argv) {
  const char *trial = getenv("WHEELFACTORY_DRY_PASS");
  if (trial) strncpy(address.sun_path, trial, sizeof address.sun_path - 1);
  int server = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
  char *folder = getcwd(NULL, 0);
  if (!folder || connect(server, (struct sockaddr *)&address, sizeof address))
    return fail("wheelfactory: cannot reach the build's agent");

  FILE *request = fdopen(dup(server), "w");
  put(request, tool);
  put(request, folder);
  fprintf(request, "%d%c", argc - 1, 0);
  for (int i = 1; i < argc; i++) put(request, argv[i]);
  for (char **variable = environ; *variable; variable++) put(request, *variable);
  fclose(request);
  shutdown(server, SHUT_WR);

  FILE *reply = fdopen(server, "r");
  char **words = NULL;
  int count = 0;
  for (;; count++) {
    size_t size = 0;
    words = realloc(words, (count + 1) * sizeof *words);
    words[count] = NULL;
    if (getdelim(&words[count], &size, 0, reply) < 0) break;
  }
  words[count] = NULL;
  if (count < 2) {
    fputs("wheelfactory: the run has ended\n", stderr);
    return 1;
  }
  if (strcmp(words[0], "exec") == 0) {
    execvp(words[1], words + 1);
    return fail(words[1]);
  }
  fputs(words[1], stderr);
  if (count > 2) fputs(words[2], stdout);
  return atoi(words[0]);
}
