/* Debug information names the folder that the compiler ran in. A step runs in one of its own, so
   this, preloaded, answers with the folder in which the project called the compiler. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>

char *getcwd(char *buffer, size_t size) {
  const char *name = getenv("WHEELFACTORY_FOLDER_NAME");
  if (!buffer) return strdup(name);
  if (strlen(name) < size) return strcpy(buffer, name);
  errno = ERANGE;
  return NULL;
}
