#include "turns.h"

#include "channel.h"

// The kernel's cpu_set_t, for the first 1,024 cores.
enum { WORD_BITS = 8 * sizeof(unsigned long), MAX_CORES = 1024 };
typedef struct {
    unsigned long words[MAX_CORES / WORD_BITS];
} Cores;

// Move to a core, unless `--cores` has ruled it out.
static void pin_to(long long core) {
    Cores allowed = {0}, only = {0};
    if (core < 0 || core >= MAX_CORES || sched_getaffinity(0, sizeof allowed, (void *)&allowed))
        return;
    only.words[core / WORD_BITS] = allowed.words[core / WORD_BITS] & 1UL << core % WORD_BITS;
    if (only.words[core / WORD_BITS])
        sched_setaffinity(0, sizeof only, (void *)&only);
}

bool wait_for_turn(const Job *job, bool has_enough) {
    static const char turn[] = "turn ";
    bool uses_one_core = job->threads == 1 && job_uses(job, "cpu");
    send_line("wait %s %d", has_enough ? "enough" : "more",
              uses_one_core ? sched_getcpu() : NO_CORE);
    char command[64] = {0}; // the conductor writes one at a time, and whole
    if (read(0, command, sizeof command - 1) <= 0)
        _exit(1);
    if (strncmp(command, turn, sizeof turn - 1) != 0)
        return false;
    if (uses_one_core)
        pin_to(strtoll(command + sizeof turn - 1, NULL, 10));
    return true;
}
