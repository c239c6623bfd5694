#include "channel.h"

enum { LONGEST_TEXT = 4200, LONGEST_ERROR = 1900, LONGEST_FIGURE = 21 };

// ADB merges a runtime's chatter into this stream, perhaps with no end of line. So each of our
// lines starts with one.
static const char prefix[] = "\n@mprof ";

static void write_all(const char *data, size_t size) {
    while (size) {
        long written = write(1, data, size);
        if (written <= 0)
            _exit(1); // nobody is listening
        data += written;
        size -= (size_t)written;
    }
}

void send_text(const char *text) {
    write_all(text, strlen(text));
}

void send_line(const char *format, ...) {
    char line[sizeof prefix + LONGEST_TEXT];
    size_t length = sizeof prefix - 1;
    memcpy(line, prefix, length);
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(line + length, LONGEST_TEXT, format, arguments);
    va_end(arguments);
    for (; line[length]; length++)
        if (line[length] == '\n' || line[length] == '\r')
            line[length] = ' ';
    line[length++] = '\n';
    write_all(line, length);
}

void send_figures(const char *start, const int64_t *figures, size_t count, char separator) {
    size_t size = LONGEST_TEXT + count * LONGEST_FIGURE;
    char *line = allocate(size, 1);
    size_t length = (size_t)snprintf(line, size, "%s%s %s", prefix, start, count ? "" : "- ");
    for (size_t i = 0; i < count; i++)
        length += (size_t)snprintf(line + length, size - length, "%lld%c", (long long)figures[i],
                                   separator);
    line[length - 1] = '\n';
    write_all(line, length);
    free(line);
}

void fail(const char *status, const char *format, ...) {
    char message[LONGEST_ERROR];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    send_line("error %s %s", status, message);
    _exit(1);
}

void *allocate(size_t count, size_t size) {
    void *memory = calloc(count ? count : 1, size);
    if (!memory)
        fail("out_of_memory", "%zu bytes cannot be allocated.", count * size);
    return memory;
}
