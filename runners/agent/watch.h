// Run a vendor's program, pass on its output, and report its peak memory.
#pragma once

#define WATCH "--watch"

// Run a command to its end, and exit.
_Noreturn void watch(char **words);
