/* Takes all the time that no other domain wants, and counts how much it gets. */
#include <microkit.h>

#include "counter.h"

/* The rounds of the loop between the counts `START` and `END`, which is zero until then. */
volatile uint64_t rounds;

void init(void)
{
    uint64_t counted = 0;
    for (uint64_t time = 0; time < END; time = now()) {
        for (volatile int spin = 0; spin < 1000; spin++) {
        }
        counted += time >= START;
    }
    rounds = counted;
}

void notified(microkit_channel channel)
{
    (void)channel;
}
