// The runner for a phone or a board: load one model, time it, and print the raw samples.

#include "channel.h"
#include "conductor.h"
#include "decoder.h"
#include "engine.h"
#include "generation.h"
#include "timing.h"
#include "watch.h"

static Job job;
static const Engine *engine;
static int64_t calls, counted_elements;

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

// Run one inference of a stream. After the first, the carried inputs are the last outputs.
static void infer_in_stream(void) {
    for (size_t i = 0; calls && i < job.carry_count; i++)
        engine->carry(&job, job.carries[i]);
    engine->infer();
    calls++;
    if (job.count_output != UNSET && engine->output_size)
        counted_elements += (int64_t)engine->output_size((size_t)job.count_output);
}

static void run_sets(void) {
    for (int64_t set = 0; set < job.sets; set++) {
        if (set && job.reload)
            engine->load(&job);
        if (set)
            engine->next_inputs(&job);
        infer_in_stream();
        engine->write_outputs(job.outputs, set > 0);
    }
}

static void time_model(void) {
    bool is_stream = job.carry_count || job.count_output != UNSET;
    time_first(&job, is_stream ? infer_in_stream : engine->infer);
    if (job.outputs)
        engine->write_outputs(job.outputs, false);
    if (job.turn_ns)
        time_in_turns();
    else
        time_rest();
    if (counted_elements)
        send_line("fact output_elements %lld", (long long)(counted_elements / calls));
}

int main(int count, char **words) {
    if (count > 1 && strcmp(words[1], CONDUCT) == 0)
        conduct(count, words);
    if (count > 2 && strcmp(words[1], WATCH) == 0)
        watch(words + 2);
    send_line("start 1");
    job = parse_job(count, words);
    engine = engine_named(job.runtime);
    if (job.feed_count && engine != &onnxruntime_engine)
        fail("unsupported", "Only onnxruntime generates.");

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
    if (job.feed_count)
        decoder_load(&job);
    send_line("load %lld", (long long)(now_ns() - start));

    if (job.feed_count)
        run_generation(&job, engine);
    else if (job.sets)
        run_sets();
    else
        time_model();
    send_peak_rss("peak_rss_bytes");
    if (job.feed_count)
        check_logits();
    else if (!job.sets && !job.profile)
        engine->check_outputs();
    if (job.profile)
        engine->write_profile(&job);
    if (!job_uses(&job, "cpu"))
        engine->report_placement(&job);
    send_line("done");
    _exit(0); // a runtime's destructors can be slow or crash, and by now everything has been said
}
