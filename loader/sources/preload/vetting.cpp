#include "loader/sources/preload/vetting.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "loader/host/machine.h"

namespace verbstat {
namespace {

bool has_bucket(uint64_t key) {
    const uint32_t kind = vs_key_kind(key);
    return kind == vs_kind_call_ns || kind == vs_kind_send || kind == vs_kind_completion_ns;
}

bool is_of_a_life(uint64_t key) {
    return vs_key_kind(key) == vs_kind_object || vs_key_kind(key) == vs_kind_destination;
}

bool could_be_the_librarys(uint64_t key) {
    return vs_key_kind(key) < vs_kind_clue && (!has_bucket(key) || vs_key_b(key) < VS_BUCKETS) &&
           (!is_of_a_life(key) || (vs_key_b(key) & ~vs_life_untracked) <= vs_life_resized);
}

// A machine may have hundreds of virtual functions, so only names that are no device's share a limit.
bool has_room_for(Allowance& allowance, const std::string& device, uint64_t what) {
    if (allowance.series.contains({device, what})) return true;
    std::error_code error;
    const bool is_real = device.find('/') == std::string::npos &&
                         std::filesystem::exists(sysfs_root() / "class/infiniband" / device / "ports", error);
    size_t& used = allowance.series_by_device[is_real ? device : ""];
    if (used == Allowance::kMostSeries) return false;
    ++used;
    allowance.series.emplace(device, what);
    return true;
}

// An honest process shows this for a moment, when one thread ends what another's cells have yet to show.
bool ends_more_than_it_began(const Sheets& sheets) {
    std::map<std::pair<std::string, uint64_t>, long double> alive;
    for (const auto& [owner, sheet] : sheets) {
        for (const auto& [key, amount] : sheet) {
            const uint32_t life = vs_key_b(key);
            if (!is_of_a_life(key) || life > vs_life_reaped) continue;
            alive[{owner.device, vs_what(vs_key_kind(key), vs_key_a(key), 0)}] +=
                (life == vs_life_created ? 1.0L : -1.0L) * amount.count;
        }
    }
    return std::ranges::any_of(alive, [](const auto& objects) { return objects.second < 0; });
}

}  // namespace

Vetting::Vetting(Allowance& allowance, bool older, Clock::time_point now)
    : allowance_(allowance), start_(now), has_baseline_(!older) {
    ++allowance_.segments;
}

Vetting::~Vetting() {
    --allowance_.segments;
    allowance_.bytes -= bytes_;
}

bool Vetting::admits(size_t bytes) {
    const size_t growth = bytes - std::min(bytes, bytes_);
    if (allowance_.bytes + growth > Allowance::kMostBytes) refuse();
    if (refused_) return false;
    allowance_.bytes += growth;
    bytes_ += growth;
    return true;
}

void Vetting::refuse() {
    if (!std::exchange(refused_, true)) ++kept_.lost[vs_loss_unreadable_segments];
}

void Vetting::take(Reading fresh, Clock::time_point now) {
    if (refused_) return;
    if (!is_plausible(fresh.sheets, now)) return refuse();
    const bool with_lives = !ends_more_than_it_began(fresh.sheets);
    size_t cells = 0;
    for (const auto& [owner, sheet] : fresh.sheets) {
        Sheet& kept = kept_.sheets[owner];
        for (const auto& [key, amount] : sheet) {
            if (is_of_a_life(key) && !with_lives) continue;
            Amount& highest = kept[key];
            // A region may shrink.
            highest = {std::max(highest.count, amount.count),
                       is_of_a_life(key) ? amount.sum : std::max(highest.sum, amount.sum)};
        }
    }
    // One that rewrites its cells' keys or its name would otherwise be remembered without bound.
    for (const auto& [owner, sheet] : kept_.sheets) cells += sheet.size() + 1;
    if (cells > 2 * bytes_ / sizeof(vs_cell)) return refuse();
    for (size_t cause = 0; cause < fresh.lost.size(); ++cause)
        kept_.lost[cause] = std::max(kept_.lost[cause], std::min<uint64_t>(fresh.lost[cause], UINT32_MAX));
    kept_.evidence = std::move(fresh.evidence);
    kept_.qps = std::move(fresh.qps);
    std::erase_if(kept_.qps, [](const QueuePair& qp) { return qp.facts.number == 0; });
}

bool Vetting::is_plausible(const Sheets& fresh, Clock::time_point now) {
    for (const auto& [owner, sheet] : fresh) {
        const auto known = kept_.sheets.find(owner);
        for (const auto& [key, amount] : sheet) {
            Amount before;
            if (known != kept_.sheets.end() && known->second.contains(key)) {
                before = known->second.at(key);
            } else {
                const uint64_t what =
                    vs_what(vs_key_kind(key), vs_key_a(key), has_bucket(key) ? 0 : vs_key_b(key));
                if (!could_be_the_librarys(key) || !has_room_for(allowance_, owner.device, what))
                    return false;
            }
            counted_ += amount.count - std::min(amount.count, before.count);
            // A receive's buffer may be far larger than what arrives in it.
            const long double weight = vs_key_kind(key) == vs_kind_recv ? 1.0L / 256 : 1;
            if (!is_of_a_life(key)) summed_ += weight * (amount.sum - std::min(amount.sum, before.sum));
        }
    }
    if (!std::exchange(has_baseline_, true)) counted_ = summed_ = 0;
    // Far above any machine: 17 billion operations and 18 TB a second, with a minute's head start.
    const long double seconds = 60 + std::chrono::duration<long double>(now - start_).count();
    return counted_ <= std::ldexp(seconds, 34) && summed_ <= std::ldexp(seconds, 44);
}

}  // namespace verbstat
