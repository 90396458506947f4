// The device of `--ops all`: a GPU in ggml's terms, which takes a whole graph in one message.
// It claims every op that the CPU can run, since the scheduler cannot move one that writes to our
// buffers. cgla says which of them the lane cannot run, and those go to the CPU on the mirrors.
#pragma once

#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "buffers.h"

namespace {
namespace gpu {

// One tensor of a graph, as graph.py reads it. Its address travels apart.
struct Record {
    int64_t shape[4], strides[4];  // Outermost first. A batch of one has no stride.
    int64_t row_bytes, bytes;
    int64_t offset;  // In its root, if this graph makes that.
    int32_t root, sources[SOURCES], parameters[16];
    bool is_kept, is_weights, is_scratch, unused;
    char op[32];  // Empty unless this graph computes it.
    char type[16];
    char name[64];
};

// The nodes of a graph from `first` to before `last`.
struct Part {
    Graph *graph;
    int first, last;

    Tensor **begin() const { return graph->nodes + first; }
    Tensor **end() const { return graph->nodes + last; }
};

// The roots that something may read afterwards. Fusion may drop the others.
std::unordered_set<const Tensor *> kept_roots(const Part &part) {
    std::unordered_map<const Tensor *, int> uses;
    for (const Tensor *node : part)
        for (const Tensor *source : node->src)
            if (source) uses[source]++;
    std::unordered_set<const Tensor *> kept;
    for (const Tensor *node : part) {
        const int inside = uses[node];
        const bool is_an_end = inside == (node->src[1] == node);  // A cast is its own source.
        if (is_an_end || inside != uses_of(part.graph, node) || node->flags & FLAG_OUTPUT ||
            (buffer_of(node) && !is_scratch(node)))
            kept.insert(root_of(node));
    }
    // The scheduler ends a part at a node that its callback wants, which may read its sources too.
    for (const Tensor *source : part.end()[-1]->src)
        if (source) kept.insert(root_of(source));
    return kept;
}

// A part's nodes that have work, in order, and the tensors that they use.
class Table {
public:
    std::vector<const Tensor *> tensors;
    std::vector<Record> records;

    explicit Table(const Part &part) {
        const auto kept = kept_roots(part);
        records.reserve(2 * (part.last - part.first));
        for (const Tensor *node : part) {
            if (!has_work(node)) continue;
            int32_t sources[SOURCES];
            for (int i = 0; i < SOURCES; i++)
                sources[i] = node->src[i] && node->src[i] != node ? number_of(node->src[i]) : -1;
            Record &record = records[add(node)];
            memcpy(record.sources, sources, sizeof sources);
            memcpy(record.parameters, node->op_params, sizeof record.parameters);
            strncpy(record.op, ggml_op_desc(node), sizeof record.op - 1);
            record.is_kept = kept.count(node);
        }
    }

private:
    int number_of(const Tensor *t) {
        if (const auto known = numbers_.find(t); known != numbers_.end()) return known->second;
        const int number = add(t);
        if (!t->view_src) check_kept(t, 0, ggml_nbytes(t));
        return number;
    }

    int add(const Tensor *t) {
        Record record{};
        record.root = t->view_src ? number_of(t->view_src) : records.size();
        for (int i = 0; i < 4; i++) {
            record.shape[3 - i] = t->ne[i];
            record.strides[3 - i] = i < 2 || t->ne[i] > 1 ? t->nb[i] : 0;
        }
        record.row_bytes = row_bytes(t);
        record.bytes = ggml_nbytes(t);
        if (t->view_src && records[record.root].op[0]) record.offset = t->data - t->view_src->data;
        record.is_weights = weight_buffer(t);
        record.is_scratch = buffer_of(t) && is_scratch(t);
        strncpy(record.type, ggml_type_name(t->type), sizeof record.type - 1);
        strncpy(record.name, t->name, sizeof record.name - 1);
        records.push_back(record);
        tensors.push_back(t);
        return numbers_[t] = records.size() - 1;
    }

    std::unordered_map<const Tensor *, int> numbers_;
};

// A node and its sources as the CPU can take them.
struct Detached {
    Tensor node, sources[SOURCES];

    template <class Data>
    Detached(const Tensor *original, Data data_of) {
        const auto copy = [&](Tensor &to, const Tensor *from) {
            to = *from;
            to.data = data_of(from);
            to.buffer = nullptr;
            return &to;
        };
        copy(node, original);
        for (int i = 0; i < SOURCES; i++)
            if (original->src[i]) node.src[i] = copy(sources[i], original->src[i]);
    }
};

int compute_on_mirrors(const Tensor *node) {
    const auto mirror_if_any = [](const Tensor *t) { return t->data ? mirror_of(t) : nullptr; };
    for (const Tensor *source : node->src)
        if (source && source != node) bring_to_mirror(source, 0, ggml_nbytes(source));
    if (node->view_src) bring_to_mirror(node, 0, ggml_nbytes(node));  // It may leave gaps.
    Detached copy(node, mirror_if_any);
    const int status = compute_on_cpu(&copy.node);
    note_write(node, 0, ggml_nbytes(node));
    session->channel.note(message("host", describe_op(node)));
    return status;
}

// Returns the nodes that cgla leaves to the CPU. If there are any, nothing has run.
std::unordered_set<const Tensor *> offer(const Part &part) {
    const Table table(part);
    const size_t count = table.records.size(), bytes = count * sizeof(Record);
    if (!count) return {};
    char *memory = session->channel.memory(bytes + count * sizeof(uint64_t));
    memcpy(memory, table.records.data(), bytes);
    auto *places = reinterpret_cast<uint64_t *>(memory + bytes);
    for (size_t i = 0; i < count; i++)
        places[i] = table.records[i].bytes ? place_of(table.tensors[i]) : 0;

    const bool has_run = session->channel.ask(message("graph", R"(,"records":)", count));
    std::unordered_set<const Tensor *> declined;
    for (size_t i = 0; i < count; i++) {
        const Record &record = table.records[i];
        if (!has_run && memory[i]) declined.insert(table.tensors[i]);
        if (!has_run || !record.op[0] || table.tensors[i]->view_src) continue;
        const size_t stop = places[i] + record.bytes;
        record.is_kept ? dropped.remove(places[i], stop) : dropped.add(places[i], stop);
    }
    return declined;
}

int compute_part(const Part &part) {
    if (part.first == part.last) return STATUS_SUCCESS;
    const auto declined = offer(part);
    if (declined.empty()) return STATUS_SUCCESS;
    int first = part.first;
    for (int i = first; i < part.last; i++) {
        if (!declined.count(part.graph->nodes[i])) continue;
        int status = compute_part({part.graph, first, i});
        if (status == STATUS_SUCCESS) status = compute_on_mirrors(part.graph->nodes[i]);
        if (status != STATUS_SUCCESS) return status;
        first = i + 1;
    }
    return compute_part({part.graph, first, part.last});
}

int compute(Backend *, Graph *graph) {
    std::lock_guard lock(session->mutex);
    return compute_part({graph, 0, graph->node_count});
}

void complete(Device &device) {
    static BufferType type{};
    type.name = [](BufferType *) { return NAME; };
    type.allocate = allocate_buffer;
    type.alignment = [](BufferType *) { return ALIGNMENT; };
    type.device = &device;

    // What does not fit device memory streams from the host, so the host's is the limit.
    device.memory = [](Device *, size_t *free, size_t *total) {
        *free = *total = static_cast<size_t>(sysconf(_SC_PHYS_PAGES)) * sysconf(_SC_PAGESIZE);
    };
    device.type = [](Device *) { return DEVICE_GPU; };
    device.buffer_type = [](Device *) { return &type; };
    device.supports_op = [](Device *, const Tensor *node) {
        Device *cpu = ggml_backend_dev_by_type(DEVICE_CPU);
        Detached copy(node, [](const Tensor *) { return nullptr; });
        return !cpu || cpu->supports_op(cpu, &copy.node);
    };
    device.supports_buffer_type = [](Device *, BufferType *other) { return other == &type; };
}

}  // namespace gpu
}  // namespace
