#include "loader/preload/evidence.h"

#include <fcntl.h>
#include <linux/capability.h>
#include <sys/auxv.h>
#include <sys/resource.h>

#include <bit>
#include <cstring>

#include "loader/preload/segment.h"
#include "loader/preload/thread.h"

namespace verbstat::preload {
namespace {

// The `index`th number after `label` in a file of /proc, or 0.
uint64_t proc_number(const char* path, const char* label, int index) {
    std::array<char, 4096> text{};
    const long file = raw(SYS_openat, AT_FDCWD, path, O_RDONLY | O_CLOEXEC);
    if (file < 0) return 0;
    raw(SYS_read, file, text.data(), text.size() - 1);
    raw(SYS_close, file);
    const char* at = std::strstr(text.data(), label);
    const auto is_digit = [&] { return *at >= '0' && *at <= '9'; };
    uint64_t number = 0;
    for (int i = 0; at != nullptr && i <= index; ++i) {
        while (*at != '\0' && !is_digit()) ++at;
        for (number = 0; is_digit(); ++at) number = number * 10 + (*at - '0');
    }
    return number;
}

// The capability counts only in the first user namespace, which is the one that maps every user.
bool is_exempt_from_memlock() {
    __user_cap_header_struct header{_LINUX_CAPABILITY_VERSION_3, 0};
    std::array<__user_cap_data_struct, 2> sets{};
    raw(SYS_capget, &header, sets.data());
    const uint64_t mapped_users = proc_number("/proc/self/uid_map", "", 2);
    return (sets[0].effective & CAP_TO_MASK(CAP_IPC_LOCK)) != 0 &&
           (mapped_users == 0 || mapped_users == UINT32_MAX);
}

void describe_pinning(uint64_t address, uint64_t bytes, bool estimated, vs_evidence& evidence) {
    rlimit limit{};
    raw(SYS_prlimit64, 0, RLIMIT_MEMLOCK, nullptr, &limit);
    evidence.known = vs_known_pinning;
    evidence.pinning = {limit.rlim_cur, proc_number("/proc/self/status", "\nVmPin:", 0) * 1024,
                        vs_pinned_bytes(address, bytes, getauxval(AT_PAGESZ)), is_exempt_from_memlock(),
                        estimated};
}

void describe_transition(const Call& call, vs_evidence& evidence) {
    const auto& attributes = *call.argument<ibv_qp_attr>(1);
    const auto mask = static_cast<uint32_t>(call.arguments[2]);
    const auto from = static_cast<uint8_t>(call.argument<ibv_qp>(0)->state);
    const bool has_gid = (mask & IBV_QP_AV) != 0 && attributes.ah_attr.is_global != 0;
    evidence.known = vs_known_transition;
    evidence.transition = {
        mask, has_gid ? uint16_t{attributes.ah_attr.grh.sgid_index} : uint16_t{VS_NO_GID_INDEX}, from,
        (mask & IBV_QP_STATE) != 0 ? static_cast<uint8_t>(attributes.qp_state) : from};
}

}  // namespace

bool is_first_failure(uint64_t key) {
    vs_cell* counted = cell(key);
    add(counted, 1, 0);
    return counted->count == 1;
}

void record_evidence(vs_evidence evidence) {
    evidence.time_ns = now_ns();
    const Locked locked;
    if (segment::has_room_for_detail()) segment::append(vs_evidence_record{{}, evidence});
}

vs_evidence evidence_of(const Call& call, uint64_t key) {
    constexpr uint64_t kUsualEntryBytes = 64;
    vs_evidence evidence{key};
    const Verb& verb = call.verb;
    if (verb.id == vs_verb_modify_qp) describe_transition(call, evidence);
    if (vs_key_b(key) != ENOMEM) return evidence;
    if (verb.has_range) describe_pinning(call.arguments[1], call.arguments[2], false, evidence);
    if ((verb.id & ~VS_EXTENDED) == vs_verb_create_cq) {
        // Providers round the queue up to a power of two, with one entry to spare.
        const auto entries = verb.id == vs_verb_create_cq ? static_cast<uint32_t>(call.arguments[1])
                                                          : call.argument<ibv_cq_init_attr_ex>(1)->cqe;
        describe_pinning(0, std::bit_ceil(uint64_t{entries} + 1) * kUsualEntryBytes, true, evidence);
    }
    return evidence;
}

}  // namespace verbstat::preload
