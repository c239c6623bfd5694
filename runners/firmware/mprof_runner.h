/* Lets any firmware be timed by mprof, over a serial line. C99 or C++, with no library and no heap.
 *
 * Fill in a `struct mprof_runner`, and call `mprof_serve`, which never returns. Then give the board
 * a device file with `protocol: mprof`. The manual's runner-protocol.md describes the lines. */
#ifndef MPROF_RUNNER_H
#define MPROF_RUNNER_H

#include <stddef.h>
#include <stdint.h>

struct mprof_runner {
    /* Names the engine in reports, as in "tflite-micro". The version may be NULL. */
    const char *runtime;
    const char *runtime_version;

    /* Both wait for the line. */
    uint8_t (*read_byte)(void);
    void (*write_byte)(uint8_t byte);

    /* A counter that never wraps. `mprof_widen` makes one of a 32-bit counter. */
    uint64_t (*ticks)(void);
    uint32_t ticks_hz;

    /* Each returns a tensor in the model's order, and its size, or NULL past the last one. */
    void *(*input)(int index, size_t *bytes);
    const void *(*output)(int index, size_t *bytes);

    /* Runs one inference, and returns 0 if it worked. */
    int (*run)(void);

    /* The rest may be left out. */

    /* Room for a copy of the inputs, for an engine that overwrites them as it runs. */
    void *spare;
    size_t spare_bytes;
    /* For --per-op: runs one of the model's operators, which are numbered in the file's order. */
    void (*run_layer)(int index);
    int layers;
    /* Tells more through `mprof_fact`, such as "stack_bytes". */
    void (*tell_facts)(const struct mprof_runner *runner);
    /* For a model with state: clears that, so that the items of a data set do not mix. */
    void (*reset)(void);
};

/* Extends a 32-bit counter. It must be called at least once between two wraps. */
static inline uint64_t mprof_widen(uint64_t *total, uint32_t count) {
    *total += (uint32_t)(count - (uint32_t)*total);
    return *total;
}

/* A line on its way in or out. Its checksum is Fletcher's, modulo 256. */
struct mprof_line {
    void (*write_byte)(uint8_t byte);
    uint8_t (*read_byte)(void);
    uint8_t sum, sum_of_sums;
};

static inline void mprof_count(struct mprof_line *line, uint8_t byte) {
    line->sum = (uint8_t)(line->sum + byte);
    line->sum_of_sums = (uint8_t)(line->sum_of_sums + line->sum);
}

static inline void mprof_put(struct mprof_line *line, const char *text) {
    for (; *text; text++) {
        mprof_count(line, (uint8_t)*text);
        line->write_byte((uint8_t)*text);
    }
}

static inline void mprof_put_byte(struct mprof_line *line, uint8_t byte) {
    const char *digits = "0123456789abcdef";
    const char text[] = {digits[byte >> 4], digits[byte & 15], 0};
    mprof_put(line, text);
}

static inline void mprof_put_number(struct mprof_line *line, uint64_t number) {
    mprof_put(line, " 0x");
    for (int shift = number >> 32 ? 56 : 24; shift >= 0; shift -= 8)
        mprof_put_byte(line, (uint8_t)(number >> shift));
}

static inline struct mprof_line mprof_begin(const struct mprof_runner *runner, const char *words) {
    struct mprof_line line = {runner->write_byte, runner->read_byte, 0, 0};
    mprof_put(&line, "@mprof ");
    mprof_put(&line, words);
    return line;
}

static inline void mprof_end(struct mprof_line *line) {
    const struct mprof_line said = *line;
    mprof_put(line, "*");
    mprof_put_byte(line, said.sum_of_sums);
    mprof_put_byte(line, said.sum);
    mprof_put(line, "\n");
}

/* Sends a line of some words, and then of a text if there is one. */
static inline void mprof_say(const struct mprof_runner *runner, const char *words,
                             const char *text) {
    struct mprof_line line = mprof_begin(runner, words);
    mprof_put(&line, text ? text : "");
    mprof_end(&line);
}

static inline void mprof_say_number(const struct mprof_runner *runner, const char *words,
                                    uint64_t number) {
    struct mprof_line line = mprof_begin(runner, words);
    mprof_put_number(&line, number);
    mprof_end(&line);
}

static inline void mprof_fact(const struct mprof_runner *runner, const char *key, uint64_t value) {
    struct mprof_line line = mprof_begin(runner, "fact ");
    mprof_put(&line, key);
    mprof_put_number(&line, value);
    mprof_end(&line);
}

/* For a fault handler: tells the faulting address and the CFSR, and relies on no other state. */
static inline void mprof_fault(void (*write_byte)(uint8_t), uint32_t address, uint32_t status) {
    struct mprof_line line = {write_byte, NULL, 0, 0};
    mprof_put(&line, "@mprof fault");
    mprof_put_number(&line, address);
    mprof_put_number(&line, status);
    mprof_end(&line);
}

/* Reads up to a space, a star or the line's end, and leaves that in `last`. It keeps the last eight
 * hexadecimal digits as a number, and puts all of them into `data` if there is room. */
static inline uint32_t mprof_get(struct mprof_line *line, uint8_t *last, uint8_t *data,
                                 size_t room) {
    uint32_t number = 0;
    for (size_t digits = 0; *last != '\n'; digits++) {
        *last = line->read_byte();
        if (*last == '*' || *last == '\n')
            break;
        mprof_count(line, *last);
        if (*last == ' ')
            break;
        number = number << 4 | (uint32_t)((*last + (*last > '9' ? 9 : 0)) & 15);
        if (digits % 2 && digits / 2 < room)
            data[digits / 2] = (uint8_t)number;
    }
    return number;
}

/* Copies the inputs to the spare room, or back. Returns whether they fit there. */
static inline int mprof_copy_inputs(const struct mprof_runner *runner, int is_saving) {
    uint8_t *input, *spare = (uint8_t *)runner->spare;
    size_t bytes, total = 0;
    for (int index = 0; runner->input(index, &bytes); index++)
        total += bytes;
    if (total > runner->spare_bytes)
        return 0;
    for (int index = 0; (input = (uint8_t *)runner->input(index, &bytes)); index++) {
        for (size_t n = 0; n < bytes; n++)
            (is_saving ? spare : input)[n] = (is_saving ? input : spare)[n];
        spare += bytes;
    }
    return 1;
}

/* Times a layer, or with -1 an inference, less what reading the clock takes. */
static inline void mprof_time(const struct mprof_runner *runner, int layer) {
    int status = 0;
    const uint64_t before = runner->ticks(), start = runner->ticks();
    if (layer < 0)
        status = runner->run();
    else
        runner->run_layer(layer);
    const uint64_t spent = runner->ticks() - start, reading = start - before;
    if (status)
        mprof_say_number(runner, "error failed the inference returned", (uint32_t)status);
    else
        mprof_say_number(runner, "ticks", spent > reading ? spent - reading : 0);
}

static inline void mprof_describe(const struct mprof_runner *runner, uint32_t token) {
    size_t bytes;
    mprof_say_number(runner, "start 1", token);
    mprof_say(runner, "fact runtime ", runner->runtime);
    if (runner->runtime_version)
        mprof_say(runner, "fact runtime_version ", runner->runtime_version);
    mprof_fact(runner, "ticks_hz", runner->ticks_hz);
    mprof_fact(runner, "layers", runner->run_layer ? (uint32_t)runner->layers : 0);
    mprof_fact(runner, "resets", runner->reset != NULL);
    for (int index = 0; runner->input(index, &bytes); index++)
        mprof_say_number(runner, "input", bytes);
    if (runner->tell_facts)
        runner->tell_facts(runner);
}

static inline void mprof_send_outputs(const struct mprof_runner *runner) {
    const uint8_t *output;
    size_t bytes;
    for (int index = 0; (output = (const uint8_t *)runner->output(index, &bytes)); index++) {
        struct mprof_line line = mprof_begin(runner, "data ");
        for (size_t n = 0; n < bytes; n++)
            mprof_put_byte(&line, output[n]);
        mprof_end(&line);
    }
}

enum mprof_command {
    MPROF_HELLO = 1,
    MPROF_INPUT,
    MPROF_SAVE,
    MPROF_RUN,
    MPROF_OUTPUTS,
    MPROF_LAYERS,
    MPROF_RESET
};

/* Reads one command, and answers it. */
static inline void mprof_answer(const struct mprof_runner *runner) {
    struct mprof_line line = {runner->write_byte, runner->read_byte, 0, 0};
    uint8_t last = 0;
    size_t bytes = 0;
    const uint32_t command = mprof_get(&line, &last, NULL, 0);
    if (last == '\n')
        return;
    const uint32_t number = mprof_get(&line, &last, NULL, 0);
    const uint32_t offset = mprof_get(&line, &last, NULL, 0);
    uint8_t *input = NULL;
    for (uint32_t index = 0; command == MPROF_INPUT && index <= number; index++)
        if (!(input = (uint8_t *)runner->input((int)index, &bytes)))
            break;
    const size_t room = input && offset < bytes ? bytes - offset : 0;
    mprof_get(&line, &last, room ? input + offset : NULL, room);
    const uint32_t expected = (uint32_t)line.sum_of_sums << 8 | line.sum;
    if (last != '*' || mprof_get(&line, &last, NULL, 0) != expected) {
        mprof_say(runner, "garbled", NULL);
    } else if (command == MPROF_HELLO) {
        mprof_describe(runner, number);
    } else if (command == MPROF_SAVE) {
        mprof_fact(runner, "keeps_inputs", (uint32_t)mprof_copy_inputs(runner, 1));
    } else if (command == MPROF_RESET && runner->reset) {
        runner->reset();
    } else if (command == MPROF_OUTPUTS) {
        mprof_send_outputs(runner);
    } else if (command == MPROF_RUN) {
        for (uint32_t n = 0; n < number; n++) {
            mprof_copy_inputs(runner, 0);
            mprof_time(runner, -1);
        }
    } else if (command == MPROF_LAYERS && runner->run_layer) {
        mprof_copy_inputs(runner, 0);
        for (int layer = 0; layer < runner->layers; layer++)
            mprof_time(runner, layer);
    }
    mprof_say(runner, "ready", NULL);
}

static inline void mprof_serve(const struct mprof_runner *runner) {
    mprof_say(runner, "boot", NULL);
    for (;;)
        mprof_answer(runner);
}

#endif
