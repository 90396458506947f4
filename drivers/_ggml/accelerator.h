// The device of `--ops matmul`: an accelerator on host buffers, like ggml's BLAS.
#pragma once

#include <strings.h>

#include <utility>
#include <vector>

#include "session.h"

namespace {
namespace accelerator {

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
    std::vector<std::string> types;  // Those that the lane has a kernel for.
    std::map<Buffer *, WeightBuffer> weights;
    int last_handle = 0;
};

State &state = *new State;

// ---- Weights, which are sent again only after they change

template <class Predicate>
void forget_if(Buffer *buffer, Predicate is_stale) {
    const auto known = state.weights.find(buffer);
    if (known == state.weights.end()) return;
    auto &uploads = known->second.uploads;
    for (auto entry = uploads.begin(); entry != uploads.end();) {
        const bool stale = is_stale(entry->second);
        if (stale) session->channel.tell(message("forget", R"(,"handle":)", entry->second.handle));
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
    std::unique_lock lock(session->mutex);
    forget(t);
    const auto original = state.weights.at(buffer).original.*Slot;
    lock.unlock();
    original(buffer, t, source, offset, bytes);
}

void clear_weights(Buffer *buffer, uint8_t value) {
    std::unique_lock lock(session->mutex);
    forget_all(buffer);
    const Clear original = state.weights.at(buffer).original_clear;
    lock.unlock();
    original(buffer, value);
}

// The next model that the program loads may get the same addresses.
void free_weights(Buffer *buffer) {
    std::unique_lock lock(session->mutex);
    forget_all(buffer);
    const auto original = state.weights.extract(buffer).mapped().original.free;
    lock.unlock();
    if (original) original(buffer);
}

WeightBuffer &watch(Buffer *buffer) {
    const auto [entry, is_new] =
        state.weights.try_emplace(buffer, WeightBuffer{*buffer, clear_slot(buffer)});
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
    const Upload now{state.last_handle + 1, w->data, w->data + ggml_nbytes(w), fingerprint(w)};
    const auto known = uploads.find(key);
    if (known != uploads.end() && known->second.fingerprint != now.fingerprint) forget(w);
    const auto [entry, is_new] = uploads.try_emplace(key, now);
    state.last_handle += is_new;
    return {entry->second.handle, is_new};
}

// ---- Matmuls

bool has_dense_rows(const Tensor *t) { return t->nb[0] == ggml_type_size(t->type); }

bool lane_takes(const Tensor *node) {
    if (!is_op(node, {"MUL_MAT"}) || node->type != TYPE_F32 || !ggml_is_contiguous(node))
        return false;
    const Tensor *w = node->src[0], *x = node->src[1];
    if (!has_dense_rows(w) || !has_dense_rows(x) || (x->type != TYPE_F32 && x->type != TYPE_F16))
        return false;
    for (const std::string &type : state.types)
        if (!strcasecmp(type.c_str(), ggml_type_name(w->type))) return true;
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

// False if cgla declines it.
bool multiply(Tensor *y) {
    const Tensor *w = y->src[0], *x = y->src[1];
    std::lock_guard lock(session->mutex);
    const auto [handle, send_w] = find_handle(w);
    // The result takes the place of the operands, so that fewer pages are ever touched.
    const size_t w_at = aligned(dense_bytes(x)), end = w_at + (send_w ? dense_bytes(w) : 0);
    char *memory = session->channel.memory(std::max(end, dense_bytes(y)));
    gather_rows(x, memory);
    if (send_w) gather_rows(w, memory + w_at);
    if (!session->channel.ask(message("matmul", describe_op(y), R"(,"handle":)", handle,
                                    R"(,"w_at":)", w_at, R"(,"row_bytes":)", row_bytes(w)))) {
        forget(w);
        return false;
    }
    memcpy(y->data, memory, dense_bytes(y));
    return true;
}

int compute(Backend *, Graph *graph) {
    for (int i = 0; i < graph->node_count; i++) {
        Tensor *node = graph->nodes[i];
        if (!has_work(node)) continue;
        const bool is_done = lane_takes(node) && multiply(node);
        const int status = is_done ? STATUS_SUCCESS : compute_on_cpu(node);
        std::lock_guard lock(session->mutex);
        forget(node);
        if (status != STATUS_SUCCESS) return status;
    }
    return STATUS_SUCCESS;
}

void complete(Device &device, const char *types) {
    std::istringstream names(types);
    for (std::string name; names >> name;) state.types.push_back(name);
    device.memory = [](Device *, size_t *free, size_t *total) { *free = *total = 0; };
    device.type = [](Device *) { return DEVICE_ACCEL; };
    device.buffer_type = [](Device *) { return ggml_backend_cpu_buffer_type(); };
    device.supports_op = [](Device *, const Tensor *node) {
        return lane_takes(node) || is_view(node);
    };
    device.supports_buffer_type = [](Device *, BufferType *type) {
        return ggml_backend_buft_is_host(type);
    };
}

}  // namespace accelerator
}  // namespace
