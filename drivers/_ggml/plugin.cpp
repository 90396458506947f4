// A ggml backend that hands work to cgla: matmuls (accelerator.h), or whole graphs (gpu.h).
// It also reports what the other backends run, so that nothing goes uncounted.

#include <cstdlib>
#include <utility>

#include "accelerator.h"
#include "gpu.h"

// llama.cpp's logger, if the program has it.
struct common_log;
__attribute__((weak, visibility("default"))) common_log *common_log_main();
__attribute__((weak, visibility("default"))) void common_log_pause(common_log *);

namespace {

constexpr const char *DESCRIPTION = "Coarse-grained linear array";

bool takes_all_ops;
auto &other_computes = *new std::map<Backend *, Compute>;

// ---- Ops elsewhere

bool is_counted(const Tensor *node) {
    return takes_all_ops ||
           is_op(node, {"MUL_MAT", "MUL_MAT_ID", "OUT_PROD", "FLASH_ATTN_EXT"});
}

// Each of llama.cpp's passes over a batch of tokens starts so.
bool embeds_tokens(const Tensor *node) {
    return is_op(node, {"GET_ROWS"}) && !strcmp(node->src[0]->name, "token_embd.weight");
}

int count_and_compute(Backend *backend, Graph *graph) {
    std::unique_lock lock(session->mutex);
    for (int i = 0; i < graph->node_count; i++) {
        const Tensor *node = graph->nodes[i];
        if (!has_work(node)) continue;
        accelerator::forget(node);
        if (embeds_tokens(node))
            session->channel.note(message("pass", R"(,"tokens":)", node->ne[1]));
        if (is_counted(node)) session->channel.note(message("host", describe_op(node)));
    }
    const Compute original = other_computes.at(backend);
    lock.unlock();
    return original(backend, graph);
}

Backend *start_counted(Device *device, const char *parameters) {
    Backend *backend = session->other_starts.at(device)(device, parameters);
    if (!backend) return nullptr;
    std::lock_guard lock(session->mutex);
    other_computes[backend] = std::exchange(compute_slot(backend), count_and_compute);
    return backend;
}

// Refusals in `supports_op` are no count: ggml asks many times for each node, asks about graphs
// that it never runs, and does not ask about those that another backend has taken.
void count_other_devices() {
    for (size_t i = 0; i < ggml_backend_dev_count(); i++) {
        Device *other = ggml_backend_dev_get(i);
        session->other_starts[other] = std::exchange(other->start, start_counted);
    }
}

// With AVX2, AMX or Arm's dot products, the CPU offers "extra" buffer types. They repack weights
// into layouts that only it can read, and whisper.cpp has no flag against them.
void hide_repacking() {
    Device *cpu = ggml_backend_dev_by_type(DEVICE_CPU);
    if (!cpu) return;
    session->cpu_procedure = cpu->registry->procedure;
    cpu->registry->procedure = [](Registry *registry, const char *name) {
        static BufferType *none[] = {nullptr};
        if (strcmp(name, "ggml_backend_dev_get_extra_bufts"))
            return session->cpu_procedure(registry, name);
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
    backend->compute = takes_all_ops ? gpu::compute : accelerator::compute;
    backend->device = device;
    return &backend->head;
}

void describe_device(Device &device, Registry *registry) {
    device.name = [](Device *) { return NAME; };
    device.description = [](Device *) { return DESCRIPTION; };
    device.properties = [](Device *self, DeviceProperties *out) {
        *out = {NAME, DESCRIPTION, 0, 0, self->type(self)};
        self->memory(self, &out->memory_free, &out->memory_total);
    };
    device.start = [](Device *self, const char *) {
        return has_late_layout() ? new_backend<LateBackend>(self) : new_backend<EarlyBackend>(self);
    };
    device.registry = registry;
}

void at_exit() {
    // Its thread prints tokens and errors, and the program does not wait for it.
    if (common_log_main && common_log_pause) common_log_pause(common_log_main());
    if (std::unique_lock lock(session->mutex, std::try_to_lock); lock)
        session->channel.tell(message("exit"));
}

}  // namespace

extern "C" __attribute__((visibility("default"))) Registry *ggml_backend_init() {
    static Registry registry{};
    static Device device{};
    if (session) return &registry;

    const char *socket = getenv("CGLA_SOCKET"), *types = getenv("CGLA_TYPES");
    if (!socket || !types) return nullptr;
    if (const char *folder = getenv("CGLA_WORKING_FOLDER"); folder && chdir(folder))
        Channel::fail("enter the working folder");
    session = new Session{Channel(socket)};
    takes_all_ops = getenv("CGLA_ALL_OPS") != nullptr;
    describe_device(device, &registry);
    takes_all_ops ? gpu::complete(device) : accelerator::complete(device, types);
    session->channel.ask(message("hello", R"(,"version":")", ggml_version(), '"'));
    atexit(at_exit);
    count_other_devices();
    hide_repacking();

    registry.api_version = API_VERSION;
    registry.name = [](Registry *) { return NAME; };
    registry.device_count = [](Registry *) { return size_t{1}; };
    registry.device = [](Registry *, size_t) { return &device; };
    return &registry;
}
