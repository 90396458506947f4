// A ggml backend that hands ops to cgla: an accelerator on host buffers, like ggml's BLAS.
// It also reports each matmul that another backend runs, so that none goes uncounted.

#include <strings.h>

#include <algorithm>
#include <cstdlib>
#include <ctime>
#include <map>
#include <mutex>
#include <sstream>
#include <string_view>
#include <utility>
#include <vector>

#include "abi.h"
#include "channel.h"
#include "supported.h"

using namespace ggml;

// llama.cpp's logger, if the program has it.
struct common_log;
__attribute__((weak, visibility("default"))) common_log *common_log_main();
__attribute__((weak, visibility("default"))) void common_log_pause(common_log *);

namespace {

constexpr const char *NAME = "CGLA";
constexpr const char *DESCRIPTION = "Coarse-grained linear array";
constexpr size_t ALIGNMENT = 64;
constexpr size_t FINGERPRINT_WORDS = 64;

// Weights that cgla has a copy of.
struct Upload {
    int handle;
    const char *begin, *end;
    size_t fingerprint;
};

struct WeightBuffer {
    Buffer original;  // The functions that `watch` took the place of.
    Clear original_clear;
    std::map<std::string, Upload> uploads{};  // By address, type, shape and strides.
};

struct State {
    Channel channel;
    bool takes_all_ops;
    std::vector<std::string> types{};  // Those that the lane has a kernel for.
    std::mutex mutex{};                // Programs may compute in several threads.
    std::map<Buffer *, WeightBuffer> weights{};
    int last_handle = 0;
    std::map<Device *, decltype(Device::start)> other_starts{};
    std::map<Backend *, Compute> other_computes{};
    decltype(Registry::procedure) cpu_procedure = nullptr;
};

State *state;  // Never freed: programs release their buffers as late as in static destructors.

// ---- Messages

template <class... Parts>
std::string text(const Parts &...parts) {
    std::ostringstream out;
    out.imbue(std::locale::classic());  // The program's own may group digits.
    (out << ... << parts);
    return out.str();
}

Buffer *buffer_of(const Tensor *t) { return (t->view_src ? t->view_src : t)->buffer; }

Buffer *weight_buffer(const Tensor *tensor) {
    Buffer *buffer = buffer_of(tensor);
    return buffer && ggml_backend_buffer_get_usage(buffer) == USAGE_WEIGHTS ? buffer : nullptr;
}

size_t row_bytes(const Tensor *t) { return ggml_row_size(t->type, t->ne[0]); }
size_t dense_bytes(const Tensor *t) { return row_bytes(t) * t->ne[1] * t->ne[2] * t->ne[3]; }

size_t row_gap(const Tensor *t) {
    return t->ne[1] > 1 && t->nb[1] > row_bytes(t) ? t->nb[1] - row_bytes(t) : 0;
}

// A model's file chooses its tensors' names, so they travel as hexadecimal bytes.
std::string hex_name(const Tensor *t) {
    std::string digits;
    for (unsigned char byte : std::string_view(t->name, strnlen(t->name, sizeof t->name)))
        digits += {"0123456789abcdef"[byte >> 4], "0123456789abcdef"[byte & 15]};
    return digits;
}

// Each message carries the CPU time that the program has used so far.
template <class... Fields>
std::string message(const char *kind, const Fields &...fields) {
    timespec used;
    clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &used);
    return text(R"({"kind":")", kind, R"(","cpu_ns":)", used.tv_sec * 1'000'000'000LL + used.tv_nsec,
                fields..., '}');
}

// The fields of _op.Op, and the name of `w`.
std::string describe(const Tensor *node, const Tensor *w, const Tensor *x, int64_t m, int64_t n,
                     int64_t k, const int64_t *batch) {
    return text(R"(,"op":{"op":")", ggml_op_desc(node), R"(","type":")",
                ggml_type_name(w->type), R"(","x_type":")", ggml_type_name(x->type), R"(","m":)", m,
                R"(,"n":)", n, R"(,"k":)", k, R"(,"batch":[)", batch[1], ',', batch[0],
                R"(],"w_batch":[)", w->ne[3], ',', w->ne[2], R"(],"gaps":[)", row_gap(w), ',',
                row_gap(x), R"(],"weights":)", weight_buffer(w) ? "true" : "false",
                R"(},"tensor":")", hex_name(w), '"');
}

std::string describe_product(const Tensor *node, int64_t k) {
    return describe(node, node->src[0], node->src[1], node->ne[0], node->ne[1], k, node->ne + 2);
}

// An op that is no product has no `w`, and a result of N rows of K values.
std::string describe_op(const Tensor *node) {
    const Tensor *x = node->src[0] ? node->src[0] : node;
    if (is_op(node, {"MUL_MAT", "MUL_MAT_ID"})) return describe_product(node, x->ne[0]);
    if (is_op(node, {"OUT_PROD"})) return describe_product(node, x->ne[1]);
    if (is_op(node, {"FLASH_ATTN_EXT"})) {
        // Scores and values are two matmuls over the same queries and keys, so their K add up.
        const Tensor *k = node->src[1], *v = node->src[2];
        return describe(node, k, x, k->ne[1], x->ne[1], k->ne[0] + v->ne[0], x->ne + 2);
    }
    Tensor none{};
    none.type = x->type;
    std::fill_n(none.ne, 4, 1);
    return describe(node, &none, x, 1, node->ne[1], node->ne[0], node->ne + 2);
}

// ---- Weights, which are sent again only after they change

template <class Predicate>
void forget_if(Buffer *buffer, Predicate is_stale) {
    const auto known = state->weights.find(buffer);
    if (known == state->weights.end()) return;
    auto &uploads = known->second.uploads;
    for (auto entry = uploads.begin(); entry != uploads.end();) {
        const bool stale = is_stale(entry->second);
        if (stale) state->channel.tell(message("forget", R"(,"handle":)", entry->second.handle));
        entry = stale ? uploads.erase(entry) : std::next(entry);
    }
}

void forget_all(Buffer *buffer) {
    forget_if(buffer, [](const Upload &) { return true; });
}

// And every view that shares a byte with it.
void forget(const Tensor *t) {
    forget_if(buffer_of(t), [t](const Upload &upload) {
        return upload.begin < t->data + ggml_nbytes(t) && t->data < upload.end;
    });
}

// Stands in for one of a buffer's functions that write a tensor.
template <auto Slot, class Source>
void write_weights(Buffer *buffer, Tensor *t, Source source, size_t offset, size_t bytes) {
    std::unique_lock lock(state->mutex);
    forget(t);
    const auto original = state->weights.at(buffer).original.*Slot;
    lock.unlock();
    original(buffer, t, source, offset, bytes);
}

void clear_weights(Buffer *buffer, uint8_t value) {
    std::unique_lock lock(state->mutex);
    forget_all(buffer);
    const Clear original = state->weights.at(buffer).original_clear;
    lock.unlock();
    original(buffer, value);
}

// The next model that the program loads may get the same addresses.
void free_weights(Buffer *buffer) {
    std::unique_lock lock(state->mutex);
    forget_all(buffer);
    const auto original = state->weights.extract(buffer).mapped().original.free;
    lock.unlock();
    if (original) original(buffer);
}

WeightBuffer &watch(Buffer *buffer) {
    const auto [entry, is_new] =
        state->weights.try_emplace(buffer, WeightBuffer{*buffer, clear_slot(buffer)});
    if (is_new) {
        buffer->free = free_weights;
        buffer->set = write_weights<&Buffer::set, const void *>;
        if (buffer->fill) buffer->fill = write_weights<&Buffer::fill, uint8_t>;
        clear_slot(buffer) = clear_weights;
    }
    return entry->second;
}

// A program may also write through the tensor's pointer, which no hook sees. Reading every byte at
// each call would cost what the matmul costs a CPU, so this reads words spread over the tensor.
size_t fingerprint(const Tensor *t) {
    const size_t bytes = ggml_nbytes(t), word = sizeof(uint64_t);
    char words[FINGERPRINT_WORDS * word];
    if (bytes <= sizeof words) return std::hash<std::string_view>{}({t->data, bytes});
    for (size_t i = 0; i < FINGERPRINT_WORDS; i++)
        memcpy(words + i * word, t->data + (bytes - word) * i / (FINGERPRINT_WORDS - 1), word);
    return std::hash<std::string_view>{}({words, sizeof words});
}

// The handle of `w`, and whether its rows must be sent. Other buffers than weights are rewritten
// all the time, so their handle is 0.
std::pair<int, bool> find_handle(const Tensor *w) {
    Buffer *buffer = weight_buffer(w);
    if (!buffer) return {0, true};
    auto &uploads = watch(buffer).uploads;
    std::string key = text(static_cast<void *>(w->data), ' ', w->type);
    for (int i = 0; i < 4; i++) key += text(' ', w->ne[i], ' ', w->nb[i]);
    const Upload now{state->last_handle + 1, w->data, w->data + ggml_nbytes(w), fingerprint(w)};
    const auto known = uploads.find(key);
    if (known != uploads.end() && known->second.fingerprint != now.fingerprint) forget(w);
    const auto [entry, is_new] = uploads.try_emplace(key, now);
    state->last_handle += is_new;
    return {entry->second.handle, is_new};
}

// ---- Ops on the lane

bool lane_takes(const Tensor *node) {
    if (!is_plain_matmul(node)) return state->takes_all_ops && has_kernel(node);
    for (const std::string &type : state->types)
        if (!strcasecmp(type.c_str(), ggml_type_name(node->src[0]->type))) return true;
    return false;
}

size_t aligned(size_t bytes) { return (bytes + ALIGNMENT - 1) / ALIGNMENT * ALIGNMENT; }

void gather_rows(const Tensor *t, char *out) {
    const size_t bytes = row_bytes(t);
    for (int64_t i3 = 0; i3 < t->ne[3]; i3++)
        for (int64_t i2 = 0; i2 < t->ne[2]; i2++)
            for (int64_t i1 = 0; i1 < t->ne[1]; i1++, out += bytes)
                memcpy(out, t->data + i1 * t->nb[1] + i2 * t->nb[2] + i3 * t->nb[3], bytes);
}

// This and `run_kernel` return false if cgla declines the op.
bool multiply(Tensor *y) {
    const Tensor *w = y->src[0], *x = y->src[1];
    std::lock_guard lock(state->mutex);
    const auto [handle, send_w] = find_handle(w);
    // The result takes the place of the operands, so that fewer pages are ever touched.
    const size_t w_at = aligned(dense_bytes(x)), end = w_at + (send_w ? dense_bytes(w) : 0);
    char *memory = state->channel.memory(std::max(end, dense_bytes(y)));
    gather_rows(x, memory);
    if (send_w) gather_rows(w, memory + w_at);
    if (!state->channel.ask(message("matmul", describe_op(y), R"(,"handle":)", handle,
                                    R"(,"w_at":)", w_at, R"(,"row_bytes":)", row_bytes(w)))) {
        forget(w);
        return false;
    }
    memcpy(y->data, memory, dense_bytes(y));
    return true;
}

bool run_kernel(Tensor *y) {
    const std::vector<Tensor> operands = operands_of(y);
    std::lock_guard lock(state->mutex);
    size_t at = 0, end = 0;
    for (const Tensor &t : operands) end += aligned(dense_bytes(&t));
    char *memory = state->channel.memory(std::max(end, dense_bytes(y)));
    std::string places, parameters;
    for (const Tensor &t : operands) {
        gather_rows(&t, memory + at);
        places += text(at ? "," : "", R"({"type":")", ggml_type_name(t.type), R"(","at":)", at,
                       R"(,"shape":[)", t.ne[3], ',', t.ne[2], ',', t.ne[1], ',', t.ne[0], "]}");
        at += aligned(dense_bytes(&t));
    }
    for (int32_t word : y->op_params) parameters += text(parameters.empty() ? "" : ",", word);
    if (!state->channel.ask(message("kernel", describe_op(y), R"(,"operands":[)", places,
                                    R"(],"parameters":[)", parameters, ']')))
        return false;
    memcpy(y->data, memory, dense_bytes(y));
    return true;
}

// For an op that cgla has declined, and counted. The scheduler cannot take one back.
int compute_on_cpu(Tensor *node) {
    Device *device = ggml_backend_dev_by_type(DEVICE_CPU);
    if (!state->other_starts.count(device) || !device->supports_op(device, node))
        Channel::fail("leave an op to the CPU", "the program has no CPU backend that takes it");
    Backend *cpu = state->other_starts.at(device)(device, nullptr);
    // Other threads would go on spinning while the lane works.
    void *set_threads = state->cpu_procedure(device->registry, "ggml_backend_set_n_threads");
    reinterpret_cast<void (*)(Backend *, int)>(set_threads)(cpu, 1);
    Context *context = ggml_init({ggml_graph_overhead_custom(1, false), nullptr, true});
    Graph *graph = ggml_new_graph_custom(context, 1, false);
    ggml_graph_add_node(graph, node);
    const int status = compute_slot(cpu)(cpu, graph);
    ggml_free(context);
    cpu->free(cpu);
    return status;
}

bool has_work(const Tensor *node) {
    return is_computed(node) && !is_view(node) && dense_bytes(node) > 0;
}

int compute(Backend *, Graph *graph) {
    for (int i = 0; i < ggml_graph_n_nodes(graph); i++) {
        Tensor *node = ggml_graph_node(graph, i);
        if (!has_work(node)) continue;
        const bool is_done = is_op(node, {"MUL_MAT"}) ? multiply(node) : run_kernel(node);
        const int status = is_done ? STATUS_SUCCESS : compute_on_cpu(node);
        std::lock_guard lock(state->mutex);
        forget(node);
        if (status != STATUS_SUCCESS) return status;
    }
    return STATUS_SUCCESS;
}

// ---- Ops elsewhere

bool is_counted(const Tensor *node) {
    return state->takes_all_ops ||
           is_op(node, {"MUL_MAT", "MUL_MAT_ID", "OUT_PROD", "FLASH_ATTN_EXT"});
}

// Each of llama.cpp's passes over a batch of tokens starts so.
bool embeds_tokens(const Tensor *node) {
    return is_op(node, {"GET_ROWS"}) && !strcmp(node->src[0]->name, "token_embd.weight");
}

int count_and_compute(Backend *backend, Graph *graph) {
    std::unique_lock lock(state->mutex);
    for (int i = 0; i < ggml_graph_n_nodes(graph); i++) {
        const Tensor *node = ggml_graph_node(graph, i);
        if (!has_work(node)) continue;
        forget(node);
        if (embeds_tokens(node)) state->channel.tell(message("pass", R"(,"tokens":)", node->ne[1]));
        if (is_counted(node)) state->channel.tell(message("host", describe_op(node)));
    }
    const Compute original = state->other_computes.at(backend);
    lock.unlock();
    return original(backend, graph);
}

Backend *start_counted(Device *device, const char *parameters) {
    Backend *backend = state->other_starts.at(device)(device, parameters);
    if (!backend) return nullptr;
    std::lock_guard lock(state->mutex);
    state->other_computes[backend] = std::exchange(compute_slot(backend), count_and_compute);
    return backend;
}

// Refusals in `supports_op` are no count: ggml asks many times for each node, asks about graphs
// that it never runs, and does not ask about those that another backend has taken.
void count_other_devices() {
    for (size_t i = 0; i < ggml_backend_dev_count(); i++) {
        Device *other = ggml_backend_dev_get(i);
        state->other_starts[other] = std::exchange(other->start, start_counted);
    }
}

// With AVX2, AMX or Arm's dot products, the CPU offers "extra" buffer types. They repack weights
// into layouts that only it can read, and whisper.cpp has no flag against them.
void hide_repacking() {
    Device *cpu = ggml_backend_dev_by_type(DEVICE_CPU);
    if (!cpu) return;
    state->cpu_procedure = cpu->registry->procedure;
    cpu->registry->procedure = [](Registry *registry, const char *name) {
        static BufferType *none[] = {nullptr};
        if (strcmp(name, "ggml_backend_dev_get_extra_bufts"))
            return state->cpu_procedure(registry, name);
        return reinterpret_cast<void *>(+[](Device *) -> BufferType ** { return none; });
    };
}

// ---- What ggml sees

template <class Layout>
Backend *new_backend(Device *device) {
    static uint8_t guid[16] = "cgla ggml lane";
    auto *backend = new Layout{};
    backend->head = {&guid, [](Backend *) { return NAME; },
                     [](Backend *self) { delete reinterpret_cast<Layout *>(self); }};
    backend->compute = compute;
    backend->device = device;
    return &backend->head;
}

Device make_device(Registry *registry) {
    Device device{};
    device.name = [](Device *) { return NAME; };
    device.description = [](Device *) { return DESCRIPTION; };
    device.memory = [](Device *, size_t *free, size_t *total) { *free = *total = 0; };
    device.type = [](Device *) { return DEVICE_ACCEL; };
    device.properties = [](Device *, DeviceProperties *out) {
        *out = {NAME, DESCRIPTION, 0, 0, DEVICE_ACCEL};
    };
    device.start = [](Device *self, const char *) {
        return has_late_layout() ? new_backend<LateBackend>(self) : new_backend<EarlyBackend>(self);
    };
    device.buffer_type = [](Device *) { return ggml_backend_cpu_buffer_type(); };
    device.supports_op = [](Device *, const Tensor *node) {
        return lane_takes(node) || is_view(node);
    };
    device.supports_buffer_type = [](Device *, BufferType *type) {
        return ggml_backend_buft_is_host(type);
    };
    device.registry = registry;
    return device;
}

void at_exit() {
    // Its thread prints tokens and errors, and the program does not wait for it.
    if (common_log_main && common_log_pause) common_log_pause(common_log_main());
    if (std::unique_lock lock(state->mutex, std::try_to_lock); lock)
        state->channel.tell(message("exit"));
}

}  // namespace

extern "C" __attribute__((visibility("default"))) Registry *ggml_backend_init() {
    static Registry registry{};
    static Device device = make_device(&registry);
    if (state) return &registry;

    const char *socket = getenv("CGLA_SOCKET"), *types = getenv("CGLA_TYPES");
    if (!socket || !types) return nullptr;
    if (const char *folder = getenv("CGLA_WORKING_FOLDER"); folder && chdir(folder))
        Channel::fail("enter the working folder");
    state = new State{Channel(socket), getenv("CGLA_ALL_OPS") != nullptr};
    std::istringstream names(types);
    for (std::string name; names >> name;) state->types.push_back(name);
    state->channel.ask(message("hello", R"(,"version":")", ggml_version(), '"'));
    atexit(at_exit);
    count_other_devices();
    hide_repacking();

    registry.api_version = API_VERSION;
    registry.name = [](Registry *) { return NAME; };
    registry.device_count = [](Registry *) { return size_t{1}; };
    registry.device = [](Registry *, size_t) { return &device; };
    return &registry;
}
