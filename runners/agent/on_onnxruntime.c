// ONNX models on onnxruntime.

#include "channel.h"
#include "engine.h"
#include "onnxruntime_api.h"

#define DECLARE(position, result, name, ...) result (*name)(__VA_ARGS__);
#define FIND(position, result, name, ...) ort.name = table[position];

static struct {
    BASIC_ENTRIES(DECLARE)
    PLACEMENT_ENTRIES(DECLARE)
} ort;

static void *runtime_library;
static Handle environment, allocator, session, *inputs, *outputs;
static const char **input_names;
static char **output_names;
static size_t input_count, output_count;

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

static void check(Status status) {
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
        check(ort.FillStringTensorElement(value, text, i));
        free(text);
    }
}

static void *data_of(Handle value) {
    void *data;
    check(ort.GetTensorMutableData(value, &data));
    return data;
}

static void next_inputs(const Job *job) {
    for (size_t i = 0; i < input_count; i++) {
        if (job->inputs[i].type->bytes)
            read_input(&job->inputs[i], data_of(inputs[i]));
        else
            read_strings(&job->inputs[i], inputs[i]);
    }
}

static void start(const Job *job, void *library) {
    runtime_library = library;
    find_entries(job);
    check(ort.CreateEnv(LOG_ERRORS, "mprof", &environment));
    check(ort.GetAllocatorWithDefaultOptions(&allocator));
    input_count = job->input_count;
    inputs = allocate(input_count, sizeof *inputs);
    input_names = allocate(input_count, sizeof *input_names);
    for (size_t i = 0; i < input_count; i++) {
        const Tensor *input = &job->inputs[i];
        input_names[i] = input->name;
        check(ort.CreateTensorAsOrtValue(allocator, input->shape, input->rank, input->type->onnx,
                                         &inputs[i]));
    }
    next_inputs(job);
}

static void add_provider(Handle options, const char *name, const char *key, const char *value) {
    check(ort.SessionOptionsAppendExecutionProvider(options, name, &key, &value, 1));
}

static void add_accelerator(const Job *job, Handle options) {
    check(ort.AddSessionConfigEntry(options, "session.record_ep_graph_assignment_info", "1"));
    if (job_uses(job, "xnnpack")) {
        // It has a thread pool of its own, with which the session's would contend.
        char threads[24];
        snprintf(threads, sizeof threads, "%d", (int)job->threads);
        check(ort.SetIntraOpNumThreads(options, 1));
        check(ort.AddSessionConfigEntry(options, "session.intra_op.allow_spinning", "0"));
        add_provider(options, "XNNPACK", "intra_op_num_threads", threads);
    } else if (job_uses(job, "nnapi")) {
        Status (*add_nnapi)(Handle, uint32_t) =
            require_symbol(runtime_library, "OrtSessionOptionsAppendExecutionProvider_Nnapi");
        check(add_nnapi(options, NNAPI_CPU_DISABLED));
    } else if (job_uses(job, "qnn") && job->accelerator_path) {
        add_provider(options, "QNN", "backend_path", job->accelerator_path);
    } else {
        fail("unsupported", "It has no accelerator %s.", job->accelerator);
    }
}

static void add_profiler(const Job *job, Handle options) {
    check(ort.EnableProfiling(options, path_in(job->profile, "events")));
    // These compile their nodes into one, and a graph that has such a node cannot be saved.
    if (job_uses(job, "nnapi") || job_uses(job, "qnn"))
        return;
    check(ort.SetOptimizedModelFilePath(options, path_in(job->profile, "graph.onnx")));
    check(ort.AddSessionConfigEntry(
        options, "session.optimized_model_external_initializers_file_name", "weights.bin"));
}

static void load(const Job *job) {
    Handle options;
    check(ort.CreateSessionOptions(&options));
    check(ort.SetIntraOpNumThreads(options, (int)job->threads));
    check(ort.SetInterOpNumThreads(options, 1));
    check(ort.AddSessionConfigEntry(options, "session.load_model_format", "ONNX"));
    if (!job_uses(job, "cpu"))
        add_accelerator(job, options);
    if (job->profile)
        add_profiler(job, options);
    check(ort.CreateSession(environment, job->model, options, &session));
    check(ort.SessionGetOutputCount(session, &output_count));
    outputs = allocate(output_count, sizeof *outputs);
    output_names = allocate(output_count, sizeof *output_names);
    for (size_t i = 0; i < output_count; i++)
        check(ort.SessionGetOutputName(session, i, allocator, &output_names[i]));
}

static void infer(void) {
    // Outputs are made anew each time, as for the local runner: their shapes may depend on data.
    for (size_t i = 0; i < output_count; i++) {
        ort.ReleaseValue(outputs[i]);
        outputs[i] = NULL;
    }
    check(ort.Run(session, NULL, input_names, inputs, input_count, output_names, output_count,
                  outputs));
}

static void write_strings(FILE *file, Handle value, size_t count) {
    for (size_t i = 0; i < count; i++) {
        size_t length;
        check(ort.GetStringTensorElementLength(value, i, &length));
        char *text = allocate(length, 1);
        check(ort.GetStringTensorElement(value, length, i, text));
        write_exactly(file, &(uint32_t){(uint32_t)length}, sizeof(uint32_t));
        write_exactly(file, text, length);
        free(text);
    }
}

static Tensor describe(Handle value) {
    Handle info;
    int type;
    Tensor tensor = {0};
    check(ort.GetTensorTypeAndShape(value, &info));
    check(ort.GetTensorElementType(info, &type));
    check(ort.GetDimensionsCount(info, &tensor.rank));
    tensor.type = type_in_onnx(type);
    tensor.shape = allocate(tensor.rank, sizeof *tensor.shape);
    check(ort.GetDimensions(info, tensor.shape, tensor.rank));
    return tensor;
}

static void write_outputs(const char *folder, bool add) {
    for (size_t i = 0; i < output_count; i++) {
        Tensor output = describe(outputs[i]);
        FILE *file = open_output(folder, i, add);
        if (output.type->bytes)
            write_exactly(file, data_of(outputs[i]), element_count(&output) * output.type->bytes);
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
    check(ort.GetTensorElementType(info, &type));
    for (size_t i = 0; i < COUNT(floats); i++)
        if (type_named(floats[i])->onnx == type)
            return true;
    return false;
}

static void check_outputs(void) {
    for (size_t i = 0; i < output_count; i++) {
        if (!is_float(outputs[i]))
            continue;
        Tensor output = describe(outputs[i]);
        report_non_finite(i, &output, data_of(outputs[i]));
    }
}

static void write_profile(const Job *job) {
    char *dated;
    check(ort.SessionEndProfiling(session, allocator, &dated));
    if (rename(dated, path_in(job->profile, "events.json")))
        fail("failed", "It wrote no profile. The storage may be full.");
}

static void report_placement(const Job *job) {
    Handle *parts, *nodes;
    size_t part_count, node_count, in_all = 0, on_cpu = 0;
    check(ort.Session_GetEpGraphAssignmentInfo(session, &parts, &part_count));
    for (size_t i = 0; i < part_count; i++) {
        const char *provider;
        check(ort.EpAssignedSubgraph_GetEpName(parts[i], &provider));
        check(ort.EpAssignedSubgraph_GetNodes(parts[i], &nodes, &node_count));
        in_all += node_count;
        if (strcmp(provider, "CPUExecutionProvider") == 0)
            on_cpu += node_count;
    }
    // Of XNNPACK's nodes, onnxruntime records only the fused ones.
    if (!job_uses(job, "xnnpack"))
        send_line("fact nodes %zu", in_all);
    send_line("fact nodes_on_cpu %zu", on_cpu);
}

const Engine onnxruntime_engine = {"onnxruntime", start,         load,
                                   infer,         next_inputs,   write_outputs,
                                   check_outputs, write_profile, report_placement};
