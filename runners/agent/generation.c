#include "generation.h"

#include "channel.h"
#include "decoder.h"
#include "timing.h"

#define REPORT_EVERY_NS INT64_C(2000000000)

enum { WARMUP_TOKENS = 8, MIN_FILL_TOKENS = 128 };

static const Job *job;
static const int64_t *filler, *prompt;

static void stay_alive(void) {
    static int64_t due;
    if (now_ns() >= due) {
        send_line("alive");
        due = now_ns() + REPORT_EVERY_NS;
    }
}

// Feed tokens in as few calls as the model allows.
static int64_t feed(const int64_t *tokens, int64_t count) {
    int64_t size = job->chunk ? job->chunk : count, token = 0;
    for (int64_t done = 0; done < count; done += size)
        token = decoder_feed(tokens + done, lesser(size, count - done));
    return token;
}

// Start a sequence, with the job's depth of tokens in the cache.
static void fill(void) {
    int64_t size = job->prompt > MIN_FILL_TOKENS ? job->prompt : MIN_FILL_TOKENS;
    decoder_restart();
    for (int64_t done = 0; done < job->depth; done += size) {
        feed(filler + done, lesser(size, job->depth - done));
        stay_alive();
    }
}

// Generate a few tokens from the prompt alone, and return the time to the first.
static int64_t warm_up(void) {
    decoder_restart();
    int64_t start = now_ns();
    decoder_encode();
    int64_t token = feed(prompt, job->prompt), first_ns = now_ns() - start;
    for (int64_t i = 0; i < lesser(WARMUP_TOKENS, job->generate - 1); i++)
        token = decoder_feed(&token, 1);
    stay_alive();
    return first_ns;
}

static void generate(int64_t *tokens, int64_t *times_ns) {
    fill();
    int64_t start = now_ns();
    decoder_encode();
    int64_t encoded = now_ns();
    tokens[0] = feed(prompt, job->prompt);
    int64_t prefill_ns[] = {encoded - start, now_ns() - encoded};
    for (int64_t i = 1; i < job->generate; i++) {
        stay_alive();
        int64_t before = now_ns();
        tokens[i] = decoder_feed(&tokens[i - 1], 1);
        times_ns[i - 1] = now_ns() - before;
    }
    send_figures("prefill", prefill_ns, COUNT(prefill_ns), ' ');
    send_figures("samples", times_ns, (size_t)job->generate - 1, ' ');
}

static void measure(void) {
    bool is_fixed = job->warmup_runs != UNSET;
    int64_t start = now_ns(), count = 0;
    send_line("first %lld", (long long)warm_up());
    for (; is_fixed ? count < job->warmup_runs : now_ns() - start < job->warmup_min_ns; count++)
        warm_up();
    send_line("warmup %lld %s", (long long)count, is_fixed ? "fixed" : "short");

    int64_t *tokens = allocate((size_t)job->generate, sizeof *tokens);
    int64_t *times_ns = allocate((size_t)job->generate, sizeof *times_ns);
    start = now_ns();
    count = 0;
    do {
        generate(tokens, times_ns);
    } while (job->runs == UNSET ? now_ns() - start < job->min_ns : ++count < job->runs);
    send_figures("tokens", tokens, (size_t)job->generate, ' ');
}

static void prefill_again(void) {
    decoder_rewind();
    feed(prompt, job->prompt);
}

static int64_t first_token;

static void decode_next(void) {
    static int64_t step, token;
    if (step++ % (job->generate - 1) == 0) {
        decoder_rewind();
        token = first_token;
    }
    token = decoder_feed(&token, 1);
}

static void repeat(void) {
    bool decodes = strcmp(job->repeat, "decode") == 0;
    fill();
    decoder_encode();
    if (decodes)
        first_token = feed(prompt, job->prompt);
    decoder_mark();
    time_first(job, decodes ? decode_next : prefill_again);
    time_rest();
}

// Write the logits after each token of each set, starting each from an empty cache.
static void write_logits(const Engine *engine) {
    int64_t size = job->chunk ? job->chunk : job->prompt;
    for (int64_t set = 0; set < job->sets; set++) {
        if (set)
            engine->next_inputs(job);
        int64_t *tokens = decoder_given_tokens(), shape[2] = {0};
        Tensor logits = {0};
        FILE *file = open_output(job->outputs, 0, set > 0);
        decoder_restart();
        for (int64_t done = 0; done < job->prompt; done += size) {
            decoder_feed(tokens + done, lesser(size, job->prompt - done));
            const void *data = decoder_logits(&logits);
            write_exactly(file, data, element_count(&logits) * logits.type->bytes);
            shape[0] += logits.shape[0];
            shape[1] = logits.shape[1];
        }
        logits.shape = shape;
        close_output(file, 0, &logits);
        free(tokens);
    }
}

void run_generation(const Job *the_job, const Engine *engine) {
    job = the_job;
    filler = decoder_given_tokens();
    prompt = filler + job->depth;
    if (job->sets)
        write_logits(engine);
    else if (job->repeat)
        repeat();
    else
        measure();
}

void check_logits(void) {
    Tensor logits;
    const char *data = decoder_logits(&logits);
    Tensor row = {.type = logits.type, .rank = 1, .shape = &logits.shape[1]};
    size_t before = element_count(&logits) - element_count(&row);
    report_non_finite(0, &row, data + before * logits.type->bytes);
}
