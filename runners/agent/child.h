// Start another program, which ends when this one does.
#pragma once

#include "system.h"

typedef struct {
    int pid, input;
    FILE *output;
} Child;

// Start a command, with its input and all of its output through pipes.
Child start_child(char **words);
