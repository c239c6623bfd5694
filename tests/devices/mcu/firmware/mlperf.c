/* A model behind the serial commands of MLPerf Tiny. Its microseconds wrap soon after it starts. */
#include "board.h"
#include "model.h"

static uint8_t buffer[1024];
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

static void infer(uint32_t runs, uint32_t warmup) {
    for (uint32_t n = 0; n < warmup + runs; n++) {
        for (uint32_t i = 0; i < received; i++)
            ((volatile uint8_t *)model_input(0))[i] = buffer[i];
        if (n == warmup)
            lap();
        model_run();
    }
    lap();
    say("m-infer-done\r\nm-results-[");
    for (size_t i = 0; i < model_output_bytes(0); i++) {
        const uint32_t thousandths = (uint32_t)(((int8_t *)model_output(0))[i] + 128) * 1000 / 256;
        say(i ? "," : "");
        say_number(thousandths);
        say("e-3");
    }
    say("]\r\n");
}

static void obey(const char *command) {
    const char *rest;
    if (after(command, "name")) {
        say("m-name-dut-[tests]\r\n");
    } else if (after(command, "profile")) {
        say("m-profile-[V1]\r\nm-model-[kws01]\r\n");
    } else if ((rest = after(command, "db load "))) {
        expected = number(&rest), received = 0;
        say(expected > sizeof buffer ? "Too large for the buffer\n" : "m-[Expecting some]\r\n");
    } else if ((rest = after(command, "db "))) {
        for (; *rest && received < expected; rest += 2)
            buffer[received++] = (uint8_t)(rest[0] % 39 * 16 + rest[1] % 39 - 9 * 17);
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
