#include "loader/host/topology.h"

#include <fmt/core.h>

#include <fstream>

#include "loader/host/cpus.h"
#include "loader/host/machine.h"

#ifdef __x86_64__
#include <cpuid.h>
#endif

namespace verbstat {
namespace {

std::string first_word(const std::filesystem::path& file) {
    std::string word;
    std::ifstream(file) >> word;
    return word;
}

#ifdef __x86_64__
struct Leaf {
    explicit Leaf(unsigned number) { __get_cpuid(number, &a, &b, &c, &d); }
    unsigned a = 0, b = 0, c = 0, d = 0;
};

std::string text_of(std::initializer_list<unsigned> registers) {
    return {reinterpret_cast<const char*>(registers.begin()), registers.size() * sizeof(unsigned)};
}

// Older processors give it only in their name, as in "Xeon Gold 6130 @ 2.10GHz".
double tsc_hertz() {
    if (const Leaf ratio(0x15); ratio.a != 0 && ratio.b != 0 && ratio.c != 0)
        return 1.0 * ratio.c * ratio.b / ratio.a;
    std::string name;
    for (const unsigned number : {0x80000002, 0x80000003, 0x80000004}) {
        const Leaf part(number);
        name += text_of({part.a, part.b, part.c, part.d});
    }
    const size_t at = name.find('@');
    return at != std::string::npos ? std::strtod(&name[at + 1], nullptr) * 1e9 : 0;
}

void describe_model(const std::filesystem::path& /*cpu*/, Run& run) {
    const Leaf vendor(0);
    const unsigned version = Leaf(1).a;
    const unsigned base = version >> 8 & 0xf;
    const unsigned family = base + (base == 0xf ? version >> 20 & 0xff : 0);
    const unsigned model = (version >> 4 & 0xf) + (family >= 6 ? version >> 12 & 0xf0 : 0);
    run.cpuid =
        fmt::format("{}-{}-{:X}-{:X}", text_of({vendor.b, vendor.d, vendor.c}), family, model, version & 0xf);
    if (const double hertz = tsc_hertz(); hertz > 0) run.literals["system_tsc_freq"] = hertz;
}
#else
void describe_model(const std::filesystem::path& cpu, Run& run) {
    run.cpuid = first_word(cpu / "regs/identification/midr_el1");
}
#endif

}  // namespace

void describe_processors(const std::filesystem::path& sysfs, Run& run) {
    const std::filesystem::path folder = sysfs / "devices/system/cpu";
    const Cpus online = read_cpus(folder / "online").value_or(Cpus{});
    if (online.empty()) return;
    const auto folder_of = [&](uint32_t cpu) { return folder / ("cpu" + std::to_string(cpu)); };
    for (const auto& [literal, file] : {std::pair("num_cores", "core_cpus_list"),
                                        {"num_dies", "die_cpus_list"},
                                        {"num_packages", "package_cpus_list"}}) {
        std::set<std::string> groups;
        for (const uint32_t cpu : online) groups.insert(first_word(folder_of(cpu) / "topology" / file));
        if (!groups.contains("")) run.literals[literal] = static_cast<double>(groups.size());
    }
    run.literals["num_cpus"] = *read_cpus(folder / "present").value_or(online).rbegin() + 1;
    run.literals["num_cpus_online"] = static_cast<double>(online.size());
    run.literals["smt_on"] = first_word(folder / "smt/active") == "1" ? 1 : 0;
    std::error_code absent;
    run.literals["has_pmem"] = std::filesystem::exists(sysfs / "firmware/acpi/tables/NFIT", absent) ? 1 : 0;
    const std::filesystem::path pmus = sysfs / "bus/event_source/devices";
    for (const std::string& pmu : names_in(pmus)) {
        if (const auto slots = std::strtoul(first_word(pmus / pmu / "caps/slots").c_str(), nullptr, 0))
            run.literals["slots"] = static_cast<double>(slots);
    }
    describe_model(folder_of(*online.begin()), run);
}

}  // namespace verbstat
