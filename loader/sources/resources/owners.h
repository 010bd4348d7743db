// From the thread that netlink names to its process.
#pragma once

#include <unordered_map>

#include "loader/sources/resources/listing.h"

namespace verbstat::resources {

struct Holder {
    uint32_t pid = 0;
    std::string comm;
};

using FindHolder = std::function<std::optional<Holder>(uint32_t thread)>;

// Asks /proc.
std::optional<Holder> find_holder(uint32_t thread);

// Of one device's objects.
class Owners {
public:
    using List = std::function<Listing(const ObjectType&)>;

    Owners(FindHolder find, List list) : find_(std::move(find)), list_(std::move(list)) {}

    // Adds `pid` and `comm` to a user's object, if they can be known.
    void name(Fields& fields);

private:
    const std::optional<Holder>& of_thread(const Fields& fields);
    const Fields* container(const Fields& fields, const ObjectType& type);

    FindHolder find_;
    List list_;
    std::unordered_map<uint32_t, std::optional<Holder>> by_thread_{{0, std::nullopt}};
    std::map<std::string, Listing> containers_;
};

}  // namespace verbstat::resources
