// What a counter's name says about it, since the kernel exports neither kinds nor widths.
#pragma once

#include <string>

namespace verbstat::counters {

// It goes down as well as up, as active_ahs and tcpCurrEstab do.
bool is_level(const std::string& name);

// The core puts the cache's setting among a driver's counters.
inline bool is_setting(const std::string& name) { return name == "lifespan"; }

// One of counters/, which the performance management agent (PMA) serves.
struct PmaField {
    unsigned bits = 16;        // in the PortCounters attribute
    bool is_traffic = false;   // so it has 64 bits on a port with extended counters
    bool is_extended = false;  // only such a port has it
    std::string direction;     // of a data counter, whose unit is four bytes
};

PmaField pma_field(const std::string& name);

}  // namespace verbstat::counters
