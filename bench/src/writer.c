/* Times stores to a variable that lies beside the tracked symbol `limit`. */
#include <hydra_app.h>
#include <microkit.h>

#define BATCH 1000

#ifndef PLACE
#define PLACE
#endif

PLACE volatile uint8_t limit[BYTES] = {1};
volatile uint64_t variable = 1;

/* The batches so far, and the clock's counts in the quickest. The debugger moves the clock in some. */
volatile uint64_t times[2] = {0, UINT64_MAX};

static uint64_t now(void)
{
    uint64_t count;
#ifdef __riscv
    __asm__ volatile("rdtime %0" : "=r"(count));
#else
    __asm__ volatile("mrs %0, cntpct_el0" : "=r"(count));
#endif
    return count;
}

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
