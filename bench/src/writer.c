/* Times stores to a variable that lies beside the tracked symbol `limit`. */
#include <hydra_app.h>
#include <microkit.h>

#include "counter.h"

#define BATCH 1000

#ifndef PLACE
#define PLACE
#endif

PLACE volatile uint8_t limit[BYTES] = {1};
volatile uint64_t variable = 1;

/* The number of batches so far, and the time of the quickest in counts of the clock. The quickest
 * is taken because the debugger moves the clock during some batches. */
volatile uint64_t times[2] = {0, UINT64_MAX};

void init(void)
{
    for (;;) {
        uint64_t start = now();
        for (int i = 0; i < BATCH; i++) {
            variable = i;
        }
        uint64_t time = now() - start;
        if (time < times[1]) {
            times[1] = time;
        }
        times[0]++;
        seL4_Yield();
    }
}

void notified(microkit_channel channel) {}
