// The clock around an inference, by the same method as runners/host/timing.py.
#pragma once

#include "job.h"

int64_t now_ns(void);

int64_t lesser(int64_t left, int64_t right);

// Time the first inference, which pays for lazy set-up.
void time_first(const Job *job, void (*infer)(void));

// Warm up, then time the inferences that count.
void time_rest(void);

// Warm up, then time inferences in each turn that the conductor gives.
void time_in_turns(void);
