#include "job.h"

#include "channel.h"

// End the text at a separator, and return what follows it.
static char *cut(char *text, char separator) {
    char *found = strchr(text, separator);
    if (!found)
        fail("failed", "\"%s\" lacks a '%c'.", text, separator);
    *found = '\0';
    return found + 1;
}

static char *percent_decoded(char *text) {
    char *to = text;
    for (const char *from = text; *from; from++) {
        if (from[0] == '%' && from[1] && from[2]) {
            *to++ = (char)strtoll((char[]){from[1], from[2], '\0'}, NULL, 16);
            from += 2;
        } else {
            *to++ = *from;
        }
    }
    *to = '\0';
    return text;
}

// Read NAME:DTYPE:SHAPE, and return what follows the colon after it.
static char *parse_tensor(char *name, Tensor *tensor) {
    char *type = cut(name, ':'), *shape = cut(type, ':'), *rest = cut(shape, ':');
    *tensor = (Tensor){.name = percent_decoded(name), .type = type_named(type)};
    tensor->shape = allocate((size_t)(rest - shape), sizeof *tensor->shape);
    for (char *size = shape; size < rest && *size != '-'; size++)
        tensor->shape[tensor->rank++] = strtoll(size, &size, 10);
    return rest;
}

static Tensor parse_input(char *text) {
    Tensor input;
    const char *path = parse_tensor(text, &input);
    input.file = open_file(path, "rb");
    return input;
}

static Feed parse_feed(char *text) {
    Feed feed;
    char *role = parse_tensor(text, &feed.tensor);
    feed.source = percent_decoded(cut(role, ':'));
    feed.role = role;
    return feed;
}

static Carry parse_carry(char *output) {
    const char *input = cut(output, ':');
    return (Carry){(size_t)strtoll(output, NULL, 10), (size_t)strtoll(input, NULL, 10)};
}

static void parse_flag(Job *job, const char *flag, char *value) {
    const struct {
        const char *flag;
        const char **text;
        int64_t *number;
    } plain[] = {
        {"--runtime", .text = &job->runtime},
        {"--library", .text = &job->library},
        {"--model", .text = &job->model},
        {"--outputs", .text = &job->outputs},
        {"--profile", .text = &job->profile},
        {"--accelerator", .text = &job->accelerator},
        {"--accelerator-path", .text = &job->accelerator_path},
        {"--threads", .number = &job->threads},
        {"--transfer", .number = &job->transfer},
        {"--sets", .number = &job->sets},
        {"--reload", .number = &job->reload},
        {"--warmup-runs", .number = &job->warmup_runs},
        {"--warmup-min-ns", .number = &job->warmup_min_ns},
        {"--warmup-max-ns", .number = &job->warmup_max_ns},
        {"--runs", .number = &job->runs},
        {"--min-runs", .number = &job->min_runs},
        {"--min-ns", .number = &job->min_ns},
        {"--max-ns", .number = &job->max_ns},
        {"--interval-ns", .number = &job->interval_ns},
        {"--turn-ns", .number = &job->turn_ns},
        {"--turn-runs", .number = &job->turn_runs},
        {"--turn-lead-in-ns", .number = &job->turn_lead_in_ns},
        {"--count-output", .number = &job->count_output},
        {"--encoder", .text = &job->encoder},
        {"--first-decoder", .text = &job->first_decoder},
        {"--repeat", .text = &job->repeat},
        {"--prompt", .number = &job->prompt},
        {"--generate", .number = &job->generate},
        {"--depth", .number = &job->depth},
        {"--chunk", .number = &job->chunk},
    };
    for (size_t i = 0; i < COUNT(plain); i++) {
        if (strcmp(flag, plain[i].flag) != 0)
            continue;
        if (plain[i].text)
            *plain[i].text = value;
        else
            *plain[i].number = strtoll(value, NULL, 10);
        return;
    }
    if (strcmp(flag, "--input") == 0)
        job->inputs[job->input_count++] = parse_input(value);
    else if (strcmp(flag, "--feed") == 0)
        job->feeds[job->feed_count++] = parse_feed(value);
    else if (strcmp(flag, "--carry") == 0)
        job->carries[job->carry_count++] = parse_carry(value);
    else if (strcmp(flag, "--logits") == 0)
        job->logits = percent_decoded(value);
    else if (strcmp(flag, "--signature") == 0)
        job->signature = percent_decoded(value);
    else if (strcmp(flag, "--warmup-tolerance") == 0)
        job->warmup_tolerance = strtod(value, NULL);
    else
        fail("failed", "The agent has no flag %s.", flag);
}

Job parse_job(int count, char **words) {
    Job job = {.accelerator = "cpu",
               .threads = 1,
               .transfer = 1,
               .warmup_runs = UNSET,
               .runs = UNSET,
               .count_output = UNSET};
    job.feeds = allocate((size_t)count, sizeof *job.feeds);
    job.carries = allocate((size_t)count, sizeof *job.carries);
    job.inputs = allocate((size_t)count, sizeof *job.inputs);
    for (int i = 1; i < count; i++) {
        char *value = cut(words[i], '=');
        parse_flag(&job, words[i], value);
    }
    if (!job.runtime || !job.library || !job.model)
        fail("failed", "The agent needs --runtime, --library and --model.");
    if (job.sets && !job.outputs)
        fail("failed", "--sets needs --outputs.");
    return job;
}

bool job_uses(const Job *job, const char *accelerator) {
    return strcmp(job->accelerator, accelerator) == 0;
}
