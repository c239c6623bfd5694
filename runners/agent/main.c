// The runner for a phone or a board: load one model, time it, and print the raw samples.

#include "channel.h"
#include "conductor.h"
#include "engine.h"
#include "timing.h"

void *require_symbol(void *library, const char *name) {
    void *symbol = dlsym(library, name);
    if (!symbol)
        fail("unsupported", "The runtime's library has no %s.", name);
    return symbol;
}

static void send_peak_rss(const char *key) {
    static const char label[] = "VmHWM:";
    char line[256];
    FILE *status = fopen("/proc/self/status", "r");
    while (status && fgets(line, sizeof line, status))
        if (strncmp(line, label, sizeof label - 1) == 0)
            send_line("fact %s %lld", key, 1024 * strtoll(line + sizeof label - 1, NULL, 10));
    if (status)
        fclose(status);
}

static const Engine *engine_named(const char *name) {
    const Engine *engines[] = {&onnxruntime_engine, &litert_engine};
    for (size_t i = 0; i < COUNT(engines); i++)
        if (strcmp(engines[i]->name, name) == 0)
            return engines[i];
    fail("unsupported", "The agent has no runtime %s.", name);
}

static void run_sets(const Job *job, const Engine *engine) {
    for (int64_t set = 0; set < job->sets; set++) {
        if (set && job->reload)
            engine->load(job);
        if (set)
            engine->next_inputs(job);
        engine->infer();
        engine->write_outputs(job->outputs, set > 0);
    }
}

int main(int count, char **words) {
    if (count > 1 && strcmp(words[1], CONDUCT) == 0)
        conduct(count, words);
    send_line("start 1");
    Job job = parse_job(count, words);
    const Engine *engine = engine_named(job.runtime);

    // Models are private, and an uploader thread would disturb the timings.
    setenv("ORT_DISABLE_TELEMETRY", "1", 1);
    void *library = dlopen(job.library, RTLD_NOW);
    if (!library)
        fail("failed", "%s", dlerror());
    send_line("fact runtime %s", engine->name);
    engine->start(&job, library);
    send_peak_rss("baseline_rss_bytes");

    int64_t start = now_ns();
    engine->load(&job);
    send_line("load %lld", (long long)(now_ns() - start));

    if (job.sets) {
        run_sets(&job, engine);
    } else {
        time_first(&job, engine->infer);
        if (job.outputs)
            engine->write_outputs(job.outputs, false);
        if (job.turn_ns)
            time_in_turns();
        else
            time_rest();
    }
    send_peak_rss("peak_rss_bytes");
    if (!job.sets && !job.profile)
        engine->check_outputs();
    if (job.profile)
        engine->write_profile(&job);
    if (!job_uses(&job, "cpu"))
        engine->report_placement(&job);
    send_line("done");
    _exit(0); // a runtime's destructors can be slow or crash, and by now everything has been said
}
