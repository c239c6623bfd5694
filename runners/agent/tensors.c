#include "tensors.h"

#include "channel.h"

// The numbers are ONNXTensorElementDataType's and LiteRtElementType's.
static const ElementType types[] = {
    {"float32", 4, 1, 1},      {"uint8", 1, 2, 3},           {"int8", 1, 3, 9},
    {"uint16", 2, 4, 17},      {"int16", 2, 5, 7},           {"int32", 4, 6, 2},
    {"int64", 8, 7, 4},        {"string", 0, 8, 0},          {"bool", 1, 9, 6},
    {"float16", 2, 10, 10},    {"float64", 8, 11, 11},       {"uint32", 4, 12, 16},
    {"uint64", 8, 13, 13},     {"complex64", 8, 14, 8},      {"complex128", 16, 15, 12},
    {"bfloat16", 2, 16, 19},   {"float8e4m3fn", 1, 17, 22},  {"float8e4m3fnuz", 1, 18, 0},
    {"float8e5m2", 1, 19, 23}, {"float8e5m2fnuz", 1, 20, 0},
};

const ElementType *type_named(const char *name) {
    for (size_t i = 0; i < COUNT(types); i++)
        if (strcmp(types[i].name, name) == 0)
            return &types[i];
    fail("unsupported", "The agent cannot feed the type %s.", name);
}

const ElementType *type_in_onnx(int number) {
    for (size_t i = 0; i < COUNT(types); i++)
        if (types[i].onnx == number)
            return &types[i];
    fail("unsupported", "The agent cannot return ONNX's element type %d.", number);
}

const ElementType *type_in_litert(int number) {
    for (size_t i = 0; number && i < COUNT(types); i++)
        if (types[i].litert == number)
            return &types[i];
    fail("unsupported",
         "An input or output is a string or a packed type (number %d), which LiteRT's C library "
         "cannot pass. Try --runner benchmark_model.",
         number);
}

size_t element_count(const Tensor *tensor) {
    size_t count = 1;
    for (size_t i = 0; i < tensor->rank; i++)
        count *= (size_t)tensor->shape[i];
    return count;
}

char *path_in(const char *folder, const char *name) {
    size_t size = (size_t)snprintf(NULL, 0, "%s/%s", folder, name) + 1;
    char *path = allocate(size, 1);
    snprintf(path, size, "%s/%s", folder, name);
    return path;
}

FILE *open_file(const char *path, const char *mode) {
    FILE *file = fopen(path, mode);
    if (!file)
        fail("failed", "%s cannot be opened.", path);
    return file;
}

void close_written(FILE *file) {
    if (fclose(file))
        fail("failed", "An output cannot be written. The storage may be full.");
}

void read_exactly(FILE *file, void *data, size_t size) {
    if (size && fread(data, 1, size, file) != size)
        fail("failed", "An input's file is shorter than its shape.");
}

void write_exactly(FILE *file, const void *data, size_t size) {
    if (size && fwrite(data, 1, size, file) != size)
        fail("failed", "An output cannot be written. The storage may be full.");
}

void read_input(const Tensor *input, void *data) {
    read_exactly(input->file, data, element_count(input) * input->type->bytes);
}

FILE *open_output(const char *folder, size_t index, bool add) {
    char path[4096];
    snprintf(path, sizeof path, "%s/output_%zu.bin", folder, index);
    return open_file(path, add ? "ab" : "wb");
}

void close_output(FILE *file, size_t index, const Tensor *output) {
    close_written(file);
    char start[64];
    snprintf(start, sizeof start, "output %zu %s", index, output->type->name);
    send_figures(start, output->shape, output->rank, 'x');
}

// NaN and the infinities are the values whose exponent is all ones.
static uint64_t exponent_bits(const ElementType *type) {
    static const struct {
        const char *name;
        uint64_t bits;
    } floats[] = {{"float16", 0x7c00},
                  {"bfloat16", 0x7f80},
                  {"float32", 0x7f800000},
                  {"float64", 0x7ff0000000000000}};
    for (size_t i = 0; i < COUNT(floats); i++)
        if (strcmp(floats[i].name, type->name) == 0)
            return floats[i].bits;
    return 0;
}

void report_non_finite(size_t index, const Tensor *output, const void *data) {
    uint64_t exponent = exponent_bits(output->type);
    size_t total = exponent ? element_count(output) : 0, bytes = output->type->bytes, found = 0;
    for (size_t i = 0; i < total; i++) {
        uint64_t value = 0; // every target is little-endian
        memcpy(&value, (const char *)data + i * bytes, bytes);
        found += (value & exponent) == exponent;
    }
    if (found)
        send_line("fact non_finite.%zu %zu %zu", index, found, total);
}
