#include "loader/sources/kernel/notices.h"

#include "loader/sources/kernel/libbpf_support.h"

namespace verbstat {
namespace {

int keep_notice(void* notices, void* notice, size_t /*size*/) {
    // A target that makes objects without pause must not keep the loader here.
    constexpr size_t kMostWaiting = 1 << 20;
    auto& kept = *static_cast<std::vector<vs_notice>*>(notices);
    kept.push_back(*static_cast<const vs_notice*>(notice));
    return kept.size() < kMostWaiting ? 0 : -EAGAIN;
}

}  // namespace

void Notices::size_map(bpf_map* ring, bool wanted) {
    constexpr uint32_t kNoticeBytes = 8 << 20;
    bpf_map__set_max_entries(ring, wanted ? kNoticeBytes : getpagesize());
}

Notices::Notices(const bpf_map* ring)
    : ring_(ring_buffer__new(bpf_map__fd(ring), keep_notice, &waiting_, nullptr), ring_buffer__free) {
    if (!ring_) throw bpf_error("map the programs' notices", errno);
}

std::vector<vs_notice> Notices::take() {
    collect();
    return std::exchange(waiting_, {});
}

}  // namespace verbstat
