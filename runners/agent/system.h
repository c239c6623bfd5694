// The C library, from its own headers where the compiler has them.
#pragma once

#define _GNU_SOURCE // for pipe2, and the choice of a core

#include <stdarg.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef MPROF_BIONIC
#include "bionic/bionic.h"
#else
#include <dlfcn.h>
#include <fcntl.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>
#endif

#define COUNT(array) (sizeof(array) / sizeof *(array))
