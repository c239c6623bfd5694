// Empty stand-ins for libc.so and libdl.so. They only tell the linker which names exist there.

#define STUB(name)                                                                                 \
    void name(void) {                                                                              \
    }

// clang-format off
#ifdef LIBDL
STUB(dlopen) STUB(dlsym) STUB(dlerror)
#else
STUB(__libc_init)
STUB(fopen) STUB(fread) STUB(fwrite) STUB(fgets) STUB(fseek) STUB(ftell) STUB(fclose)
STUB(rename) STUB(snprintf) STUB(vsnprintf)
STUB(calloc) STUB(realloc) STUB(free) STUB(qsort) STUB(setenv) STUB(strtod) STUB(strtoll)
STUB(memcpy) STUB(memset) STUB(strchr) STUB(strcmp) STUB(strncmp) STUB(strstr)
STUB(clock_gettime) STUB(nanosleep) STUB(write) STUB(_exit)
STUB(fdopen) STUB(strlen) STUB(read) STUB(close) STUB(dup2) STUB(pipe2)
STUB(fork) STUB(execvp) STUB(getpid) STUB(getppid) STUB(kill) STUB(waitpid) STUB(prctl)
STUB(sched_getcpu) STUB(sched_getaffinity) STUB(sched_setaffinity) STUB(wait4)
#endif
