#include "loader/sources/resources/owners.h"

#include "loader/host/process.h"

namespace verbstat::resources {

std::optional<Holder> find_holder(uint32_t thread) {
    auto process = Process::find(thread);
    // A thread may have a name of its own.
    if (process && process->pid() != thread) process = Process::find(process->pid());
    return process ? std::optional<Holder>({process->pid(), process->comm()}) : std::nullopt;
}

const std::optional<Holder>& Owners::of_thread(const Fields& fields) {
    const auto [known, is_new] = by_thread_.try_emplace(number_of(fields, "tid").value_or(0));
    if (is_new) known->second = find_(known->first);
    return known->second;
}

const Fields* Owners::container(const Fields& fields, const ObjectType& type) {
    const auto id = number_of(fields, type.id);
    if (!id) return nullptr;
    const auto [listing, is_new] = containers_.try_emplace(type.name);
    if (is_new) listing->second = list_(type);
    const auto found = listing->second.objects.find({static_cast<uint32_t>(*id)});
    return found != listing->second.objects.end() ? &found->second : nullptr;
}

void Owners::name(Fields& fields) {
    if (text_of(fields, "origin") != "user" || find_field(fields, "pid") != nullptr) return;
    // Netlink names nobody once the creating thread has ended, but the object's PD or context may.
    const Fields* witness = &fields;
    for (const char* outer : {"pd", "ctx"}) {
        if (of_thread(*witness)) break;
        if (const Fields* found = container(*witness, object_type(outer))) witness = found;
    }
    if (const std::optional<Holder>& holder = of_thread(*witness)) {
        fields.emplace_back("pid", uint64_t{holder->pid});
        fields.emplace_back("comm", holder->comm);
    }
}

}  // namespace verbstat::resources
