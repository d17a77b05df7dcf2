/* A dosing pump's controller: an ordinary Microkit program that knows nothing about attestation. */
#include <microkit.h>
#include <stdint.h>

/* Millilitres an hour for each speed. It is a constant, so it is fixed by default. */
static const uint16_t flow[8] = {0, 12, 25, 49, 96, 188, 360, 700};

/* Set at the factory, for each pump: a gain in 256ths, and an offset. */
volatile uint16_t trim[2] = {256, 0};

/* Writable, but nothing should ever write it. */
volatile uint16_t max_flow = 400;

/* These change all the time. */
volatile uint64_t ticks;
volatile uint64_t dosed;

static void arm_timer(void)
{
    uint64_t hertz;
    __asm__ volatile("mrs %0, cntfrq_el0" : "=r"(hertz));
    __asm__ volatile("msr cntp_tval_el0, %0; msr cntp_ctl_el0, %1; isb" : : "r"(hertz / 1000), "r"(1UL));
}

void init(void)
{
    arm_timer();
}

void notified(microkit_channel channel)
{
    uint32_t rate = flow[ticks++ / 1000 % 8] * trim[0] / 256 + trim[1];
    dosed += rate < max_flow ? rate : max_flow;
    arm_timer();
    microkit_irq_ack(channel);
}
