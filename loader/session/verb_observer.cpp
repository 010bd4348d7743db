#include "loader/session/verb_observer.h"

#include <algorithm>

#include "loader/diagnosis/explain.h"
#include "loader/host/machine.h"
#include "loader/host/program.h"
#include "loader/sources/cells/tabulate.h"
#include "loader/sources/netlink/qp_states.h"
#include "loader/sources/preload/run_folder.h"

namespace verbstat {
namespace {

// Counts are read this often to tell how long a QP has been idle, but never for more than a small share of
// the time.
constexpr std::chrono::milliseconds kReadingPeriod{100};
constexpr std::chrono::milliseconds kEndlessReadingPeriod{1000};
constexpr std::chrono::seconds kExpiryPeriod{2};
constexpr int kRestPerReading = 20;
constexpr std::chrono::milliseconds kLookPeriod{5};

}  // namespace

VerbObserver::VerbObserver(const SessionOptions& options, const Targets& targets, Devices& devices,
                           Namer& namer, const InnerProbes& inner_probes)
    : options_(options),
      targets_(targets),
      devices_(devices),
      namer_(namer),
      preload_(namer_),
      qp_rows_(options.limits.rows),
      boot_(std::chrono::system_clock::now() - Clock::now().time_since_epoch()) {
    const char* off = options.data_path == DataPath::off ? "--data-path is off" : nullptr;
    if (!targets_.launch_preloaded && !targets_.take_all_segments)
        coverage_.preload = {"preload", SourceState::off,
                             off != nullptr ? off : "no target was started with the library"};
    if (!targets_.kernel.uprobes)
        coverage_.uprobe = {"uprobe", SourceState::off,
                            off != nullptr ? off : "it is for -p, -t and --data-path uprobe"};
    coverage_.launched_preloaded = targets_.launch_preloaded;
    if (targets_.launch_preloaded) preload_.listen();
    if (options.expiry) {
        expiry_.emplace(options.grouping, *options.expiry);
        next_expiry_ = Clock::now() + kExpiryPeriod;
    }
    start_kernel(inner_probes);
    start_netlink();
    start_ = Clock::now();
    watch(read());
    next_reading_ = Clock::now() + kReadingPeriod;
}

// What a job has counted by now is from before the run.
void VerbObserver::start_collecting() {
    if (std::exchange(collecting_, true) || (!targets_.take_all_segments && !targets_.find_segments)) return;
    try {
        preload_.listen_in(prepare_run_folder(), targets_.take_all_segments);
    } catch (const Error& error) {
        coverage_.folder_obstacle = error.what();
    }
    coverage_.takes_all_segments = targets_.take_all_segments;
    if (targets_.take_all_segments) preload_.adopt(find_all_segments(), true);
}

void VerbObserver::start_kernel(const InnerProbes& inner_probes) {
    const KernelOptions& options = targets_.kernel;
    rdma_obstacle_ = rdma_obstacle(!options.machine_wide);
    coverage_.kernel = {"kernel", SourceState::on};
    try {
        kernel_.emplace(options,
                        UprobeSetup{user_layout(),
                                    options.uprobes && has_uprobe_multi() ? kUprobeMulti : bpf_attach_type{}},
                        devices_, namer_);
    } catch (const Error& error) {
        // A launched command's own verbs can still be counted exactly, and events need no RDMA.
        const bool has_other_work = options.preloaded || !options_.events.empty() ||
                                    !options_.bpf_objects.empty() ||
                                    (options.recycles && options.machine_wide);
        const bool awaits_devices = options.recycles && rdma_obstacle_;
        if (!has_other_work || (options.mechanism != Mechanism::automatic && !awaits_devices && !collecting_))
            throw;
        coverage_.kernel = {"kernel", SourceState::unavailable, error.what()};
        return start_collecting();
    }
    if (kernel_->obstacle()) coverage_.kernel = {"kernel", SourceState::unavailable, *kernel_->obstacle()};
    for (const Process& process : targets_.processes) kernel_->follow(process, false);
    for (const Process& thread : targets_.threads) kernel_->follow(thread, true);
    // The census finds the queues that lead to the functions. Calls count only once all of those are probed.
    kernel_->start_objects();
    start_collecting();
    if (options.notices)
        attacher_.emplace(*kernel_, preload_, options.uprobes, targets_.find_segments, inner_probes)
            .start(targets_.pids());
    kernel_->start_calls();
}

// A run with no end may start before the machine has a device.
void VerbObserver::take_up_devices() {
    if (kernel_ || !rdma_obstacle_ || rdma_obstacle(!targets_.kernel.machine_wide)) return;
    devices_.refresh();
    start_kernel({});
    if (kernel_) coverage_.late_devices = list_devices("/sys").size();
    start_netlink();
}

void VerbObserver::start_netlink() {
    try {
        netlink_.emplace(targets_.kernel.recycles);
        coverage_.netlink = {"netlink", SourceState::on};
    } catch (const Error& error) {
        coverage_.netlink = {
            "netlink",
            coverage_.kernel.state == SourceState::on ? SourceState::unavailable : SourceState::off,
            error.what()};
    }
}

void VerbObserver::prepare(Launch& launch) {
    if (!targets_.launch_preloaded) return;
    launch.library = find_preload_library();
    launch.variables =
        preload_variables(present_environment(), launch.library, preload_.listener()->addresses());
    if (const auto program = find_program(launch.command[0])) {
        coverage_.preload_obstacle =
            preload_obstacle(*program, launch.account ? launch.account->uid : getuid(),
                             launch.account ? launch.account->gid : getgid());
    }
}

std::vector<int> VerbObserver::descriptors() const {
    std::vector<int> all = preload_.descriptors();
    if (attacher_) all.push_back(kernel_->notice_fd());
    return all;
}

void VerbObserver::attend() {
    preload_.collect();
    if (attacher_) next_look_ = attacher_->attend() ? Clock::now() + kLookPeriod : Clock::time_point::max();
    if (Clock::now() >= next_expiry_) expire();
    const Clock::time_point begin = Clock::now();
    if (begin < next_reading_) return;
    watch(read());
    // One slow reading says only that the machine was busy, so the estimate at most doubles.
    reading_cost_ = std::min(Clock::now() - begin,
                             std::max<Clock::duration>(2 * reading_cost_, kReadingPeriod / kRestPerReading));
    next_reading_ = Clock::now() + std::max<Clock::duration>(expiry_ ? kEndlessReadingPeriod : kReadingPeriod,
                                                             kRestPerReading * reading_cost_);
}

void VerbObserver::expire() {
    take_up_devices();
    Recycler* recycler = kernel_ ? kernel_->recycler() : nullptr;
    const std::set<uint32_t> busy = recycler != nullptr ? recycler->turn() : std::set<uint32_t>{};
    // Processes that use only other devices or CPUs take up rows too.
    Reading reading = read_everything();
    std::set<uint32_t> pids;
    for (const auto& [owner, sheet] : reading.sheets) pids.insert(owner.pid);
    narrow(reading);
    // A process may have sealed its segment so that its end cannot be told from it.
    reading.reap_leftovers();
    for (const auto& [pid, opens] : coverage_.preloaded) pids.insert(pid);
    const auto is_running = [](uint32_t pid) {
        const auto process = Process::find(pid);
        return process && process->is_running();
    };
    const std::set<uint32_t> gone = expiry_->take_over(reading, pids, busy, is_running, Clock::now());
    if (recycler != nullptr) recycler->forget(gone);
    preload_.forget(gone);
    namer_.forget(gone);
    qp_rows_.forget(gone);
    queues_.forget(gone);
    silence_.forget(gone);
    std::erase_if(searched_, [&](const auto& process) { return gone.contains(process.first); });
    std::erase_if(labels_, [&](const auto& label) { return gone.contains(label.first.first); });
    next_expiry_ = Clock::now() + std::max<Clock::duration>(kExpiryPeriod, kRestPerReading * reading_cost_);
}

void VerbObserver::stop() {
    if (kernel_) kernel_->stop();
    if (attacher_) attacher_->finish();
}

Report::Time VerbObserver::now() const { return boot_ + Clock::now().time_since_epoch(); }

// A process knows a device by the name that it had when the process listed it.
void VerbObserver::label_devices(Reading& preload) {
    if (std::ranges::all_of(devices_.all(), [](const Device& device) { return device.former_names.empty(); }))
        return;
    preload.change_owners([this](Owner& owner) {
        owner.device =
            labels_.try_emplace({owner.pid, owner.device}, devices_.label_of(owner.device)).first->second;
    });
}

// A process that has opened a device unannounced may be in a container without the folder.
bool VerbObserver::search_for_segments(const Reading& kernel) {
    const PreloadedProcesses announced = preload_.processes();
    for (const auto& [pid, opens] : device_opens(kernel.sheets)) {
        const bool is_known = announced.contains(pid) && announced.at(pid) >= opens;
        if (std::exchange(searched_[pid], opens) == opens || is_known) continue;
        if (const auto process = Process::find(pid))
            preload_.adopt(find_segments(*process, process->regions()), false);
    }
    return preload_.processes() != announced;
}

Reading VerbObserver::read() {
    Reading reading = read_everything();
    narrow(reading);
    return reading;
}

Reading VerbObserver::read_everything() {
    devices_.refresh();
    // In this order, the kernel has seen every object that the library has, and the library has announced
    // every process that the kernel has seen.
    Reading preload = preload_.read();
    Reading kernel = kernel_ ? kernel_->read() : Reading{};
    if (targets_.take_all_segments && search_for_segments(kernel)) preload = preload_.read();
    if (preload_.has_had_strangers()) drop_unattributed_calls(kernel);
    label_devices(preload);
    coverage_.preloaded = preload_.processes();
    coverage_.unreached = unreached_processes(kernel.sheets, coverage_.preloaded);
    if (attacher_)
        std::tie(coverage_.probed, coverage_.probed_in_full) =
            std::tie(attacher_->probed(), attacher_->probed_in_full());
    if (!coverage_.preloaded.empty()) coverage_.preload = {"preload", SourceState::on};

    return assign_owners(std::move(preload), kernel, coverage_.preloaded, targets_.kernel.grouping.caller);
}

void VerbObserver::narrow(Reading& reading) const {
    if (const std::string& device = targets_.kernel.device; !device.empty()) {
        for (Sheets* sheets : {&reading.sheets, &reading.before})
            std::erase_if(*sheets, [&](const auto& sheet) { return sheet.first.device != device; });
        std::erase_if(reading.qps, [&](const QueuePair& qp) { return qp.owner.device != device; });
    }
    if (const auto& cpus = options_.cpus)
        std::erase_if(reading.sheets, [&](const auto& sheet) {
            return sheet.first.cpu && !cpus->contains(*sheet.first.cpu);
        });
}

bool VerbObserver::is_watched(const Owner& owner) const {
    return owner.kernel ? targets_.kernel.grouping.qp
                        : coverage_.preloaded.contains(owner.pid) || coverage_.probed.contains(owner.pid);
}

void VerbObserver::watch(const Reading& reading) {
    queues_.update(reading, now());
    silence_.update(
        reading, [this](const Owner& owner) { return is_watched(owner); }, now());
}

Snapshot VerbObserver::snapshot() {
    const KernelOptions& options = targets_.kernel;
    Reading reading = read();
    if (netlink_)
        update_qp_states(*netlink_, devices_, reading.qps, options.machine_wide, options.device, namer_);
    // What a process had posted before the run is still outstanding.
    watch(reading);
    reading.leave_out_before();

    Snapshot snapshot;
    if (expiry_) reading.sheets.insert(expiry_->sheets().begin(), expiry_->sheets().end());
    tabulate(reading.sheets, options_.grouping, qp_rows_, snapshot);
    std::erase_if(reading.sheets, [](const auto& sheet) { return sheet.first.pid == kExited; });
    queues_.report(
        options_.grouping, qp_rows_, [this](const Owner& owner) { return is_watched(owner); }, snapshot);
    silence_.report(snapshot);
    for (Finding& finding : explain_failures(reading, queues_, boot_))
        snapshot.errors.push_back(std::move(finding));
    if (qp_rows_.overflowed())
        snapshot.health.notes.emplace_back(
            "some QPs share the row `other`, though totals are exact; raise --max-rows");
    if (kernel_) kernel_->describe(snapshot.health);
    if (attacher_) attacher_->describe(snapshot.health);
    coverage_.describe(options, reading, Clock::now() - start_, snapshot.health);
    return snapshot;
}

}  // namespace verbstat
