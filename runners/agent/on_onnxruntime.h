// The parts of the onnxruntime engine that the decoder uses too.
#pragma once

#include "job.h"
#include "onnxruntime_api.h"

#define DECLARE_ENTRY(position, result, name, ...) result (*name)(__VA_ARGS__);

typedef struct {
    BASIC_ENTRIES(DECLARE_ENTRY)
    PLACEMENT_ENTRIES(DECLARE_ENTRY)
} Entries;

// A loaded file, with the names of its inputs and outputs.
typedef struct {
    Handle handle;
    char **input_names, **output_names;
    size_t input_count, output_count;
} Session;

extern Entries ort;

// Fail if a call has failed.
void ort_check(Status status);

Session ort_open(const Job *job, const char *path);

// Return the session of the job's model, which the engine has loaded.
Session ort_model(void);

// Return the value that the engine read from the input file of that name.
Handle ort_given(const char *name);

// Return a new value, whose elements are not set.
Handle ort_create(const Tensor *tensor);

void *ort_data(Handle value);

// Return a value's type and shape. The caller frees the shape.
Tensor ort_describe(Handle value);
