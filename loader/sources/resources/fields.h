// The types of object, and their fields as netlink gives them.
#pragma once

#include <span>

#include "loader/model/report.h"
#include "loader/sources/netlink/socket.h"

namespace verbstat::resources {

using Fields = decltype(Resource::fields);

struct FieldRule {
    const char* name;
    uint16_t attribute = 0;
    // Nothing for an attribute that makes no sense.
    std::optional<Resource::Field> (*decode)(std::string_view bytes) = nullptr;
};

struct ObjectType {
    std::string name;
    const char* id;                // the field that numbers its objects
    std::vector<FieldRule> rules;  // without the owner's
    uint16_t command = 0;          // none for address handles, which netlink does not list
    uint16_t table = 0;
};

constexpr std::string_view kDriverPrefix = "driver_";

// Containers come before what they hold.
std::span<const ObjectType> object_types();
// Throws a UsageError that lists them.
const ObjectType& object_type(const std::string& name);
// Every field that these may have, but for a driver's own.
std::vector<std::string> field_names(const std::vector<const ObjectType*>& types);

// An entry of a dump. Its owner is `origin`, with `tid` or `consumer`.
Fields decode(const ObjectType& type, const netlink::Attributes& entry);

// Null if there is none of this name.
const Resource::Field* find_field(const Fields& fields, std::string_view name);
std::optional<uint64_t> number_of(const Fields& fields, std::string_view name);
std::string text_of(const Fields& fields, std::string_view name);

}  // namespace verbstat::resources
