// The few entries of onnxruntime's C function table that the agent calls.
//
// The table only ever grows at its end, so an entry keeps its position, which is its place in
// `struct OrtApi` of onnxruntime_c_api.h. Handles are opaque, and a status is null on success.
#pragma once

#include "system.h"

typedef void *Handle, *Status;

typedef struct {
    void *const *(*table)(uint32_t version); // null when the library is older than that
    const char *(*version)(void);
} ApiBase;

enum { BASIC_VERSION = 12, PLACEMENT_VERSION = 24 };
enum { LOG_ERRORS = 3, CODE_NOT_IMPLEMENTED = 9 };
// Without this, NNAPI may run nodes on its own slow CPU code, which would pass for an accelerator.
enum { NNAPI_CPU_DISABLED = 4 };

// clang-format off
#define BASIC_ENTRIES(X)                                                                          \
    X(1, int, GetErrorCode, Status)                                                               \
    X(2, const char *, GetErrorMessage, Status)                                                   \
    X(3, Status, CreateEnv, int severity, const char *name, Handle *)                             \
    X(7, Status, CreateSession, Handle env, const char *path, Handle options, Handle *)           \
    X(9, Status, Run, Handle session, Handle options, const char **input_names, Handle *inputs,   \
      size_t input_count, char **output_names, size_t output_count, Handle *outputs)              \
    X(10, Status, CreateSessionOptions, Handle *)                                                 \
    X(11, Status, SetOptimizedModelFilePath, Handle options, const char *path)                    \
    X(14, Status, EnableProfiling, Handle options, const char *prefix)                            \
    X(17, Status, DisableMemPattern, Handle options)                                              \
    X(24, Status, SetIntraOpNumThreads, Handle options, int)                                      \
    X(25, Status, SetInterOpNumThreads, Handle options, int)                                      \
    X(30, Status, SessionGetInputCount, Handle session, size_t *)                                 \
    X(31, Status, SessionGetOutputCount, Handle session, size_t *)                                \
    X(36, Status, SessionGetInputName, Handle session, size_t, Handle allocator, char **)         \
    X(37, Status, SessionGetOutputName, Handle session, size_t, Handle allocator, char **)        \
    X(48, Status, CreateTensorAsOrtValue, Handle allocator, const int64_t *shape, size_t rank,    \
      int type, Handle *)                                                                         \
    X(51, Status, GetTensorMutableData, Handle value, void **)                                    \
    X(60, Status, GetTensorElementType, Handle info, int *)                                       \
    X(61, Status, GetDimensionsCount, Handle info, size_t *)                                      \
    X(62, Status, GetDimensions, Handle info, int64_t *, size_t rank)                             \
    X(65, Status, GetTensorTypeAndShape, Handle value, Handle *info)                              \
    X(78, Status, GetAllocatorWithDefaultOptions, Handle *)                                       \
    X(96, void, ReleaseValue, Handle)                                                             \
    X(99, void, ReleaseTensorTypeAndShapeInfo, Handle)                                            \
    X(110, Status, SessionEndProfiling, Handle session, Handle allocator, char **path)            \
    X(127, Status, GetStringTensorElementLength, Handle value, size_t index, size_t *)            \
    X(128, Status, GetStringTensorElement, Handle value, size_t length, size_t index, void *)     \
    X(129, Status, FillStringTensorElement, Handle value, const char *, size_t index)             \
    X(130, Status, AddSessionConfigEntry, Handle options, const char *key, const char *value)     \
    X(216, Status, SessionOptionsAppendExecutionProvider, Handle options, const char *name,       \
      const char **keys, const char **values, size_t count)

#define PLACEMENT_ENTRIES(X)                                                                      \
    X(407, Status, Session_GetEpGraphAssignmentInfo, Handle session, Handle **parts, size_t *)    \
    X(408, Status, EpAssignedSubgraph_GetEpName, Handle part, const char **)                      \
    X(409, Status, EpAssignedSubgraph_GetNodes, Handle part, Handle **nodes, size_t *)
