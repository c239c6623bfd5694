#include "decoder.h"

#include "channel.h"
#include "on_onnxruntime.h"

typedef enum {
    // These follow from the tokens and their positions, and are made for each call.
    TOKENS,
    POSITIONS,
    ZEROS,
    MASK,
    PADDED_MASK,
    SHIFTED_MASK,
    PAST,
    TOTAL,
    LAST,
    HAS_PAST,
    // These last from one call to the next.
    FIXED,
    ENCODED,
    SHARED,
    CACHE,
    CROSS,
} Role;

static const char *const role_names[] = {
    "tokens", "positions", "zeros", "mask",    "padded_mask", "shifted_mask", "past",  "total",
    "last",   "has_past",  "fixed", "encoded", "shared",      "cache",        "cross",
};

// An input of the decoder, with its value now and at the mark.
typedef struct {
    Tensor tensor;
    Role role;
    const char *source;
    Handle value, marked;
} Slot;

// What a session takes and gives: in the call that starts a sequence, or in a later one.
typedef struct {
    Session session;
    Slot **takes, **gives; // the first output is the logits, which has no slot
    Handle *inputs, *outputs;
    char **output_names;
    size_t output_count;
} Call;

static Slot *slots;
static size_t slot_count;
static Session encoder;
static Call first, later;
static Handle logits;
static int64_t past, marked_past, logits_shape[2];
static const ElementType *logits_type;

static Role role_named(const char *name) {
    for (size_t i = 0; i < COUNT(role_names); i++)
        if (strcmp(role_names[i], name) == 0)
            return (Role)i;
    fail("failed", "The agent knows no role %s.", name);
}

static Slot *slot_named(const char *name) {
    for (size_t i = 0; i < slot_count; i++)
        if (strcmp(slots[i].tensor.name, name) == 0)
            return &slots[i];
    fail("failed", "The input \"%s\" has no feed.", name);
}

static void replace(Slot *slot, Handle value) {
    if (slot->value != slot->marked)
        ort.ReleaseValue(slot->value);
    slot->value = value;
}

static Handle zeros(const Tensor *tensor) {
    Handle value = ort_create(tensor);
    if (element_count(tensor))
        memset(ort_data(value), 0, element_count(tensor) * tensor->type->bytes);
    return value;
}

static Call plan_call(Session session, const char *logits_name, bool is_first) {
    size_t room = session.output_count + 1;
    Call call = {session,
                 .takes = allocate(session.input_count, sizeof *call.takes),
                 .gives = allocate(room, sizeof *call.gives),
                 .inputs = allocate(session.input_count, sizeof *call.inputs),
                 .outputs = allocate(room, sizeof *call.outputs),
                 .output_names = allocate(room, sizeof *call.output_names)};
    for (size_t i = 0; i < session.input_count; i++)
        call.takes[i] = slot_named(session.input_names[i]);
    call.output_names[call.output_count++] = (char *)logits_name;
    for (size_t i = 0; i < session.output_count; i++) {
        for (Slot *slot = slots; slot < slots + slot_count; slot++) {
            bool is_renewed =
                slot->role == SHARED || slot->role == CACHE || (slot->role == CROSS && is_first);
            if (is_renewed && strcmp(slot->source, session.output_names[i]) == 0) {
                call.gives[call.output_count] = slot;
                call.output_names[call.output_count++] = session.output_names[i];
                break;
            }
        }
    }
    return call;
}

void decoder_load(const Job *job) {
    slot_count = job->feed_count;
    slots = allocate(slot_count, sizeof *slots);
    for (size_t i = 0; i < slot_count; i++) {
        const Feed *feed = &job->feeds[i];
        Slot *slot = &slots[i];
        *slot = (Slot){feed->tensor, role_named(feed->role), .source = feed->source};
        // An accelerator's kernel may not update a buffer in place, so there the cache grows.
        if (slot->role == SHARED && !job_uses(job, "cpu")) {
            slot->role = CACHE;
            slot->tensor.shape[slot->tensor.rank - 2] = 0;
        }
        if (slot->role == SHARED)
            slot->value = zeros(&slot->tensor);
        else if (slot->role == FIXED)
            slot->value = ort_given(slot->source);
    }
    if (job->encoder)
        encoder = ort_open(job, job->encoder);
    Session start = job->first_decoder ? ort_open(job, job->first_decoder) : ort_model();
    first = plan_call(start, job->logits, true);
    later = plan_call(ort_model(), job->logits, false);
}

int64_t *decoder_given_tokens(void) {
    const Slot *slot = slots;
    while (slot->role != TOKENS)
        slot++;
    Handle value = ort_given(slot->source);
    Tensor given = ort_describe(value);
    int64_t *tokens = allocate(element_count(&given), sizeof *tokens);
    for (size_t i = 0; i < element_count(&given); i++)
        tokens[i] = given.type->bytes == 8 ? ((const int64_t *)ort_data(value))[i]
                                           : ((const int32_t *)ort_data(value))[i];
    free(given.shape);
    return tokens;
}

void decoder_restart(void) {
    past = 0;
    for (Slot *slot = slots; slot < slots + slot_count; slot++) {
        if (slot->role == CACHE || slot->role == CROSS)
            replace(slot, zeros(&slot->tensor));
        else if (slot->role == ENCODED)
            replace(slot, NULL);
    }
}

void decoder_encode(void) {
    if (!encoder.handle)
        return;
    Handle *inputs = allocate(encoder.input_count, sizeof *inputs);
    Handle *outputs = allocate(slot_count, sizeof *outputs);
    char **names = allocate(slot_count, sizeof *names);
    size_t count = 0;
    for (size_t i = 0; i < encoder.input_count; i++)
        inputs[i] = ort_given(encoder.input_names[i]);
    for (size_t i = 0; i < slot_count; i++)
        if (slots[i].role == ENCODED)
            names[count++] = (char *)slots[i].source;
    ort_check(ort.Run(encoder.handle, NULL, (const char **)encoder.input_names, inputs,
                      encoder.input_count, names, count, outputs));
    for (size_t i = 0, next = 0; i < slot_count; i++)
        if (slots[i].role == ENCODED)
            replace(&slots[i], outputs[next++]);
    free(inputs);
    free(outputs);
    free(names);
}

static int64_t element(Role role, const int64_t *tokens, int64_t index, int64_t size,
                       int64_t total) {
    switch (role) {
    case TOKENS:
        return tokens[index];
    case POSITIONS:
        return past + index;
    case MASK:
    case PADDED_MASK:
        return index < total;
    case SHIFTED_MASK:
        return index >= size - total;
    case PAST:
        return past;
    case TOTAL:
        return total;
    case LAST:
        return total - 1;
    case HAS_PAST:
        return past > 0;
    default:
        return 0;
    }
}

// Make an input that follows from the tokens. Its type is float32, bool, or an integer.
static Handle computed(Slot *slot, const int64_t *tokens, int64_t count) {
    Tensor *tensor = &slot->tensor;
    if (slot->role <= MASK)
        tensor->shape[tensor->rank - 1] = slot->role == MASK ? past + count : count;
    Handle value = ort_create(tensor);
    char *data = ort_data(value);
    size_t bytes = tensor->type->bytes, size = element_count(tensor);
    bool is_float = tensor->type == type_named("float32");
    for (size_t i = 0; i < size; i++) {
        int64_t number = element(slot->role, tokens, (int64_t)i, (int64_t)size, past + count);
        if (is_float)
            ((float *)data)[i] = (float)number;
        else
            memcpy(data + i * bytes, &number, bytes); // every target is little-endian
    }
    return value;
}

// Return a number that sorts as a float16 does.
static int rank_of_half(uint16_t bits) {
    return bits & 0x8000 ? -(bits & 0x7fff) : bits;
}

static int64_t likeliest(void) {
    int64_t width = logits_shape[1], start = (logits_shape[0] - 1) * width, best = 0;
    if (logits_type->bytes == 2) {
        const uint16_t *row = (const uint16_t *)ort_data(logits) + start;
        for (int64_t i = 1; i < width; i++)
            best = rank_of_half(row[i]) > rank_of_half(row[best]) ? i : best;
        return best;
    }
    const float *row = (const float *)ort_data(logits) + start;
    float highest = row[0];
    for (int64_t i = 1; i < width; i++) {
        if (row[i] > highest) {
            highest = row[i];
            best = i;
        }
    }
    return best;
}

int64_t decoder_feed(const int64_t *tokens, int64_t count) {
    Call *call = past ? &later : &first;
    const Session *session = &call->session;
    for (size_t i = 0; i < session->input_count; i++) {
        Slot *slot = call->takes[i];
        if (slot->role < FIXED)
            replace(slot, computed(slot, tokens, count));
        call->inputs[i] = slot->value;
    }
    ort.ReleaseValue(logits);
    for (size_t i = 0; i < call->output_count; i++)
        call->outputs[i] = i && call->gives[i]->role == SHARED ? call->gives[i]->value : NULL;
    ort_check(ort.Run(session->handle, NULL, (const char **)session->input_names, call->inputs,
                      session->input_count, call->output_names, call->output_count, call->outputs));
    for (size_t i = 1; i < call->output_count; i++)
        if (call->gives[i]->role != SHARED)
            replace(call->gives[i], call->outputs[i]);
    past += count;

    logits = call->outputs[0];
    Tensor found = ort_describe(logits);
    logits_type = found.type;
    logits_shape[1] = found.shape[found.rank - 1];
    logits_shape[0] = (int64_t)element_count(&found) / logits_shape[1];
    free(found.shape);
    return likeliest();
}

const void *decoder_logits(Tensor *described) {
    *described = (Tensor){.type = logits_type, .rank = 2, .shape = logits_shape};
    return ort_data(logits);
}

void decoder_mark(void) {
    marked_past = past;
    for (Slot *slot = slots; slot < slots + slot_count; slot++)
        slot->marked = slot->value;
}

void decoder_rewind(void) {
    past = marked_past;
    for (Slot *slot = slots; slot < slots + slot_count; slot++)
        replace(slot, slot->marked);
}
