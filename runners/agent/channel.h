// The agent's lines to the host (docs/reference/runner-protocol.md).
#pragma once

#include "system.h"

#define FORMAT(position) __attribute__((format(printf, position, position + 1)))

FORMAT(1) void send_line(const char *format, ...);

// Pass on a part of another process's output, as it is.
void send_text(const char *text);

// Send a line of a word and any number of figures. A scalar's shape, which has none, is "-".
void send_figures(const char *start, const int64_t *figures, size_t count, char separator);

// Send the last line and end. The status is "failed", "unsupported" or "out_of_memory".
FORMAT(2) _Noreturn void fail(const char *status, const char *format, ...);

// Return zeroed memory, or fail. Little is ever freed, since a process runs one model.
void *allocate(size_t count, size_t size);
