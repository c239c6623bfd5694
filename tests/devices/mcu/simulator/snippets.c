/* Runs pieces of assembly, each as a layer. snippets.py puts them and their sizes before this. */
#include "board.h"
#include "mprof_runner.h"

extern void (*const snippets[])(const void *input, void *output);
static _Alignas(8) uint8_t in[IN_BYTES], out[OUT_BYTES];

static void *input(int index, size_t *bytes) {
    *bytes = sizeof in;
    return index ? NULL : in;
}

static const void *output(int index, size_t *bytes) {
    *bytes = sizeof out;
    return index ? NULL : out;
}

static void run_layer(int index) {
    snippets[index](in, out);
}

static int run(void) {
    for (int n = 0; n < SNIPPETS; n++)
        snippets[n](in, out + n * (OUT_BYTES / SNIPPETS));
    return 0;
}

void on_fault(uint32_t address, uint32_t status) {
    mprof_fault(uart_write, address, status);
}

int main(void) {
    static const struct mprof_runner runner = {
        .runtime = "snippets",
        .read_byte = uart_read,
        .write_byte = uart_write,
        .ticks = timer_ticks,
        .ticks_hz = BOARD_CLOCK_HZ,
        .input = input,
        .output = output,
        .run = run,
        .run_layer = run_layer,
        .layers = SNIPPETS,
    };
    board_start();
    uart_start();
    timer_start();
    mprof_serve(&runner);
    return 0;
}
