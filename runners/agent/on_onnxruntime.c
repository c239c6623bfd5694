// ONNX models on onnxruntime.

#include "on_onnxruntime.h"

#include "channel.h"
#include "engine.h"

#define FIND(position, result, name, ...) ort.name = table[position];

Entries ort;

static void *runtime_library;
static Handle environment, allocator, *inputs, *outputs;
static Session model;
static const char **input_names;
static size_t input_count;

// onnxruntime tells most kinds of failure apart only in its wording.
static const char *kind_of(Status status, const char *message) {
    static const char *const kinds[][2] = {
        {"bad_alloc", "out_of_memory"},
        {"Failed to allocate memory", "out_of_memory"},
        {"is not a registered function/op", "unsupported"},
        {"No Op registered", "unsupported"},
        {"Unsupported model IR version", "unsupported"},
        {"ValidateOpsetForDomain", "unsupported"},
        {"is not supported in this build", "unsupported"},
    };
    for (size_t i = 0; i < COUNT(kinds); i++)
        if (strstr(message, kinds[i][0]))
            return kinds[i][1];
    return ort.GetErrorCode(status) == CODE_NOT_IMPLEMENTED ? "unsupported" : "failed";
}

void ort_check(Status status) {
    if (status) {
        const char *message = ort.GetErrorMessage(status);
        fail(kind_of(status, message), "%s", message);
    }
}

static void find_entries(const Job *job) {
    const ApiBase *(*get_base)(void) = require_symbol(runtime_library, "OrtGetApiBase");
    const ApiBase *base = get_base();
    send_line("fact runtime_version %s", base->version());
    uint32_t version = job_uses(job, "cpu") ? BASIC_VERSION : PLACEMENT_VERSION;
    void *const *table = base->table(version);
    if (!table)
        fail("unsupported", "--accelerator %s needs onnxruntime 1.%u or later.", job->accelerator,
             (unsigned)version);
    BASIC_ENTRIES(FIND)
    if (version == PLACEMENT_VERSION) {
        PLACEMENT_ENTRIES(FIND)
    }
}

static void read_strings(const Tensor *input, Handle value) {
    for (size_t i = 0; i < element_count(input); i++) {
        uint32_t length;
        read_exactly(input->file, &length, sizeof length);
        char *text = allocate((size_t)length + 1, 1);
        read_exactly(input->file, text, length);
        ort_check(ort.FillStringTensorElement(value, text, i));
        free(text);
    }
}

void *ort_data(Handle value) {
    void *data;
    ort_check(ort.GetTensorMutableData(value, &data));
    return data;
}

Handle ort_create(const Tensor *tensor) {
    Handle value;
    ort_check(ort.CreateTensorAsOrtValue(allocator, tensor->shape, tensor->rank, tensor->type->onnx,
                                         &value));
    return value;
}

Handle ort_given(const char *name) {
    for (size_t i = 0; i < input_count; i++)
        if (strcmp(input_names[i], name) == 0)
            return inputs[i];
    fail("failed", "The input \"%s\" is not given.", name);
}

static void next_inputs(const Job *job) {
    for (size_t i = 0; i < input_count; i++) {
        if (job->inputs[i].type->bytes)
            read_input(&job->inputs[i], ort_data(inputs[i]));
        else
            read_strings(&job->inputs[i], inputs[i]);
    }
}

static void start(const Job *job, void *library) {
    runtime_library = library;
    find_entries(job);
    ort_check(ort.CreateEnv(LOG_ERRORS, "mprof", &environment));
    ort_check(ort.GetAllocatorWithDefaultOptions(&allocator));
    input_count = job->input_count;
    inputs = allocate(input_count, sizeof *inputs);
    input_names = allocate(input_count, sizeof *input_names);
    for (size_t i = 0; i < input_count; i++) {
        input_names[i] = job->inputs[i].name;
        inputs[i] = ort_create(&job->inputs[i]);
    }
    next_inputs(job);
}

static void add_provider(Handle options, const char *name, const char *key, const char *value) {
    ort_check(ort.SessionOptionsAppendExecutionProvider(options, name, &key, &value, 1));
}

static void add_accelerator(const Job *job, Handle options) {
    ort_check(ort.AddSessionConfigEntry(options, "session.record_ep_graph_assignment_info", "1"));
    if (job_uses(job, "xnnpack")) {
        // It has a thread pool of its own, with which the session's would contend.
        char threads[24];
        snprintf(threads, sizeof threads, "%d", (int)job->threads);
        ort_check(ort.SetIntraOpNumThreads(options, 1));
        ort_check(ort.AddSessionConfigEntry(options, "session.intra_op.allow_spinning", "0"));
        add_provider(options, "XNNPACK", "intra_op_num_threads", threads);
    } else if (job_uses(job, "nnapi")) {
        Status (*add_nnapi)(Handle, uint32_t) =
            require_symbol(runtime_library, "OrtSessionOptionsAppendExecutionProvider_Nnapi");
        ort_check(add_nnapi(options, NNAPI_CPU_DISABLED));
    } else if (job_uses(job, "qnn") && job->accelerator_path) {
        add_provider(options, "QNN", "backend_path", job->accelerator_path);
    } else {
        fail("unsupported", "It has no accelerator %s.", job->accelerator);
    }
}

static void add_profiler(const Job *job, Handle options) {
    ort_check(ort.EnableProfiling(options, path_in(job->profile, "events")));
    // These compile their nodes into one, and a graph that has such a node cannot be saved.
    if (job_uses(job, "nnapi") || job_uses(job, "qnn"))
        return;
    ort_check(ort.SetOptimizedModelFilePath(options, path_in(job->profile, "graph.onnx")));
    ort_check(ort.AddSessionConfigEntry(
        options, "session.optimized_model_external_initializers_file_name", "weights.bin"));
}

Session ort_open(const Job *job, const char *path) {
    Handle options;
    Session session;
    ort_check(ort.CreateSessionOptions(&options));
    ort_check(ort.SetIntraOpNumThreads(options, (int)job->threads));
    ort_check(ort.SetInterOpNumThreads(options, 1));
    ort_check(ort.AddSessionConfigEntry(options, "session.load_model_format", "ONNX"));
    if (!job_uses(job, "cpu"))
        add_accelerator(job, options);
    if (job->profile && path == job->model)
        add_profiler(job, options);
    // A memory pattern serves the same shapes again, which only a repeated benchmark has.
    if (job->feed_count)
        ort_check(ort.DisableMemPattern(options));
    ort_check(ort.CreateSession(environment, path, options, &session.handle));
    ort_check(ort.SessionGetInputCount(session.handle, &session.input_count));
    ort_check(ort.SessionGetOutputCount(session.handle, &session.output_count));
    session.input_names = allocate(session.input_count, sizeof *session.input_names);
    session.output_names = allocate(session.output_count, sizeof *session.output_names);
    for (size_t i = 0; i < session.input_count; i++)
        ort_check(ort.SessionGetInputName(session.handle, i, allocator, &session.input_names[i]));
    for (size_t i = 0; i < session.output_count; i++)
        ort_check(ort.SessionGetOutputName(session.handle, i, allocator, &session.output_names[i]));
    return session;
}

Session ort_model(void) {
    return model;
}

static void load(const Job *job) {
    model = ort_open(job, job->model);
    outputs = allocate(model.output_count, sizeof *outputs);
}

static void infer(void) {
    // Outputs are made anew each time, as for the local runner: their shapes may depend on data.
    for (size_t i = 0; i < model.output_count; i++) {
        ort.ReleaseValue(outputs[i]);
        outputs[i] = NULL;
    }
    ort_check(ort.Run(model.handle, NULL, input_names, inputs, input_count, model.output_names,
                      model.output_count, outputs));
}

static void carry(const Job *job, Carry carry) {
    (void)job;
    ort.ReleaseValue(inputs[carry.input]);
    inputs[carry.input] = outputs[carry.output];
    outputs[carry.output] = NULL;
}

static void write_strings(FILE *file, Handle value, size_t count) {
    for (size_t i = 0; i < count; i++) {
        size_t length;
        ort_check(ort.GetStringTensorElementLength(value, i, &length));
        char *text = allocate(length, 1);
        ort_check(ort.GetStringTensorElement(value, length, i, text));
        write_exactly(file, &(uint32_t){(uint32_t)length}, sizeof(uint32_t));
        write_exactly(file, text, length);
        free(text);
    }
}

Tensor ort_describe(Handle value) {
    Handle info;
    int type;
    Tensor tensor = {0};
    ort_check(ort.GetTensorTypeAndShape(value, &info));
    ort_check(ort.GetTensorElementType(info, &type));
    ort_check(ort.GetDimensionsCount(info, &tensor.rank));
    tensor.type = type_in_onnx(type);
    tensor.shape = allocate(tensor.rank, sizeof *tensor.shape);
    ort_check(ort.GetDimensions(info, tensor.shape, tensor.rank));
    ort.ReleaseTensorTypeAndShapeInfo(info);
    return tensor;
}

static size_t output_size(size_t index) {
    Tensor output = ort_describe(outputs[index]);
    size_t size = element_count(&output);
    free(output.shape);
    return size;
}

static void write_outputs(const char *folder, bool add) {
    for (size_t i = 0; i < model.output_count; i++) {
        Tensor output = ort_describe(outputs[i]);
        FILE *file = open_output(folder, i, add);
        if (output.type->bytes)
            write_exactly(file, ort_data(outputs[i]), element_count(&output) * output.type->bytes);
        else
            write_strings(file, outputs[i], element_count(&output));
        close_output(file, i, &output);
    }
}

static bool is_float(Handle value) {
    static const char *const floats[] = {"float16", "bfloat16", "float32", "float64"};
    Handle info;
    int type;
    if (ort.GetTensorTypeAndShape(value, &info)) // a sequence or a map
        return false;
    ort_check(ort.GetTensorElementType(info, &type));
    for (size_t i = 0; i < COUNT(floats); i++)
        if (type_named(floats[i])->onnx == type)
            return true;
    return false;
}

static void check_outputs(void) {
    for (size_t i = 0; i < model.output_count; i++) {
        if (!is_float(outputs[i]))
            continue;
        Tensor output = ort_describe(outputs[i]);
        report_non_finite(i, &output, ort_data(outputs[i]));
    }
}

static void write_profile(const Job *job) {
    char *dated;
    ort_check(ort.SessionEndProfiling(model.handle, allocator, &dated));
    if (rename(dated, path_in(job->profile, "events.json")))
        fail("failed", "It wrote no profile. The storage may be full.");
}

static void report_placement(const Job *job) {
    Handle *parts, *nodes;
    size_t part_count, node_count, in_all = 0, on_cpu = 0;
    ort_check(ort.Session_GetEpGraphAssignmentInfo(model.handle, &parts, &part_count));
    for (size_t i = 0; i < part_count; i++) {
        const char *provider;
        ort_check(ort.EpAssignedSubgraph_GetEpName(parts[i], &provider));
        ort_check(ort.EpAssignedSubgraph_GetNodes(parts[i], &nodes, &node_count));
        in_all += node_count;
        if (strcmp(provider, "CPUExecutionProvider") == 0)
            on_cpu += node_count;
    }
    // Of XNNPACK's nodes, onnxruntime records only the fused ones.
    if (!job_uses(job, "xnnpack"))
        send_line("fact nodes %zu", in_all);
    send_line("fact nodes_on_cpu %zu", on_cpu);
}

const Engine onnxruntime_engine = {"onnxruntime",    start,         load,          infer,
                                   next_inputs,      write_outputs, check_outputs, write_profile,
                                   report_placement, carry,         output_size};
