// The agent's command line. docs/reference/runner-protocol.md describes each field's flag.
#pragma once

#include "tensors.h"

enum { UNSET = -1 };

// An input of a decoder, and how the loop fills it.
typedef struct {
    Tensor tensor;
    const char *role, *source;
} Feed;

// The position of an output that is fed back, and that of its input.
typedef struct {
    size_t output, input;
} Carry;

typedef struct {
    const char *runtime, *library, *model, *signature, *outputs, *profile;
    const char *accelerator, *accelerator_path;
    Tensor *inputs;
    size_t input_count;
    int64_t threads, transfer, sets, reload;
    int64_t warmup_runs, warmup_min_ns, warmup_max_ns;
    double warmup_tolerance;
    int64_t runs, min_runs, min_ns, max_ns, interval_ns;
    int64_t turn_ns, turn_runs, turn_lead_in_ns;
    Carry *carries;
    size_t carry_count;
    int64_t count_output;
    Feed *feeds;
    size_t feed_count;
    const char *logits, *encoder, *first_decoder, *repeat;
    int64_t prompt, generate, depth, chunk;
} Job;

// Read the flags, cutting them up in place.
Job parse_job(int count, char **words);

bool job_uses(const Job *job, const char *accelerator);
