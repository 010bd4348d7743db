// Label values for the numbers in a key. An unknown number stands for itself.
#pragma once

#include <cstdint>
#include <string>

#include "loader/model/series.h"

namespace verbstat::names {

std::string verb(uint32_t id);
// `verb`, and `api` for an extended one.
Labels verb_labels(uint32_t id);
std::string object(uint32_t id);
std::string loss(uint32_t id);
std::string error_number(uint32_t error);
std::string request_opcode(uint32_t opcode, bool kernel);
std::string completion_opcode(uint32_t opcode);
std::string completion_status(uint32_t status);
// A completion's status, or an errno that is marked as one.
std::string result(uint32_t status);
std::string cm_event(uint32_t event);
std::string rejection(uint32_t reason);
std::string async_event(uint32_t event);
std::string qp_state(uint32_t state);
std::string qp_type(uint32_t type);
// Such as "state|av|dest_qpn".
std::string qp_attributes(uint32_t mask);

}  // namespace verbstat::names
