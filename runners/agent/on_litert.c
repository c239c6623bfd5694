// TFLite models on LiteRT's compiled model.

#include "channel.h"
#include "engine.h"
#include "litert_api.h"
#include "stateful.h"

#define DECLARE(result, name, ...) result (*name)(__VA_ARGS__);
#define FIND(result, name, ...) litert.name = require_symbol(library, "LiteRt" #name);
#define CALL(name, ...) check(litert.name(__VA_ARGS__), #name)

static struct {
    FUNCTIONS(DECLARE)
} litert;

static Handle environment, model, signature, compiled, profiler, *inputs, *outputs;
static size_t signature_index, input_count, output_count;
static TensorType *output_types;
static void **input_data;
static const Job *job_to_copy; // set when each inference copies its inputs to the GPU

static void check(int status, const char *call) {
    if (status)
        fail(status == STATUS_NO_MEMORY     ? "out_of_memory"
             : status == STATUS_UNSUPPORTED ? "unsupported"
                                            : "failed",
             "LiteRt%s returned status %d.", call, status);
}

static int hardware_of(const Job *job) {
    return job_uses(job, "gpu") ? HARDWARE_GPU | HARDWARE_CPU : HARDWARE_CPU;
}

static size_t bytes_of(const Tensor *tensor) {
    return element_count(tensor) * tensor->type->bytes;
}

// With no GPU accelerator, LiteRT would run everything on the CPU and call that a success.
static void require_gpu(void) {
    size_t count;
    CALL(GetNumAccelerators, environment, &count);
    for (size_t i = 0; i < count; i++) {
        Handle accelerator;
        int hardware;
        CALL(GetAccelerator, environment, i, &accelerator);
        CALL(GetAcceleratorHardwareSupport, accelerator, &hardware);
        if (hardware & HARDWARE_GPU)
            return;
    }
    fail("unsupported", "Its GPU accelerator cannot be loaded.");
}

static void start(const Job *job, void *library) {
    if (!job_uses(job, "cpu") && !job_uses(job, "gpu"))
        fail("unsupported", "It has no accelerator %s.", job->accelerator);
    // The library does not tell its version. This function came with the arguments that we pass.
    if (!dlsym(library, "LiteRtCreateModelFromFd"))
        fail("unsupported", "The agent needs LiteRT 2.1.6 or later.");
    FUNCTIONS(FIND)

    EnvironmentOption options[] = {
        {OPTION_ACCELERATORS_TO_REGISTER, {VALUE_INTEGER, .integer = hardware_of(job)}},
        {OPTION_LIBRARY_FOLDER, {VALUE_TEXT, .text = job->accelerator_path}},
    };
    CALL(CreateEnvironment, job->accelerator_path ? 2 : 1, options, &environment);
    if (job_uses(job, "gpu"))
        require_gpu();

    input_data = allocate(job->input_count, sizeof *input_data);
    for (size_t i = 0; i < job->input_count; i++) {
        type_in_litert(job->inputs[i].type->litert);
        if (job->inputs[i].rank > MOST_DIMENSIONS)
            fail("unsupported", "An input has more than %d dimensions.", MOST_DIMENSIONS);
        input_data[i] = allocate(bytes_of(&job->inputs[i]), 1);
        read_input(&job->inputs[i], input_data[i]);
    }
}

static void choose_signature(const char *wanted) {
    size_t count;
    CALL(GetNumModelSignatures, model, &count);
    for (signature_index = 0; signature_index < count; signature_index++) {
        const char *key;
        CALL(GetModelSignature, model, signature_index, &signature);
        CALL(GetSignatureKey, signature, &key);
        if (!wanted || strcmp(key, wanted) == 0)
            return;
    }
    fail("failed", "The model has no such signature.");
}

static void add_setting(Handle options, const char *group, const char *key, const char *value) {
    enum { SIZE = 64 };
    Handle opaque;
    char *toml = allocate(SIZE, 1);
    snprintf(toml, SIZE, "%s = %s\n", key, value);
    CALL(CreateOpaqueOptions, group, toml, free, &opaque);
    CALL(AddOpaqueOptions, options, opaque);
}

static Handle options_for(const Job *job, int hardware) {
    char threads[24];
    snprintf(threads, sizeof threads, "%d", (int)job->threads);
    Handle options;
    CALL(CreateOptions, &options);
    CALL(SetOptionsHardwareAccelerators, options, hardware);
    // Version 2.1 looks for the first name and 2.4 for the second. Each ignores the other.
    add_setting(options, "xnnpack", "num_threads", threads);
    add_setting(options, "cpu_options", "num_threads", threads);
    if (job->profile)
        add_setting(options, "runtime_options_string", "enable_profiling", "true");
    return options;
}

// Return which of the job's inputs goes to one of the signature's.
static size_t given_for(const Job *job, size_t position) {
    const char *name;
    CALL(GetSignatureInputName, signature, position, &name);
    for (size_t i = 0; i < job->input_count; i++)
        if (job->signature ? strcmp(job->inputs[i].name, name) == 0 : i == position)
            return i;
    fail("failed", "The input \"%s\" is not given.", name);
}

static TensorType type_of(const Tensor *input) {
    TensorType type = {input->type->litert, {.rank = (unsigned)input->rank}};
    for (size_t i = 0; i < input->rank; i++)
        type.layout.dimensions[i] = (int32_t)input->shape[i];
    return type;
}

static void resize_inputs(const Job *job) {
    for (size_t i = 0; i < input_count; i++) {
        Layout layout = type_of(&job->inputs[given_for(job, i)]).layout;
        if (layout.rank)
            CALL(CompiledModelResizeInputTensorNonStrict, compiled, signature_index, i,
                 layout.dimensions, layout.rank);
    }
}

static void copy_inputs(const Job *job) {
    for (size_t i = 0; i < input_count; i++) {
        size_t given = given_for(job, i);
        void *data;
        CALL(LockTensorBuffer, inputs[i], &data, LOCK_TO_WRITE);
        memcpy(data, input_data[given], bytes_of(&job->inputs[given]));
        CALL(UnlockTensorBuffer, inputs[i]);
    }
}

static void make_input_buffers(const Job *job) {
    inputs = allocate(input_count, sizeof *inputs);
    for (size_t i = 0; i < input_count; i++) {
        TensorType type = type_of(&job->inputs[given_for(job, i)]);
        Handle requirements;
        CALL(GetCompiledModelInputBufferRequirements, compiled, signature_index, i, &requirements);
        CALL(CreateManagedTensorBufferFromRequirements, environment, &type, requirements,
             &inputs[i]);
    }
    copy_inputs(job);
    job_to_copy = job_uses(job, "gpu") && job->transfer ? job : NULL;
    for (size_t i = 0; !job_to_copy && !job->sets && i < job->input_count; i++)
        free(input_data[i]);
}

static Layout *output_layouts(bool allocate_first) {
    Layout *layouts = allocate(output_count, sizeof *layouts);
    CALL(GetCompiledModelOutputTensorLayouts, compiled, signature_index, output_count, layouts,
         allocate_first);
    return layouts;
}

static void make_output_buffers(void) {
    Layout *layouts = output_layouts(true);
    outputs = allocate(output_count, sizeof *outputs);
    output_types = allocate(output_count, sizeof *output_types);
    for (size_t i = 0; i < output_count; i++) {
        Handle tensor, requirements;
        CALL(GetSignatureOutputTensorByIndex, signature, i, &tensor);
        CALL(GetRankedTensorType, tensor, &output_types[i]);
        type_in_litert(output_types[i].element_type);
        output_types[i].layout = layouts[i];
        CALL(GetCompiledModelOutputBufferRequirements, compiled, signature_index, i, &requirements);
        CALL(CreateManagedTensorBufferFromRequirements, environment, &output_types[i], requirements,
             &outputs[i]);
    }
}

static void open_model(const char *path) {
    int status = litert.CreateModelFromFile(environment, path, &model);
    if (status != STATUS_UNSUPPORTED) {
        check(status, "CreateModelFromFile");
        return;
    }
    Disguise disguise = hide_state(path);
    CALL(CreateModelFromBuffer, environment, disguise.bytes, disguise.size, &model);
    restore_state(&disguise);
}

static void load(const Job *job) {
    open_model(job->model);
    choose_signature(job->signature);
    CALL(GetNumSignatureInputs, signature, &input_count);
    CALL(GetNumSignatureOutputs, signature, &output_count);
    CALL(CreateCompiledModel, environment, model, options_for(job, hardware_of(job)), &compiled);
    resize_inputs(job);
    make_output_buffers();
    make_input_buffers(job);
    if (job->profile)
        CALL(CompiledModelGetProfiler, compiled, &profiler);
}

static void infer(void) {
    if (profiler)
        CALL(StartProfiler, profiler); // which drops the last inference's events
    if (job_to_copy)
        copy_inputs(job_to_copy);
    CALL(RunCompiledModel, compiled, signature_index, input_count, inputs, output_count, outputs);
    // The GPU call returns before the work ends, so read the outputs.
    for (size_t i = 0; i < output_count; i++) {
        void *data;
        CALL(LockTensorBuffer, outputs[i], &data, LOCK_TO_READ);
        CALL(UnlockTensorBuffer, outputs[i]);
    }
}

static void next_inputs(const Job *job) {
    for (size_t i = 0; i < job->input_count; i++)
        read_input(&job->inputs[i], input_data[i]);
    copy_inputs(job);
}

static void carry(const Job *job, Carry carry) {
    size_t size = bytes_of(&job->inputs[carry.input]);
    void *from, *to;
    CALL(LockTensorBuffer, outputs[carry.output], &from, LOCK_TO_READ);
    if (job_to_copy)
        memcpy(input_data[carry.input], from, size);
    for (size_t i = 0; !job_to_copy && i < input_count; i++) {
        if (given_for(job, i) != carry.input)
            continue;
        CALL(LockTensorBuffer, inputs[i], &to, LOCK_TO_WRITE);
        memcpy(to, from, size);
        CALL(UnlockTensorBuffer, inputs[i]);
    }
    CALL(UnlockTensorBuffer, outputs[carry.output]);
}

// Describe an output, unless data gave it another shape than its buffer has.
static bool describe(size_t index, const Layout *found, Tensor *output) {
    const Layout *planned = &output_types[index].layout;
    output->type = type_in_litert(output_types[index].element_type);
    output->rank = found->rank;
    bool as_planned = output->rank == planned->rank;
    for (size_t axis = 0; as_planned && axis < output->rank; axis++) {
        output->shape[axis] = found->dimensions[axis];
        as_planned = output->shape[axis] == planned->dimensions[axis];
    }
    return as_planned;
}

static void write_outputs(const char *folder, bool add) {
    Layout *layouts = output_layouts(false);
    for (size_t i = 0; i < output_count; i++) {
        Tensor output = {.shape = (int64_t[MOST_DIMENSIONS]){0}};
        if (!describe(i, &layouts[i], &output))
            fail("unsupported", "It cannot return an output whose shape depends on data.");

        void *data;
        FILE *file = open_output(folder, i, add);
        CALL(LockTensorBuffer, outputs[i], &data, LOCK_TO_READ);
        write_exactly(file, data, bytes_of(&output));
        CALL(UnlockTensorBuffer, outputs[i]);
        close_output(file, i, &output);
    }
    free(layouts);
}

static void check_outputs(void) {
    Layout *layouts = output_layouts(false);
    for (size_t i = 0; i < output_count; i++) {
        Tensor output = {.shape = (int64_t[MOST_DIMENSIONS]){0}};
        if (!describe(i, &layouts[i], &output))
            continue;
        void *data;
        CALL(LockTensorBuffer, outputs[i], &data, LOCK_TO_READ);
        report_non_finite(i, &output, data);
        CALL(UnlockTensorBuffer, outputs[i]);
    }
    free(layouts);
}

static void write_event(FILE *file, int64_t inference, const Event *event) {
    char line[512];
    snprintf(line, sizeof line, "%lld\t%d\t%llu\t%llu\t%llu\t%s", (long long)inference, event->kind,
             (unsigned long long)event->subgraph, (unsigned long long)event->node,
             (unsigned long long)event->elapsed_us, event->tag);
    size_t length = 0;
    for (; line[length]; length++)
        if (line[length] == '\n' || line[length] == '\r')
            line[length] = ' ';
    line[length++] = '\n';
    write_exactly(file, line, length);
}

// Run the inferences again, and write each one's events: the buffer may hold no more.
static void write_profile(const Job *job) {
    FILE *file = open_file(path_in(job->profile, "events.tsv"), "wb");
    for (int64_t inference = 0; inference == 0 || inference < job->runs; inference++) {
        int count;
        infer();
        CALL(GetNumProfilerEvents, profiler, &count);
        Event *events = allocate((size_t)count, sizeof *events);
        CALL(GetProfilerEvents, profiler, count, events);
        for (int i = 0; i < count; i++)
            write_event(file, inference, &events[i]);
        free(events);
    }
    close_written(file);
}

// LiteRT has no call that counts nodes, but a model compiles for the GPU alone only if all fit.
static void report_placement(const Job *job) {
    litert.DestroyCompiledModel(compiled);
    Handle options = options_for(job, HARDWARE_GPU);
    int status = litert.CreateCompiledModel(environment, model, options, &compiled);
    send_line("fact nodes_on_cpu %s", status ? "some" : "0");
    send_line("fact copies %s", job->transfer ? "both" : "outputs");
}

const Engine litert_engine = {"litert",         start,         load,          infer,
                              next_inputs,      write_outputs, check_outputs, write_profile,
                              report_placement, carry,         NULL};
