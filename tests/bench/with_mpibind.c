// A launcher on mpibind's library, which has no command of its own: rank 0 of 2, then the program.

#include <mpibind.h>
#include <unistd.h>

int main(int argc, char** argv) {
  mpibind_t* handle = NULL;
  if (argc > 1 && mpibind_init(&handle) == 0 && mpibind_set_ntasks(handle, 2) == 0 &&
      mpibind(handle) == 0 && mpibind_apply(handle, 0) == 0)
    execv(argv[1], argv + 1);
  return 1;
}
