// Counting and timing a control verb, as a row of a table describes it.
//
// Every control verb takes at most six integers or pointers, so one function serves them all. That also
// covers verbs newer than the headers that this is built with.
#pragma once

#include <infiniband/verbs.h>

#include <array>
#include <cstdint>

#include "bpf/cells.h"

namespace verbstat::preload {

using Word = uintptr_t;
using Arguments = std::array<Word, 6>;
using Function = Word (*)(Word, Word, Word, Word, Word, Word);

#define VS_PARAMETERS Word a, Word b, Word c, Word d, Word e, Word f
#define VS_ARGUMENTS \
    { a, b, c, d, e, f }

// What the first argument is. An `object` begins with its context.
enum class On : uint8_t { context, object, flow, device, descriptor, event };

enum class Returns : uint8_t {
    pointer,  // null and errno on failure
    status,   // 0, or errno, or its negative, or -1 and errno
    code,     // 0, or a code of its own and errno
    count,    // negative on failure
    event,    // as `status`, after a wait of any length; having no event yet is no failure
    nothing,
};

enum class Does : uint8_t { nothing, create, destroy };

struct Verb {
    uint16_t id;
    On on;
    Returns returns;
    Does does = Does::nothing;
    vs_object object = vs_object_none;
};

ibv_context* context_of(On on, Word first);

Word call_control(const Verb& verb, void* original, const Arguments& arguments);

// Shorthands for the tables.
#define VS_ACTS(verb, on, returns) \
    Verb { verb, On::on, Returns::returns }
#define VS_CREATES(verb, on, object) \
    Verb { verb, On::on, Returns::pointer, Does::create, vs_object_##object }
#define VS_DESTROYS(verb, on, object) \
    Verb { verb, On::on, Returns::status, Does::destroy, vs_object_##object }

}  // namespace verbstat::preload
