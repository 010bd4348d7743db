// What the programs tell the loader as it happens.
#pragma once

#include <bpf/libbpf.h>

#include <memory>
#include <vector>

#include "bpf/store.h"

namespace verbstat {

class Notices {
public:
    // Before the object is loaded.
    static void size_map(bpf_map* ring, bool wanted);

    explicit Notices(const bpf_map* ring);
    Notices(const Notices&) = delete;
    Notices& operator=(const Notices&) = delete;

    // Readable when there are some.
    [[nodiscard]] int fd() const { return ring_buffer__epoll_fd(ring_.get()); }
    // Makes room in the ring.
    void collect() { ring_buffer__consume(ring_.get()); }
    std::vector<vs_notice> take();

private:
    std::vector<vs_notice> waiting_;
    std::unique_ptr<ring_buffer, void (*)(ring_buffer*)> ring_;
};

}  // namespace verbstat
