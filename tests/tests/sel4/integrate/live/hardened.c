/* Overflows a buffer or calls a function of the wrong type, when a test sets `attack`. */
#include <hydra_app.h>
#include <microkit.h>
#include <stdint.h>

volatile uint32_t attack, length = 8;

static void expected(uint32_t level) { length = level; }
static uint64_t unexpected(uint64_t a, uint64_t b) { return a + b; }

__attribute__((noinline)) static void receive(void)
{
    volatile char buffer[16];
    for (uint32_t i = 0; i < length; i++) buffer[i] = 'A';
}

/* The pointer lives only in the frame, where no check of variables can see it. */
__attribute__((noinline)) static void dispatch(int is_diverted)
{
    void (*volatile handler)(uint32_t) = is_diverted ? (void (*)(uint32_t))(void (*)(void))unexpected : expected;
    handler(8);
}

void init(void)
{
    for (;;) {
        uint32_t chosen = attack;
        if (chosen == 1) length = 32;
        if (chosen == 3) *(volatile int *)(uintptr_t)length = 0;
        receive();
        dispatch(chosen == 2);
        seL4_Yield();
    }
}

void notified(microkit_channel channel) { (void)channel; }
