#include "conductor.h"

#include "channel.h"
#include "child.h"
#include "timing.h"
#include "turns.h"

typedef struct {
    int number, pid, commands;
    FILE *output;
    bool has_enough;
    long long core;
} Runner;

static Runner start(int number, char **words) {
    send_line("side %d", number);
    Child child = start_child(words);
    return (Runner){
        .number = number, .pid = child.pid, .commands = child.input, .output = child.output};
}

// Pass on a runner's output, and pause the runner when it waits. Return false if it ends first.
static bool follow(Runner *runner) {
    static const char waits[] = "@mprof wait ";
    char line[4096];
    while (fgets(line, sizeof line, runner->output)) {
        if (strncmp(line, waits, sizeof waits - 1) == 0) {
            kill(runner->pid, SIGSTOP); // a runtime's idle threads spin
            const char *state = line + sizeof waits - 1, *core = strchr(state, ' ');
            runner->has_enough = state[0] == 'e';
            runner->core = core ? strtoll(core, NULL, 10) : NO_CORE;
            return true;
        }
        if (line[0] != '\n')
            send_text(line);
    }
    return false;
}

static bool resume(Runner *runner, const char *command) {
    send_line("side %d", runner->number);
    bool is_sent = write(runner->commands, command, strlen(command)) > 0;
    kill(runner->pid, SIGCONT);
    return is_sent && follow(runner);
}

// Wait for a runner that has ended, and return its status as a shell gives it.
static int exit_status(const Runner *runner) {
    int status = 0;
    waitpid(runner->pid, &status, 0);
    return status & 0x7f ? 128 + (status & 0x7f) : status >> 8 & 0xff;
}

// A fixed order can fall into step with other work on the device.
static void shuffle(Runner *runners, int count) {
    static uint64_t state;
    state = state ? state : (uint64_t)now_ns();
    for (int i = count - 1; i > 0; i--) {
        state = state * UINT64_C(6364136223846793005) + 1; // Knuth's 64-bit multiplier
        uint32_t other = (uint32_t)(state >> 33) % (uint32_t)(i + 1);
        Runner moved = runners[i];
        runners[i] = runners[other];
        runners[other] = moved;
    }
}

void conduct(int count, char **words) {
    Runner *runners = allocate((size_t)count, sizeof *runners);
    int started = 0;
    long long core = NO_CORE;
    for (int i = 0; i < count; i++)
        if (strcmp(words[i], CONDUCT) == 0)
            words[i] = NULL; // ends the command before it
    for (int i = 0; i + 1 < count; i++) {
        if (words[i] || !words[i + 1])
            continue;
        Runner *runner = &runners[started];
        *runner = start(started++, &words[i + 1]);
        if (!follow(runner))
            _exit(exit_status(runner));
        core = runner->core == NO_CORE ? core : runner->core;
    }

    char turn[32];
    snprintf(turn, sizeof turn, "turn %lld\n", core);
    for (bool all_have_enough = false; !all_have_enough;) {
        shuffle(runners, started);
        all_have_enough = true;
        for (int i = 0; i < started; i++) {
            if (!resume(&runners[i], turn))
                _exit(exit_status(&runners[i]));
            all_have_enough &= runners[i].has_enough;
        }
    }
    for (int i = 0; i < started; i++) {
        resume(&runners[i], "end\n");
        int status = exit_status(&runners[i]);
        if (status)
            _exit(status);
    }
    _exit(0);
}
