// The buffers of `--ops all`. Their addresses point at nothing. Each has a mirror in a sparse file
// that cgla shares, and memory.py moves bytes between that and device memory when it must.
#pragma once

#include <fcntl.h>

#include "session.h"

namespace {
namespace gpu {

// An address is this plus a place in the mirrors' file. On a 64-bit host, following it faults.
constexpr uintptr_t ORIGIN = uintptr_t{1} << (8 * sizeof(void *) - 10);
constexpr size_t PAGE = 1 << 16;  // No smaller than any machine's.

struct Mirror {
    size_t start, bytes;
    char *memory;
};

// The places of values that fusion has dropped, and that nothing has written since.
class Dropped {
public:
    void add(size_t start, size_t stop) {
        remove(start, stop);
        stops_[start] = stop;
    }

    void remove(size_t start, size_t stop) {
        for (auto run = first_after(start); run != stops_.end() && run->first < stop;) {
            const auto [first, last] = *run;
            run = stops_.erase(run);
            if (first < start) stops_[first] = start;
            if (stop < last) stops_[stop] = last;
        }
    }

    bool overlaps(size_t start, size_t stop) {
        const auto run = first_after(start);
        return run != stops_.end() && run->first < stop;
    }

private:
    // The first run that ends after `place`.
    std::map<size_t, size_t>::iterator first_after(size_t place) {
        const auto next = stops_.upper_bound(place);
        return next != stops_.begin() && std::prev(next)->second > place ? std::prev(next) : next;
    }

    std::map<size_t, size_t> stops_;
};

auto &mirrors = *new std::map<const Buffer *, Mirror>;
auto &dropped = *new Dropped;
size_t file_bytes = 0;

size_t place_of(const Tensor *t) {
    const uintptr_t place = reinterpret_cast<uintptr_t>(t->data) - ORIGIN;
    if (place > file_bytes) Channel::fail("reach a tensor", "it is not in a buffer of this device");
    return place;
}

char *mirror_of(const Tensor *t) {
    const size_t place = place_of(t);
    const Mirror &mirror = mirrors.at(buffer_of(t));
    return mirror.memory + (place - mirror.start);
}

// In such a buffer ggml gives the same bytes to one tensor after another.
bool is_scratch(const Tensor *t) {
    return ggml_backend_buffer_get_usage(buffer_of(t)) == USAGE_COMPUTE;
}

void check_kept(const Tensor *t, size_t offset, size_t bytes) {
    const size_t start = place_of(t) + offset;
    if (root_of(t)->op != OP_NONE && dropped.overlaps(start, start + bytes))
        Channel::fail(text("read the tensor '", root_of(t)->name, "'").c_str(),
                      "its graph did not keep it; mark it with ggml_set_output");
}

// These two need the session's mutex.
void bring_to_mirror(const Tensor *t, size_t offset, size_t bytes) {
    check_kept(t, offset, bytes);
    if (bytes)
        session->channel.ask(
            message("read", R"(,"start":)", place_of(t) + offset, R"(,"bytes":)", bytes));
}

void note_write(const Tensor *t, size_t offset, size_t bytes) {
    const size_t start = place_of(t) + offset;
    dropped.remove(start, start + bytes);
    session->channel.note(message("write", R"(,"start":)", start, R"(,"bytes":)", bytes,
                                  R"(,"root":[)", place_of(root_of(t)), ',',
                                  ggml_nbytes(root_of(t)), R"(],"is_scratch":)", is_scratch(t)));
}

// Unlike a copy into the mapping, this takes no fault for each page.
void set_tensor(Buffer *, Tensor *t, const void *data, size_t offset, size_t bytes) {
    std::lock_guard lock(session->mutex);
    for (size_t done = 0; done < bytes;) {
        const ssize_t count = pwrite(session->channel.mirror_file(),
                                     static_cast<const char *>(data) + done, bytes - done,
                                     place_of(t) + offset + done);
        if (count < 0 && errno != EINTR) Channel::fail("store a tensor");
        done += std::max<ssize_t>(count, 0);
    }
    note_write(t, offset, bytes);
}

void fill_tensor(Buffer *, Tensor *t, uint8_t value, size_t offset, size_t bytes) {
    std::lock_guard lock(session->mutex);
    memset(mirror_of(t) + offset, value, bytes);
    note_write(t, offset, bytes);
}

void get_tensor(Buffer *, const Tensor *t, void *data, size_t offset, size_t bytes) {
    std::lock_guard lock(session->mutex);
    bring_to_mirror(t, offset, bytes);
    memcpy(data, mirror_of(t) + offset, bytes);
}

// They then read as zeros.
void give_back_pages(const Mirror &mirror) {
    dropped.remove(mirror.start, mirror.start + mirror.bytes);
    if (fallocate(session->channel.mirror_file(), FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE,
                  mirror.start, mirror.bytes))
        Channel::fail("empty a buffer");
}

void clear_buffer(Buffer *buffer, uint8_t value) {
    std::lock_guard lock(session->mutex);
    const Mirror &mirror = mirrors.at(buffer);
    give_back_pages(mirror);
    if (value) memset(mirror.memory, value, mirror.bytes);
    session->channel.note(message("clear", R"(,"start":)", mirror.start, R"(,"value":)", +value));
}

void free_buffer(Buffer *buffer) {
    std::lock_guard lock(session->mutex);
    const Mirror mirror = mirrors.extract(buffer).mapped();
    munmap(mirror.memory, mirror.bytes);
    give_back_pages(mirror);
    session->channel.tell(message("free", R"(,"start":)", mirror.start));
}

void *base_of(Buffer *buffer) {
    std::lock_guard lock(session->mutex);
    return reinterpret_cast<void *>(ORIGIN + mirrors.at(buffer).start);
}

template <class Layout>
Buffer *new_buffer(BufferType *type, size_t bytes) {
    Layout functions{};
    functions.head = {free_buffer, base_of, nullptr, fill_tensor, set_tensor, get_tensor};
    functions.clear = clear_buffer;
    using Init = Buffer *(*)(BufferType *, Layout, void *context, size_t);
    return reinterpret_cast<Init>(ggml_backend_buffer_init)(type, functions, nullptr, bytes);
}

Buffer *allocate_buffer(BufferType *type, size_t bytes) {
    std::lock_guard lock(session->mutex);
    Mirror mirror{file_bytes, (bytes / PAGE + 1) * PAGE, nullptr};
    const int file = session->channel.mirror_file();
    if (ftruncate(file, mirror.start + mirror.bytes)) return nullptr;
    void *memory =
        mmap(nullptr, mirror.bytes, PROT_READ | PROT_WRITE, MAP_SHARED, file, mirror.start);
    if (memory == MAP_FAILED) return nullptr;
    mirror.memory = static_cast<char *>(memory);
    file_bytes += mirror.bytes;
    Buffer *buffer = has_late_layout() ? new_buffer<LateBuffer>(type, bytes)
                                       : new_buffer<EarlyBuffer>(type, bytes);
    mirrors[buffer] = mirror;
    session->channel.note(
        message("allocate", R"(,"start":)", mirror.start, R"(,"bytes":)", mirror.bytes));
    return buffer;
}

}  // namespace gpu
}  // namespace
