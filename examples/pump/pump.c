/* A dosing pump's controller: an ordinary Microkit program that knows nothing about attestation. */
#include <microkit.h>
#include <stdint.h>

/* Millilitres an hour for each speed. HYDRA attests constants such as this table by default. */
static const uint16_t flow[8] = {0, 12, 25, 49, 96, 188, 360, 700};

/* Set at the factory, for each pump: a gain in 256ths, and an offset. */
volatile uint16_t trim[2] = {256, 0};

/* This limit is writable, but should never change, so attest.toml lists it as fixed. */
volatile uint16_t max_flow = 400;

/* These counters change all the time, so they are not attested. */
volatile uint64_t ticks;
volatile uint64_t dosed;

__attribute__((noinline)) void dose(void)
{
    uint32_t rate = flow[ticks++ / 1000 % 8] * trim[0] / 256 + trim[1];
    dosed += rate < max_flow ? rate : max_flow;
}

/* Yielding sleeps until the next period of the domain's budget, which is a millisecond. */
void init(void)
{
    for (;;) {
        dose();
        seL4_Yield();
    }
}

void notified(microkit_channel channel)
{
}
