#pragma once

#include <stdint.h>

/* Reads the hardware counter, which is the guest's clock. */
static inline uint64_t now(void)
{
    uint64_t count;
#ifdef __riscv
    __asm__ volatile("rdtime %0" : "=r"(count));
#else
    __asm__ volatile("mrs %0, cntpct_el0" : "=r"(count));
#endif
    return count;
}
