// Start several runners and give them turns, as profiler_cli/devices/local/turns.py does.
#pragma once

#define CONDUCT "--conduct"

// Run the commands that follow CONDUCT, each of which starts with that word, and exit.
_Noreturn void conduct(int count, char **words);
