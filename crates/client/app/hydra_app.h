/*
 * Lets an application's domain report its health to HYDRA, and give a variable its own pages.
 * Both features are optional, and do no harm in a system without HYDRA.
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

#endif
