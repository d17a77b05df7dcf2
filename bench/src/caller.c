/* Takes the place of the gateway example's `inside`, and times its calls. */
#include <microkit.h>

#include "counter.h"
#include "packet.h"

#define BATCH 1000

struct packet *plain;

volatile uint64_t wrong_replies;

/* The benchmark sets the first word to start the batches. The second is the time of the last batch,
 * and the third the time of its longest call, in counts of the clock. */
volatile uint64_t times[3];

/* Each stop in the debugger moves the guest's clock, so the benchmark stops the guest only here. */
__attribute__((noipa)) void between_batches(void)
{
    while (!times[0]) {
        seL4_Yield();
    }
}

void init(void)
{
    plain->length = sizeof plain->bytes;
    for (;;) {
        /* Each batch starts with a whole budget. */
        seL4_Yield();
        between_batches();
        uint64_t start = now(), last = start, longest = 0;
        for (int i = 0; i < BATCH; i++) {
            plain->number++;
            microkit_ppcall(0, microkit_msginfo_new(SECRET, 0));
            uint64_t time = now();
            longest = time - last > longest ? time - last : longest;
            last = time;
        }
        times[1] = last - start;
        times[2] = longest;
    }
}

void notified(microkit_channel channel) {}
