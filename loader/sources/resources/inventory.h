// The devices' objects as they are now, as a report.
#pragma once

#include "loader/sources/cells/grouping.h"
#include "loader/sources/netlink/devices.h"
#include "loader/sources/resources/address_handles.h"
#include "loader/sources/resources/dump.h"
#include "loader/sources/resources/filter.h"
#include "loader/sources/resources/owners.h"

namespace verbstat::resources {

struct Query {
    std::vector<std::string> types;  // none for all that can be seen; one that is named must be
    std::string device;              // DEV[/PORT]
    std::vector<uint32_t> pids;
    std::vector<std::string> comms;
    std::vector<std::string> where;
    Grouping grouping;  // by process or consumer
    bool keep_objects = true;
    uint32_t most_address_handles = 1 << 20;
};

// Where the answers come from.
struct Machine {
    std::filesystem::path sysfs;
    std::vector<Device> devices;
    Connect connect;
    ListAddressHandles address_handles;
    FindHolder find_holder;

    static Machine here(const Query& query);
};

class Inventory {
public:
    // Throws a UsageError for a query that makes no sense on this machine.
    Inventory(Query query, Machine machine);

    [[nodiscard]] Run describe_run() const;
    [[nodiscard]] std::vector<std::string> fields() const { return field_names(types_); }
    // A total, with the `live` and `qps` series of the objects that the query selects.
    [[nodiscard]] Report take() const;

private:
    struct Tally;
    void read_device(const Device& device, uint32_t index, Tally& tally) const;
    using Listings = std::vector<std::pair<const ObjectType*, Listing>>;
    void declare_hidden_qps(const Device& device, const Listings& listings, Tally& tally) const;
    void drop_queue_buffers(const Device& device, Listing& regions, Tally& tally) const;
    Listing list_address_handles(const Device& device, Tally& tally) const;
    void count(const Device& device, const ObjectType& type, Listing&& listing, Owners& owners,
               Tally& tally) const;
    [[nodiscard]] bool is_on_chosen_port(const Resource& resource) const;

    Query query_;
    Machine machine_;
    std::vector<const ObjectType*> types_;
    DeviceChoice choice_;
    Filter filter_;
};

}  // namespace verbstat::resources
