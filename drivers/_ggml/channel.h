// The plug-in's end of its connection to server.py: lines of JSON go out on a socket, operands
// and results lie in a shared memory file, and one byte comes back for each question. A second
// file holds the host's copy of the buffers of `--ops all`.
#pragma once

#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <cerrno>
#include <cstddef>
#include <cstdio>
#include <cstring>
#include <string>

class Channel {
public:
    // `name` is a socket's, in the abstract namespace.
    explicit Channel(const std::string &name) {
        sockaddr_un address{};
        address.sun_family = AF_UNIX;
        const size_t length = name.copy(address.sun_path + 1, sizeof address.sun_path - 1);
        socket_ = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
        for (int direction : {SO_RCVTIMEO, SO_SNDTIMEO})
            setsockopt(socket_, SOL_SOCKET, direction, &TIMEOUT, sizeof TIMEOUT);
        const socklen_t size = offsetof(sockaddr_un, sun_path) + 1 + length;
        if (connect(socket_, reinterpret_cast<sockaddr *>(&address), size)) fail("connect to cgla");
        file_ = receive_file();
        mirror_file_ = receive_file();
    }

    int mirror_file() const { return mirror_file_; }

    // At least `bytes` of shared memory. What an earlier call returned is no longer valid.
    char *memory(size_t bytes) {
        if (bytes <= size_) return memory_;
        if (memory_) munmap(memory_, size_);
        size_ = 2 * bytes;  // Pages cost nothing until they are touched.
        if (ftruncate(file_, size_)) fail("grow the shared memory");
        void *mapped = mmap(nullptr, size_, PROT_READ | PROT_WRITE, MAP_SHARED, file_, 0);
        if (mapped == MAP_FAILED) fail("map the shared memory");
        return memory_ = static_cast<char *>(mapped);
    }

    // It may wait for the next `tell` or `ask`, which saves waking cgla.
    void note(const std::string &message) {
        if (unsent_.size() > MOST_UNSENT) return tell(message);
        unsent_ += message + '\n';
    }

    void tell(const std::string &message) {
        unsent_ += message + '\n';
        for (size_t sent = 0; sent < unsent_.size();)
            sent += transfer([&] {
                return send(socket_, unsent_.data() + sent, unsent_.size() - sent, MSG_NOSIGNAL);
            });
        unsent_.clear();
    }

    // True once it is done, and false if cgla declines.
    bool ask(const std::string &message) {
        tell(message);
        char answer;
        transfer([&] { return recv(socket_, &answer, 1, 0); });
        return answer == 'y';
    }

    // Programs ignore some failed computations, and would print wrong results.
    [[noreturn]] static void fail(const char *action, const char *cause = strerror(errno)) {
        fprintf(stderr, "error: the cgla plug-in cannot %s: %s\n", action, cause);
        _exit(1);
    }

private:
    // The link has time-outs of its own. This one only has to outlast any graph on simulated RTL.
    static constexpr timeval TIMEOUT{24 * 3600, 0};
    static constexpr size_t MOST_UNSENT = 1 << 15;

    template <class Call>
    static size_t transfer(Call call) {
        ssize_t bytes;
        do bytes = call();
        while (bytes < 0 && errno == EINTR);
        if (bytes == 0) errno = ECONNRESET;
        if (bytes <= 0) fail("reach cgla");
        return bytes;
    }

    int receive_file() {
        int file;
        char byte;
        iovec data{&byte, 1};
        alignas(cmsghdr) char control[CMSG_SPACE(sizeof file)] = {};
        msghdr message{};
        message.msg_iov = &data;
        message.msg_iovlen = 1;
        message.msg_control = control;
        message.msg_controllen = sizeof control;
        transfer([&] { return recvmsg(socket_, &message, MSG_CMSG_CLOEXEC); });
        if (!CMSG_FIRSTHDR(&message)) fail("open the shared memory");
        memcpy(&file, CMSG_DATA(CMSG_FIRSTHDR(&message)), sizeof file);
        return file;
    }

    int socket_ = -1, file_ = -1, mirror_file_ = -1;
    std::string unsent_;
    char *memory_ = nullptr;
    size_t size_ = 0;
};
