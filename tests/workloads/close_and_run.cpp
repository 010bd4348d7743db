// `close_and_run CMD...`: a launcher that, like mpirun, passes on no descriptor but the standard three.

#include <sys/wait.h>

#include "common/require.h"

int main(int argc, char** argv) {
    require(argc > 1, "reading the options");
    closefrom(3);
    if (fork() == 0) {
        execvp(argv[1], argv + 1);
        give_up("exec");
    }
    int status = 0;
    require(wait(&status) > 0 && WIFEXITED(status), "waiting for the command");
    return WEXITSTATUS(status);
}
