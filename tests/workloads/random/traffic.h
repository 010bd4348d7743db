// Random work on a link. Each function returns with nothing in flight.
#pragma once

#include "common/link.h"
#include "random/dice.h"

// A chain or a batch of mixed requests; now and then refused part-way, or aborted.
void exchange_burst(Link& link, Dice& dice);

// Binds a memory window and invalidates it again, locally or from the other end.
void cycle_window(Link& link, Dice& dice);

// Provokes error completions and refused posts. The link is good only for closing afterwards.
void wreck(Link& link, Dice& dice);
