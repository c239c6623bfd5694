// A runner's side of taking turns, as in runners/host/turns.py.
#pragma once

#include "job.h"

enum { NO_CORE = -1 };

// Return true when it is this runner's turn, and false when there are no more.
bool wait_for_turn(const Job *job, bool has_enough);
