// What both of the plug-in's devices share: its connection, its messages, and the CPU.
#pragma once

#include <algorithm>
#include <cstring>
#include <ctime>
#include <initializer_list>
#include <map>
#include <mutex>
#include <sstream>
#include <string_view>

#include "abi.h"
#include "channel.h"

namespace {

using namespace ggml;

constexpr const char *NAME = "CGLA";
constexpr size_t ALIGNMENT = 64;

struct Session {
    Channel channel;
    std::mutex mutex{};  // Programs may compute in several threads.
    std::map<Device *, decltype(Device::start)> other_starts{};
    decltype(Registry::procedure) cpu_procedure = nullptr;
};

// It and the devices' own state are never freed: programs release their buffers as late as in
// static destructors.
Session *session;

// ---- Tensors

// Op numbers change from one version to the next; their names do not.
bool is_op(const Tensor *node, std::initializer_list<std::string_view> names) {
    return std::find(names.begin(), names.end(), ggml_op_desc(node)) != names.end();
}

bool is_view(const Tensor *node) {
    return is_op(node, {"NONE", "RESHAPE", "VIEW", "PERMUTE", "TRANSPOSE"});
}

const Tensor *root_of(const Tensor *t) { return t->view_src ? t->view_src : t; }
Buffer *buffer_of(const Tensor *t) { return root_of(t)->buffer; }

Buffer *weight_buffer(const Tensor *tensor) {
    Buffer *buffer = buffer_of(tensor);
    return buffer && ggml_backend_buffer_get_usage(buffer) == USAGE_WEIGHTS ? buffer : nullptr;
}

size_t row_bytes(const Tensor *t) { return ggml_row_size(t->type, t->ne[0]); }
size_t dense_bytes(const Tensor *t) { return row_bytes(t) * t->ne[1] * t->ne[2] * t->ne[3]; }

bool has_work(const Tensor *node) {
    return is_computed(node) && !is_view(node) && dense_bytes(node) > 0;
}

// ---- Messages

template <class... Parts>
std::string text(const Parts &...parts) {
    std::ostringstream out;
    out.imbue(std::locale::classic());  // The program's own may group digits.
    (out << ... << parts);
    return out.str();
}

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

// The fields of Op, and the name of `w`.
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

// ---- The CPU

// For an op that cgla has declined, and counted. The scheduler cannot take one back.
int compute_on_cpu(Tensor *node) {
    Device *device = ggml_backend_dev_by_type(DEVICE_CPU);
    if (!session->other_starts.count(device) || !device->supports_op(device, node))
        Channel::fail("leave an op to the CPU", "the program has no CPU backend that takes it");
    Backend *cpu = session->other_starts.at(device)(device, nullptr);
    // Other threads would go on spinning while the lane works.
    void *set_threads = session->cpu_procedure(device->registry, "ggml_backend_set_n_threads");
    reinterpret_cast<void (*)(Backend *, int)>(set_threads)(cpu, 1);
    Context *context = ggml_init({ggml_graph_overhead_custom(1, false), nullptr, true});
    Graph *graph = ggml_new_graph_custom(context, 1, false);
    ggml_graph_add_node(graph, node);
    const int status = compute_slot(cpu)(cpu, graph);
    ggml_free(context);
    cpu->free(cpu);
    return status;
}

}  // namespace
