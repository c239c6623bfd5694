// Tensors as raw files, and their element types.
#pragma once

#include "system.h"

typedef struct {
    const char *name;
    size_t bytes; // 0 for a string
    int onnx;     // its number in each runtime, or 0 where that lacks it
    int litert;
} ElementType;

typedef struct {
    const char *name;
    const ElementType *type;
    size_t rank;
    int64_t *shape;
    FILE *file; // an input's, which may hold several tensors
} Tensor;

// Each of these fails as "unsupported" when there is no such type.
const ElementType *type_named(const char *name);
const ElementType *type_in_onnx(int number);
const ElementType *type_in_litert(int number);

size_t element_count(const Tensor *tensor);

char *path_in(const char *folder, const char *name);
FILE *open_file(const char *path, const char *mode);
void close_written(FILE *file);
void read_exactly(FILE *file, void *data, size_t size);
void write_exactly(FILE *file, const void *data, size_t size);

// Read the next tensor of an input whose elements have a fixed size.
void read_input(const Tensor *input, void *data);

// Start an output's file or add to it, and when that is written, close it and tell the host.
FILE *open_output(const char *folder, size_t index, bool add);
void close_output(FILE *file, size_t index, const Tensor *output);

// Tell the host how many of an output's values are NaN or infinite, if any are.
void report_non_finite(size_t index, const Tensor *output, const void *data);
