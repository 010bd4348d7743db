// What the user presses.
#pragma once

namespace verbstat::top {

// A byte of text, or one of these.
using Key = int;

namespace key {
enum : Key {
    tab = '\t',
    enter = '\n',
    escape = 27,
    backspace = 127,
    up = 256,
    down,
    left,
    right,
    page_up,
    page_down,
    home,
    end,
    previous_tab
};
}  // namespace key

}  // namespace verbstat::top
