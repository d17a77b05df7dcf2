/* Counts the guest's milliseconds, whatever becomes of the other domains. */
#include <microkit.h>

volatile unsigned long milliseconds;

void init(void)
{
    for (;; seL4_Yield()) {
        milliseconds++;
    }
}

void notified(microkit_channel channel) {}
