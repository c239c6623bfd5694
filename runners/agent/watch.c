#include "watch.h"

#include "channel.h"
#include "child.h"

void watch(char **words) {
    send_line("start 1");
    Child child = start_child(words);
    char line[4096];
    while (fgets(line, sizeof line, child.output))
        send_line("log %s", line);
    int status;
    struct rusage usage;
    if (wait4(child.pid, &status, 0, &usage) < 0)
        fail("failed", "%s was lost.", words[0]);
    int signal = status & 0x7f;
    send_line("fact peak_rss_bytes %lld", 1024 * (long long)usage.ru_maxrss);
    send_line("fact exit_status %d", signal ? 128 + signal : (status >> 8) & 0xff);
    send_line("done");
    _exit(0);
}
