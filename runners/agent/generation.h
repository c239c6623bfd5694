// Greedy generation, by the same method as runners/host/generation.py.
#pragma once

#include "engine.h"

// Time whole generations, repeat one phase, or write a text's logits, as the job says.
void run_generation(const Job *job, const Engine *engine);

// Tell the host if the last token's logits hold NaN or infinity.
void check_logits(void);
