/*
 * Lets an application's domain report its health to HYDRA, give a variable its own pages, and use a
 * stack protector or a shadow call stack. All are optional, and do no harm in a system without HYDRA.
 */
#ifndef HYDRA_APP_H
#define HYDRA_APP_H

#include <stdint.h>

/* HYDRA's fault handler reads this word through a read-only window. */
__attribute__((weak)) volatile uint64_t hydra_health;

/*
 * Reports that this domain is working. The call never blocks. A release on trial is confirmed only
 * after every domain that attest.toml names in `health-reports` has called this function.
 * See docs/guides/integrate.md.
 */
static inline void hydra_report_healthy(void)
{
    hydra_health = 0x600d0001;
}

/*
 * Keeps a variable out of the pages of ordinary variables, so that tracking it does not slow
 * writes to them.
 * Variables with this attribute may share a page with each other. See docs/guides/integrate.md.
 *
 *     HYDRA_OWN_PAGE uint16_t max_flow = 400;
 */
#define HYDRA_OWN_PAGE __attribute__((section(".data.hydra_own_page")))

/* The assembler puts this subsection last, so the section both starts and ends at the edge of a page. */
__asm__(".pushsection .data.hydra_own_page, \"aw\"\n"
        ".subsection 1\n"
        ".balign 4096\n"
        ".popsection");

#ifdef HYDRA_STACK_PROTECTOR
/*
 * What -fstack-protector needs in a program without a C library. The inspector reports a call of
 * __stack_chk_fail as an anomaly. See docs/guides/live-state.md.
 */
__attribute__((weak)) uintptr_t __stack_chk_guard;

__attribute__((weak, noreturn, used)) void __stack_chk_fail(void)
{
    __builtin_trap();
}

/* The guard comes from the clock, and starts with a zero byte, which no copy of a string can pass. */
__attribute__((constructor, no_stack_protector)) static void hydra_set_stack_guard(void)
{
    uint64_t ticks;
#ifdef __aarch64__
    __asm__ volatile("mrs %0, cntpct_el0" : "=r"(ticks));
#else
    __asm__ volatile("rdtime %0" : "=r"(ticks));
#endif
    __stack_chk_guard = ticks * 0x9e3779b97f4a7c15 << 8;
}
#endif

#if defined(HYDRA_SHADOW_CALL_STACK) && defined(__aarch64__)
/* What -fsanitize=shadow-call-stack needs. The macro's value is the greatest depth of calls. */
__attribute__((weak)) uintptr_t hydra_shadow_call_stack[HYDRA_SHADOW_CALL_STACK];

__attribute__((constructor, no_sanitize("shadow-call-stack"))) static void hydra_set_shadow_call_stack(void)
{
    __asm__ volatile("mov x18, %0" : : "r"(hydra_shadow_call_stack));
}
#endif

#endif
