#include "child.h"

#include "channel.h"

Child start_child(char **words) {
    int input[2], output[2], parent = getpid();
    if (pipe2(input, O_CLOEXEC) || pipe2(output, O_CLOEXEC))
        fail("failed", "A pipe cannot be made.");
    int pid = fork();
    if (pid < 0)
        fail("out_of_memory", "Another process cannot be started.");
    if (pid == 0) {
        // However the parent ends, its children end too, even those that are paused.
        prctl(PR_SET_PDEATHSIG, (unsigned long)SIGKILL, 0UL, 0UL, 0UL);
        if (getppid() == parent && dup2(input[0], 0) >= 0 && dup2(output[1], 1) >= 0 &&
            dup2(output[1], 2) >= 0)
            execvp(words[0], words);
        _exit(127);
    }
    close(output[1]); // input[0] stays open, so that a write to a dead child raises no SIGPIPE
    FILE *lines = fdopen(output[0], "r");
    if (!lines)
        fail("out_of_memory", "A program's output cannot be read.");
    return (Child){pid, input[1], lines};
}
