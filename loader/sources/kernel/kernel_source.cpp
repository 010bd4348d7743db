#include "loader/sources/kernel/kernel_source.h"

#include <algorithm>
#include <bit>
#include <chrono>
#include <thread>

#include "loader/host/machine.h"
#include "loader/sources/kernel/uverbs_tables.h"

#include "kernel.skel.h"

namespace verbstat {
namespace {

KernelTypes checked_types(const KernelOptions& options) {
    if (!module_loaded("ib_core") || list_devices("/sys").empty()) {
        throw Error(
            "there is no RDMA device",
            "load its driver, or make a software one with `rdma link add rxe0 type rxe netdev NETDEV`");
    }
    require_bpf();
    if (!options.machine_wide && !module_loaded("ib_uverbs"))
        throw Error("the ib_uverbs module is not loaded", "run `modprobe ib_uverbs`");
    std::error_code absent;
    // A module that is built in has no initstate, and its types are in the kernel's own BTF.
    if (std::filesystem::exists("/sys/module/ib_core/initstate", absent) &&
        !std::filesystem::exists("/sys/kernel/btf/ib_core", absent))
        throw Error("the ib_core module has no BTF",
                    "use RDMA modules built with CONFIG_DEBUG_INFO_BTF_MODULES");
    return {};
}

}  // namespace

KernelSource::KernelSource(const KernelOptions& options) : KernelSource(options, checked_types(options)) {}

KernelSource::KernelSource(KernelOptions options, KernelTypes types)
    : options_(std::move(options)),
      inspector_(types),
      devices_(inspector_.devices()),
      user_space_(module_loaded("ib_uverbs")) {
    PlanFacts facts{user_space_, options_.machine_wide, devices_};
    std::erase_if(facts.devices, [&](const auto& device) { return !is_wanted(device.second); });
    plan_ = make_plan(facts);
    try {
        start(options_.mechanism, types);
    } catch (const Error&) {
        // Only a trial shows whether fentry works: arm64 loads such programs and then cannot attach them.
        if (options_.mechanism != Mechanism::automatic) throw;
        probes_.reset();
        skeleton_ = {};
        start(Mechanism::kprobe, types);
    }
}

KernelSource::~KernelSource() = default;

bool KernelSource::is_wanted(const KernelDevice& device) const {
    return options_.device.empty() || options_.device == device.name;
}

void KernelSource::start(Mechanism mechanism, KernelTypes& types) {
    configure();
    probes_.emplace(skeleton_->obj, plan_, mechanism, types);
    if (options_.follow_children) {
        probes_->add_tracepoint(skeleton_->progs.on_fork, "sched_process_fork");
        probes_->add_tracepoint(skeleton_->progs.on_free, "sched_process_free");
    }
    skeleton_.load(types, probes_->targets());
    store_.emplace(skeleton_->maps.cells, skeleton_->maps.rows, skeleton_->maps.frames,
                   skeleton_->rodata->config.banks);
    probes_->attach();
    missed_before_start_ = probes_->missed(inspector_, 0);
    __atomic_store_n(&skeleton_->bss->state.counting, 1, __ATOMIC_SEQ_CST);
}

void KernelSource::configure() {
    constexpr uint32_t kCellsPerRow = 16;
    constexpr uint32_t kFewestSharedCells = 4096;
    const vs_identity identity = inspector_.identity();
    const Grouping& grouping = options_.grouping;
    vs_store_config& config = skeleton_->rodata->config;
    config.banks = libbpf_num_possible_cpus();
    config.shared_cells = std::bit_ceil(std::max(options_.limits.rows * kCellsPerRow, kFewestSharedCells));
    config.max_rows = options_.limits.rows;
    config.max_chain = options_.limits.chain;
    config.pid_level = identity.pid_level;
    config.pid_namespace = identity.pid_namespace;
    config.own_tgid = identity.tgid;
    config.machine_wide = options_.machine_wide ? 1 : 0;
    config.follow_own_children = options_.follow_children ? 1 : 0;
    config.by_process = grouping.process || grouping.thread ? 1 : 0;
    config.by_thread = grouping.thread ? 1 : 0;
    config.by_cpu = grouping.cpu ? 1 : 0;
    skeleton_->rodata->uverbs = uverbs_tables();

    bpf_map__set_max_entries(skeleton_->maps.cells, config.banks * VS_BANK_CELLS + config.shared_cells);
    bpf_map__set_max_entries(skeleton_->maps.rows, config.max_rows);
    bpf_map__set_max_entries(skeleton_->maps.row_index, config.max_rows);
    bpf_map__set_max_entries(skeleton_->maps.objects, options_.limits.objects);
}

void KernelSource::stop() {
    constexpr int kMostWaits = 100;
    vs_store_state& state = skeleton_->bss->state;
    const uint64_t missed_while_counting = probes_->missed(inspector_, load(state.rescued));
    __atomic_store_n(&state.counting, 0, __ATOMIC_SEQ_CST);
    // Posts and polls do not sleep, so one that is still open after this had its return skipped.
    for (int wait = 0; (never_returned_ = store_->open_data_path_frames()) != 0 && wait < kMostWaits; ++wait)
        std::this_thread::sleep_for(std::chrono::milliseconds(1));
    missed_at_stop_ = std::min(missed_while_counting, probes_->missed(inspector_, load(state.rescued)));
}

Reading KernelSource::read() {
    for (auto& [index, device] : inspector_.devices()) devices_.try_emplace(index, std::move(device));
    const vs_store_state& state = skeleton_->bss->state;
    Reading reading{store_->read(devices_, options_.grouping.cpu)};
    for (size_t cause = 0; cause < reading.lost.size(); ++cause)
        reading.lost[cause] = load(state.lost[cause]);
    const uint64_t missed =
        missed_at_stop_ ? *missed_at_stop_ : probes_->missed(inspector_, load(state.rescued));
    reading.lost[vs_loss_missed_probes] += missed - std::min(missed, missed_before_start_);
    reading.lost[vs_loss_missed_returns] += never_returned_;
    for (const auto& [index, device] : devices_) {
        if (options_.machine_wide && is_wanted(device) && !plan_.covers(device))
            ++reading.lost[vs_loss_unprobed_devices];
    }
    return reading;
}

void KernelSource::describe(Health& health) const {
    if (probes_->uses_kprobes())
        health.notes.emplace_back(
            "kprobes are in use, and older kernels skip them without a trace while other BPF work runs on "
            "the CPU");
    if (load(skeleton_->bss->state.overflow) != 0)
        health.notes.emplace_back(
            "some counts are in `other` rows, though totals are exact; raise --max-rows");
    if (!user_space_)
        health.notes.emplace_back("ib_uverbs was not loaded at the start, so user-space verbs are not seen");
    if (options_.machine_wide) {
        for (const char* series : {"live", "registered_bytes"})
            health.unobserved.push_back({series, {}, "objects older than the run are not included"});
    }
}

}  // namespace verbstat
