// Stands in for libcuda and libnvidia-ml, with the arguments that cuda.h and nvml.h give each call.
// CUDA's card 0 is a Turing and card 1 a Hopper, and each one's UUID is its number, 16 times over.
// STAND_IN_CUDA sets the driver's version of CUDA, and STAND_IN_CAPABILITY card 0's, as in "61".

#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

enum { SUCCESS = 0, NOT_SUPPORTED = 3, NOT_FOUND = 6, INSUFFICIENT_SIZE = 7 };
enum { MIB = 1 << 20, COMPUTE_CAPABILITY_MAJOR = 75, COMPUTE_CAPABILITY_MINOR = 76 };

typedef struct {
    unsigned pid;
    unsigned long long bytes;
    unsigned gpu_instance, compute_instance;
} Process;

typedef struct {
    unsigned long long total, free, used;
} Memory;

static int setting(const char *name, int otherwise) {
    const char *text = getenv(name);
    return text ? atoi(text) : otherwise;
}

int cuDriverGetVersion(int *version) {
    *version = setting("STAND_IN_CUDA", 13000);
    return SUCCESS;
}

int cuInit(unsigned flags) {
    return flags != 0;
}

int cuDeviceGetCount(int *count) {
    *count = 2;
    return SUCCESS;
}

int cuDeviceGet(int *device, int ordinal) {
    *device = ordinal;
    return ordinal > 1;
}

int cuDeviceGetName(char *name, int size, int device) {
    snprintf(name, (size_t)size, "%s", device ? "Hopper card" : "Turing card");
    return SUCCESS;
}

int cuDeviceGetUuid_v2(char *uuid, int device) {
    memset(uuid, device, 16);
    return SUCCESS;
}

int cuDeviceGetAttribute(int *value, int attribute, int device) {
    int capability = device ? 90 : setting("STAND_IN_CAPABILITY", 75);
    *value = attribute == COMPUTE_CAPABILITY_MAJOR ? capability / 10 : capability % 10;
    return attribute != COMPUTE_CAPABILITY_MAJOR && attribute != COMPUTE_CAPABILITY_MINOR;
}

// TensorRT's one function in C, so that this library can stand in for libnvinfer too.
int32_t getInferLibVersion(void) {
    return 101601;
}

int nvmlInitWithFlags(unsigned flags) {
    return flags != 0;
}

int nvmlSystemGetDriverVersion(char *version, unsigned size) {
    snprintf(version, size, "580.65");
    return SUCCESS;
}

int nvmlDeviceGetHandleByUUID(const char *uuid, intptr_t *card) {
    *card = !strcmp(uuid, "GPU-01010101-0101-0101-0101-010101010101")   ? 2
            : !strcmp(uuid, "GPU-00000000-0000-0000-0000-000000000000") ? 1
                                                                        : 0;
    return *card ? SUCCESS : NOT_FOUND;
}

// Someone else holds 1,000 MiB, and from the second look on 300 MiB more are in use.
int nvmlDeviceGetMemoryInfo(intptr_t card, Memory *memory) {
    static int looks;
    memory->used = (looks++ ? 1300ull : 1000ull) * MIB;
    return !card;
}

// Card 1 knows this process, with 256 MiB. Card 0 is as in a container, and knows another number.
int nvmlDeviceGetComputeRunningProcesses_v3(intptr_t card, unsigned *count, Process *processes) {
    unsigned room = *count;
    *count = 1;
    if (!room)
        return INSUFFICIENT_SIZE;
    processes[0] = (Process){(unsigned)getpid() + (card == 1), 256ull * MIB, 0, 0};
    return SUCCESS;
}

int nvmlDeviceGetGraphicsRunningProcesses_v3(intptr_t card, unsigned *count, Process *processes) {
    (void)processes;
    *count = 0;
    return !card;
}

// Card 1 counts 7 J at each look, in millijoules. Card 0 has no counter.
int nvmlDeviceGetTotalEnergyConsumption(intptr_t card, unsigned long long *millijoules) {
    static unsigned long long total;
    *millijoules = total += 7000;
    return card == 2 ? SUCCESS : NOT_SUPPORTED;
}
