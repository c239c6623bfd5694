// What the agent needs of an inference engine. Each on_*.c file has one.
#pragma once

#include "job.h"

typedef struct {
    const char *name;
    // Find the functions in the runtime's library, and do whatever is not part of loading a model.
    void (*start)(const Job *job, void *library);
    void (*load)(const Job *job);
    // Run one inference, up to where its outputs can be read.
    void (*infer)(void);
    // Read the next tensor of each input. `start` has read the first.
    void (*next_inputs)(const Job *job);
    void (*write_outputs)(const char *folder, bool add);
    // Give each output of the last inference to `report_non_finite`.
    void (*check_outputs)(void);
    // Write what the profiler has recorded (docs/reference/runner-protocol.md).
    void (*write_profile)(const Job *job);
    // Say what an accelerator left to the CPU. It comes last, so it may undo the rest.
    void (*report_placement)(const Job *job);
    // Make an output of the last inference an input of the next.
    void (*carry)(const Job *job, Carry carry);
    // Count the elements of an output of the last inference. Null where its shape cannot change.
    size_t (*output_size)(size_t index);
} Engine;

extern const Engine onnxruntime_engine, litert_engine;

// Return a function of a library, or fail as "unsupported".
void *require_symbol(void *library, const char *name);
