#include "loader/sources/kernel/kernel_source.h"

#include <bpf/bpf.h>
#include <fcntl.h>

#include <algorithm>
#include <chrono>
#include <thread>

#include "loader/host/machine.h"
#include "loader/sources/kernel/uverbs_tables.h"
#include "loader/sources/netlink/rdma_netlink.h"

#include "kernel.skel.h"

namespace verbstat {
namespace {

constexpr uint32_t kQpsPerRow = 8;

KernelTypes checked_types(const KernelOptions& options) {
    if (const auto obstacle = rdma_obstacle(!options.machine_wide); obstacle && !options.uprobes)
        throw Error(*obstacle);
    require_bpf();
    return {};
}

}  // namespace

KernelSource::KernelSource(const KernelOptions& options, const UprobeSetup& uprobes, Namer& namer)
    : KernelSource(options, uprobes, namer, checked_types(options)) {}

KernelSource::KernelSource(KernelOptions options, const UprobeSetup& uprobes, Namer& namer, KernelTypes types)
    : options_(std::move(options)),
      obstacle_(rdma_obstacle(!options_.machine_wide)),
      inspector_(types, !obstacle_),
      devices_(inspector_.devices({})),
      user_space_(module_loaded("ib_uverbs")) {
    PlanFacts facts{user_space_, options_.machine_wide, devices_, options_.has_older_targets(),
                    !options_.preloaded};
    std::erase_if(facts.devices, [&](const auto& device) { return !is_wanted(device.second); });
    if (!obstacle_) plan_ = make_plan(facts);
    try {
        load_programs(options_.mechanism, uprobes, namer, types);
    } catch (const Error&) {
        // Only a trial shows whether fentry works: arm64 loads such programs and then cannot attach them.
        if (options_.mechanism != Mechanism::automatic || obstacle_) throw;
        probes_.reset();
        skeleton_ = {};
        load_programs(Mechanism::kprobe, uprobes, namer, types);
    }
    notices_.emplace(skeleton_->maps.notices);
    for (const auto& [index, device] : devices_) learn_device(device.name);
}

KernelSource::~KernelSource() = default;

bool KernelSource::is_wanted(const KernelDevice& device) const {
    return options_.device.empty() || options_.device == device.name;
}

void KernelSource::load_programs(Mechanism mechanism, const UprobeSetup& uprobes, Namer& namer,
                                 KernelTypes& types) {
    const vs_store_config config = options_.config(inspector_.identity(), libbpf_num_possible_cpus());
    skeleton_->rodata->config = config;
    skeleton_->rodata->uverbs = uverbs_tables();
    skeleton_->rodata->user_layout = uprobes.layout;
    skeleton_->rodata->page_size = getpagesize();
    size_maps(config);

    probes_.emplace(skeleton_->obj, plan_, mechanism, types);
    if (options_.follow_children || options_.follow_running) {
        probes_->add_tracepoint(skeleton_->progs.on_fork, "sched_process_fork");
        probes_->add_tracepoint(skeleton_->progs.on_free, "sched_process_free");
    }
    bpf_program__set_autoload(skeleton_->progs.follow_task, options_.follow_running);
    bpf_program__set_autoload(skeleton_->progs.count_user_objects,
                              !obstacle_ && user_space_ && options_.has_older_targets());
    for (bpf_program* program : {skeleton_->progs.on_user_entry, skeleton_->progs.on_user_return}) {
        bpf_program__set_autoload(program, options_.uprobes);
        bpf_program__set_expected_attach_type(program, uprobes.attach_type);
    }
    skeleton_.load(types, probes_->targets());
    store_.emplace(skeleton_->obj, config, namer);
    probes_->attach();
}

void KernelSource::size_maps(const vs_store_config& config) {
    auto& maps = skeleton_->maps;
    const uint32_t qps = config.keep_qp_facts != 0 ? config.max_rows * kQpsPerRow : 1;
    CellStore::size_maps(skeleton_->obj, config);
    bpf_map__set_max_entries(maps.objects, options_.limits.objects);
    bpf_map__set_max_entries(maps.destinations, options_.limits.objects);
    bpf_map__set_max_entries(maps.qps, qps);
    bpf_map__set_max_entries(maps.qp_index, qps);
    Notices::size_map(maps.notices, options_.notices);
    for (bpf_map* map : {maps.batches, maps.errno_offsets, maps.device_indexes, maps.followed_threads}) {
        if (!options_.uprobes && !options_.follow_running) bpf_map__set_max_entries(map, 1);
    }
}

void KernelSource::follow(const Process& task, bool just_the_thread) {
    // If it has ended since it was found, the run ends at once too.
    run_once(skeleton_->progs.follow_task, task.folder(), just_the_thread ? 1 : 0);
}

void KernelSource::start_objects() {
    missed_before_start_ = probes_->missed(inspector_, 0);
    __atomic_store_n(&skeleton_->bss->state.counting, 1, __ATOMIC_SEQ_CST);
    if (!obstacle_ && options_.has_older_targets()) take_census();
}

void KernelSource::start_calls() {
    __atomic_store_n(&skeleton_->bss->state.counting_calls, 1, __ATOMIC_SEQ_CST);
}

// Neither the kernel's lists nor netlink's hold still, so they are read until a whole pass finds nothing new.
void KernelSource::take_census() {
    constexpr int kMostPasses = 16;
    vs_store_state& state = skeleton_->bss->state;
    const auto progress = [&] { return std::pair(load(state.inherited), load(state.derailed)); };
    RdmaNetlink netlink;
    __atomic_store_n(&state.taking_census, 1, __ATOMIC_SEQ_CST);
    bool settled = false;
    for (int pass = 0; pass < kMostPasses && !settled; ++pass) {
        const auto before = progress();
        for (const auto& [index, device] : devices_) {
            if (is_wanted(device)) netlink.visit_resources(index);
        }
        std::error_code absent;
        for (const auto& entry : std::filesystem::directory_iterator("/sys/class/infiniband_verbs", absent)) {
            const Fd folder(open(entry.path().c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
            if (folder && user_space_) run_once(skeleton_->progs.count_user_objects, folder.get());
        }
        notices_->collect();
        settled = progress() == before;
    }
    __atomic_store_n(&state.taking_census, 0, __ATOMIC_SEQ_CST);
    own_losses_[vs_loss_unsettled_census] = settled ? 0 : 1;
}

void KernelSource::stop() {
    constexpr int kMostWaits = 100;
    vs_store_state& state = skeleton_->bss->state;
    const uint64_t missed_while_counting = probes_->missed(inspector_, load(state.rescued));
    __atomic_store_n(&state.counting_calls, 0, __ATOMIC_SEQ_CST);
    __atomic_store_n(&state.counting, 0, __ATOMIC_SEQ_CST);
    // Posts and polls do not sleep, so one that is still open after this had its return skipped.
    uint64_t& open = own_losses_[vs_loss_missed_returns];
    for (int wait = 0;
         options_.machine_wide && (open = store_->open_data_path_frames()) != 0 && wait < kMostWaits; ++wait)
        std::this_thread::sleep_for(std::chrono::milliseconds(1));
    missed_at_stop_ = std::min(missed_while_counting, probes_->missed(inspector_, load(state.rescued)));
}

void KernelSource::find_new_devices() {
    for (const auto& [index, device] : inspector_.devices(devices_)) {
        devices_.emplace(index, device);
        learn_device(device.name);
    }
}

Reading KernelSource::read() {
    find_new_devices();
    const vs_store_state& state = skeleton_->bss->state;
    Reading reading = store_->read(devices_, state);
    reading += {{}, own_losses_};
    const uint64_t missed =
        missed_at_stop_ ? *missed_at_stop_ : probes_->missed(inspector_, load(state.rescued));
    reading.lost[vs_loss_missed_probes] += missed - std::min(missed, missed_before_start_);
    for (const auto& [index, device] : devices_) {
        if (options_.machine_wide && is_wanted(device) && !plan_.covers(device))
            ++reading.lost[vs_loss_unprobed_devices];
    }
    return reading;
}

void KernelSource::describe(Health& health) const {
    const vs_store_state& state = skeleton_->bss->state;
    if (probes_->uses_kprobes()) health.notes.emplace_back(kKprobeNote);
    if (load(state.overflow) != 0) health.notes.emplace_back(kOverflowNote);
    if (load(state.qps_used) > bpf_map__max_entries(skeleton_->maps.qps)) {
        for (const char* series : {"qps", "outstanding", "idle_ns"})
            health.unobserved.push_back(
                {series, {}, "there were more QPs than records for them; raise --max-rows"});
    }
    if (!obstacle_ && !user_space_)
        health.notes.emplace_back("ib_uverbs was not loaded at the start, so user-space verbs are not seen");
}

UprobePrograms KernelSource::uprobe_programs() const {
    return {skeleton_->progs.on_user_entry, skeleton_->progs.on_user_return};
}

void KernelSource::learn_device(const std::string& name) {
    if (!options_.uprobes) return;
    const auto known = std::find_if(devices_.rbegin(), devices_.rend(),
                                    [&](const auto& device) { return device.second.name == name; });
    const uint32_t index = known != devices_.rend() ? known->first : VS_FIRST_USER_DEVICE + devices_.size();
    vs_device_name key{};
    name.copy(key.text, sizeof key.text - 1);
    if (bpf_map_update_elem(bpf_map__fd(skeleton_->maps.device_indexes), &key, &index, BPF_ANY) == 0)
        devices_.try_emplace(index, KernelDevice{name});
}

void KernelSource::set_errno_offset(uint32_t pid, int64_t offset) {
    bpf_map_update_elem(bpf_map__fd(skeleton_->maps.errno_offsets), &pid, &offset, BPF_ANY);
}

}  // namespace verbstat
