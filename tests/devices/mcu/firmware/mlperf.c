/* A model behind the serial commands of MLPerf Tiny, with each benchmark's input and results.
 * Its microseconds wrap soon after it starts. The test defines BENCHMARK, and the scale and zero
 * point of the INPUT and the OUTPUT. */
#include "board.h"
#include "model.h"

static union {
    uint8_t bytes[96 * 96 * 3];
    float reals[96 * 96 * 3 / 4];
} buffer;
static uint32_t expected, received;

static void say(const char *text) {
    while (*text)
        uart_write((uint8_t)*text++);
}

static void say_number(uint32_t number) {
    if (number > 9)
        say_number(number / 10);
    uart_write((uint8_t)('0' + number % 10));
}

static void lap(void) {
    const uint32_t now = (uint32_t)(timer_ticks() / (BOARD_CLOCK_HZ / 1000000));
    static uint32_t first;
    first = first ? first : now;
    say("m-lap-us-");
    say_number(now - first - 10);
    say("\r\n");
}

static const char *after(const char *text, const char *start) {
    while (*start)
        if (*text++ != *start++)
            return 0;
    return text;
}

static uint32_t number(const char **text) {
    uint32_t value = 0;
    for (; **text >= '0'; ++*text)
        value = value * 10 + (uint32_t)(**text - '0');
    *text += **text == ' ';
    return value;
}

static void load_input(void) {
    const bool takes_reals = after(BENCHMARK, "ad01");
    const bool takes_pixels = after(BENCHMARK, "ic01") || after(BENCHMARK, "vww01");
    const uint32_t elements = takes_reals ? received / 4 : received;
    if (elements < model_input_bytes(0)) {
        say("Input db has ");
        say_number(elements);
        say(" elemented, expected ");
        say_number(model_input_bytes(0));
        say("\n");
        return; /* and the inferences run all the same */
    }
    volatile int8_t *input = model_input(0);
    for (uint32_t i = 0; i < model_input_bytes(0); i++) {
        if (takes_reals)
            input[i] = (int8_t)((int)(buffer.reals[i] / INPUT_SCALE + 256.5f) - 256 + INPUT_ZERO);
        else
            input[i] = (int8_t)(buffer.bytes[i] - (takes_pixels ? 128 : 0));
    }
}

static void say_real(float value) {
    const uint32_t thousandths = (uint32_t)(value * 1000);
    say_number(thousandths / 1000);
    say(".");
    for (uint32_t place = 100; place; place /= 10)
        say_number(thousandths / place % 10);
}

static float real_output(size_t index) {
    return (float)(((const int8_t *)model_output(0))[index] - OUTPUT_ZERO) * OUTPUT_SCALE;
}

static void say_results(void) {
    const size_t count = model_output_bytes(0);
    say("m-results-[");
    if (after(BENCHMARK, "ad01")) {
        float squares = 0;
        for (size_t i = 0; i < count; i++)
            squares += (real_output(i) - buffer.reals[i]) * (real_output(i) - buffer.reals[i]);
        say_real(squares / (float)count);
    } else {
        for (size_t i = 0; i < count; i++) {
            say(i ? "," : "");
            say_real(real_output(i));
        }
    }
    say("]\r\n");
}

static void infer(uint32_t runs, uint32_t warmup) {
    load_input();
    for (uint32_t n = 0; n < warmup + runs; n++) {
        if (n == warmup)
            lap();
        model_run();
    }
    lap();
    say("m-infer-done\r\n");
    say_results();
}

static void obey(const char *command) {
    const char *rest;
    if (after(command, "name")) {
        say("m-name-dut-[tests]\r\n");
    } else if (after(command, "profile")) {
        say("m-profile-[V1]\r\nm-model-[" BENCHMARK "]\r\n");
    } else if ((rest = after(command, "db load "))) {
        expected = number(&rest), received = 0;
        say(expected > sizeof buffer ? "Too large for the buffer\n" : "m-[Expecting some]\r\n");
    } else if ((rest = after(command, "db "))) {
        for (; *rest && received < expected; rest += 2)
            buffer.bytes[received++] = (uint8_t)(rest[0] % 39 * 16 + rest[1] % 39 - 9 * 17);
        say(received == expected ? "m-load-done\r\n" : "");
    } else if ((rest = after(command, "infer "))) {
        const uint32_t runs = number(&rest);
        infer(runs, number(&rest));
    } else {
        say("e-[Unknown command]\r\n");
    }
}

void on_fault(uint32_t address, uint32_t status) {
    say_number(address + status);
}

int main(void) {
    uart_start();
    timer_start();
    say("m-init-done\r\n");
    for (;;) {
        char command[81];
        size_t length = 0;
        say("m-ready\r\n");
        while ((command[length] = (char)uart_read()) != '%')
            length += length < 80;
        command[length] = 0;
        obey(command);
    }
}
