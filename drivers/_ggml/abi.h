// The part of ggml's binary interface that a backend needs. The packaged builds do not ship
// ggml-backend-impl.h, and one plug-in serves whisper.cpp and llama.cpp, so no header is included.
// Slots that the plug-in leaves empty are plain pointers.
#pragma once

#include <cstddef>
#include <cstdint>

namespace ggml {

constexpr int API_VERSION = 2;
constexpr int STATUS_SUCCESS = 0;
constexpr int TYPE_F32 = 0, TYPE_F16 = 1;
constexpr int OP_NONE = 0;
constexpr int DEVICE_CPU = 0, DEVICE_GPU = 1, DEVICE_ACCEL = 3;
constexpr int USAGE_WEIGHTS = 1, USAGE_COMPUTE = 2;
constexpr int FLAG_OUTPUT = 2, FLAG_COMPUTE = 16;
constexpr int SOURCES = 10;

struct Context;
struct Device;
struct Registry;
struct Tensor;

struct ContextParameters {
    size_t bytes;
    void *memory;
    bool no_alloc;
};

// A buffer starts like this in every version. `BufferLayout` has more.
struct Buffer {
    void (*free)(Buffer *);
    void *(*base)(Buffer *);
    void *init_tensor;
    void (*fill)(Buffer *, Tensor *, uint8_t value, size_t offset, size_t bytes);
    void (*set)(Buffer *, Tensor *, const void *data, size_t offset, size_t bytes);
    void (*get)(Buffer *, const Tensor *, void *data, size_t offset, size_t bytes);
};

using Clear = void (*)(Buffer *, uint8_t value);

template <int Slots>
struct BufferLayout {
    Buffer head;
    void *copies[Slots];
    Clear clear;
    void *reset;
};

struct BufferType {
    const char *(*name)(BufferType *);
    Buffer *(*allocate)(BufferType *, size_t bytes);
    size_t (*alignment)(BufferType *);
    void *sizes_and_is_host[3];
    Device *device;
    void *context;
};

struct Tensor {
    int type;
    Buffer *buffer;
    int64_t ne[4];  // Elements, innermost dimension first.
    size_t nb[4];   // Strides in bytes.
    int op;
    int32_t op_params[16];
    int32_t flags;
    Tensor *src[SOURCES];
    Tensor *view_src;
    size_t view_offs;
    char *data;
    char name[64];
};

// Only the head. A part of a graph has the uses and the hash table of the whole.
struct Graph {
    int size, node_count, leaf_count;
    Tensor **nodes;
    void *gradients_and_leaves[3];
    int32_t *uses;  // By slot.
    size_t slots;
    uint32_t *slots_in_use;  // A bit for each.
    Tensor **keys;
};

// A backend starts like this in every version. `BackendLayout` has the rest.
struct Backend {
    uint8_t (*guid)[16];
    const char *(*name)(Backend *);
    void (*free)(Backend *);
};

using Compute = int (*)(Backend *, Graph *);

template <int Slots>
struct BackendLayout {
    Backend head;
    void *transfers_and_plans[Slots];
    Compute compute;
    void *events_and_optimizer[3];
    Device *device;
    void *context;
};

// Both claim API version 2, but the later one has two more slots, for 2-D transfers.
using EarlyBackend = BackendLayout<8>;
using LateBackend = BackendLayout<10>;
using EarlyBuffer = BufferLayout<1>;
using LateBuffer = BufferLayout<3>;

// Only the head: ggml clears the rest before it asks.
struct DeviceProperties {
    const char *name;
    const char *description;
    size_t memory_free;
    size_t memory_total;
    int type;
};

struct Device {
    const char *(*name)(Device *);
    const char *(*description)(Device *);
    void (*memory)(Device *, size_t *free, size_t *total);
    int (*type)(Device *);
    void (*properties)(Device *, DeviceProperties *);
    Backend *(*start)(Device *, const char *parameters);
    BufferType *(*buffer_type)(Device *);
    void *host_buffers[2];
    bool (*supports_op)(Device *, const Tensor *);
    bool (*supports_buffer_type)(Device *, BufferType *);
    void *offload_and_events[4];
    Registry *registry;
    void *context;
};

struct Registry {
    int api_version;
    const char *(*name)(Registry *);
    size_t (*device_count)(Registry *);
    Device *(*device)(Registry *, size_t index);
    void *(*procedure)(Registry *, const char *name);
    void *context;
};

// The program that loads the plug-in provides these.
extern "C" {
const char *ggml_version();
const char *ggml_op_desc(const Tensor *);
const char *ggml_type_name(int type);
size_t ggml_type_size(int type);
size_t ggml_row_size(int type, int64_t elements);
bool ggml_is_contiguous(const Tensor *);
size_t ggml_nbytes(const Tensor *);
Context *ggml_init(ContextParameters);
void ggml_free(Context *);
size_t ggml_graph_overhead_custom(size_t nodes, bool gradients);
Graph *ggml_new_graph_custom(Context *, size_t nodes, bool gradients);
void ggml_graph_add_node(Graph *, Tensor *);
void ggml_backend_buffer_init();  // It takes a whole `BufferLayout` by value.
BufferType *ggml_backend_cpu_buffer_type();
bool ggml_backend_buft_is_host(BufferType *);
int ggml_backend_buffer_get_usage(Buffer *);
size_t ggml_backend_dev_count();
Device *ggml_backend_dev_get(size_t index);
Device *ggml_backend_dev_by_type(int type);

// Never called: that they exist tells which interface the program has.
__attribute__((weak)) void ggml_backend_tensor_set_2d_async();
__attribute__((weak)) void ggml_build_forward_select();
}

inline bool has_late_layout() { return ggml_backend_tensor_set_2d_async != nullptr; }

inline Compute &compute_slot(Backend *backend) {
    return has_late_layout() ? reinterpret_cast<LateBackend *>(backend)->compute
                             : reinterpret_cast<EarlyBackend *>(backend)->compute;
}

inline Clear &clear_slot(Buffer *buffer) {
    return has_late_layout() ? reinterpret_cast<LateBuffer *>(buffer)->clear
                             : reinterpret_cast<EarlyBuffer *>(buffer)->clear;
}

// How often the whole graph takes `node` as a source, or -1 if it has not counted.
inline int uses_of(const Graph *graph, const Tensor *node) {
    for (size_t tried = 0; graph->uses && tried < graph->slots; tried++) {
        const size_t slot = ((reinterpret_cast<uintptr_t>(node) >> 4) + tried) % graph->slots;
        if (!(graph->slots_in_use[slot / 32] >> slot % 32 & 1)) break;
        if (graph->keys[slot] == node) return graph->uses[slot];
    }
    return -1;
}

// Later graphs may hold branches that are not to be computed.
inline bool is_computed(const Tensor *node) {
    return ggml_build_forward_select == nullptr || (node->flags & FLAG_COMPUTE);
}

}  // namespace ggml
