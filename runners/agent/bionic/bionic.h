// The part of Android's C library that the agent uses, so that building it needs no NDK.
// A function added here goes in stubs.c too. All are in Android 5.
#pragma once

typedef struct FILE FILE;
struct timespec {
    long tv_sec;
    long tv_nsec;
};
struct rusage {
    long times[4];
    long ru_maxrss;
    long counts[13];
};

#define SEEK_END 2
#define CLOCK_MONOTONIC 1
#define O_CLOEXEC 02000000
#define PR_SET_PDEATHSIG 1
#define SIGKILL 9
#define SIGCONT 18
#define SIGSTOP 19
#ifdef __LP64__
#define RTLD_NOW 2
#else
#define RTLD_NOW 0 // 2 is RTLD_GLOBAL here
#endif

void *dlopen(const char *path, int flags);
void *dlsym(void *library, const char *name);
char *dlerror(void);

FILE *fopen(const char *path, const char *mode);
FILE *fdopen(int descriptor, const char *mode);
size_t fread(void *data, size_t size, size_t count, FILE *file);
size_t fwrite(const void *data, size_t size, size_t count, FILE *file);
char *fgets(char *line, int size, FILE *file);
int fseek(FILE *file, long offset, int origin);
long ftell(FILE *file);
int fclose(FILE *file);
int rename(const char *from, const char *to);
int snprintf(char *text, size_t size, const char *format, ...);
int vsnprintf(char *text, size_t size, const char *format, va_list arguments);

void *calloc(size_t count, size_t size);
void *realloc(void *memory, size_t size);
void free(void *memory);
void qsort(void *items, size_t count, size_t size, int (*compare)(const void *, const void *));
int setenv(const char *name, const char *value, int overwrite);
double strtod(const char *text, char **end);
long long strtoll(const char *text, char **end, int base);

void *memcpy(void *to, const void *from, size_t size);
void *memset(void *memory, int value, size_t size);
char *strchr(const char *text, int character);
int strcmp(const char *left, const char *right);
size_t strlen(const char *text);
int strncmp(const char *left, const char *right, size_t size);
char *strstr(const char *text, const char *part);

int clock_gettime(int clock, struct timespec *time);
int nanosleep(const struct timespec *wanted, struct timespec *left);
long write(int descriptor, const void *data, size_t size);
long read(int descriptor, void *data, size_t size);
int close(int descriptor);
int dup2(int from, int to);
int pipe2(int descriptors[2], int flags);
_Noreturn void _exit(int status);

int fork(void);
int execvp(const char *program, char *const *words);
int getpid(void);
int getppid(void);
int kill(int pid, int signal);
int waitpid(int pid, int *status, int options);
int wait4(int pid, int *status, int options, struct rusage *usage);
int prctl(int option, ...);
int sched_getcpu(void);
int sched_getaffinity(int pid, size_t size, void *cores);
int sched_setaffinity(int pid, size_t size, const void *cores);
