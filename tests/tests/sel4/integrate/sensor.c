/* A domain with code, constants, variables and a section of its own. If the description sets
 * `spins`, it counts in `turns` for ever. */
#include <microkit.h>

const unsigned gains[4] = {2, 3, 5, 7};
__attribute__((section(".sensor_settings"))) char site[16] = "north field";
volatile unsigned limit = 90;
volatile unsigned long turns, faults;

/* The description may set these. */
unsigned long table, spins;

void init(void)
{
    turns = gains[limit % 4] + site[0];
    while (spins) {
        turns++;
    }
}

/* Nothing calls this function, so a test can change it and leave the domain running. */
unsigned spare(unsigned reading)
{
    return reading * limit;
}

void notified(microkit_channel channel)
{
}

seL4_Bool fault(microkit_child child, microkit_msginfo message, microkit_msginfo *reply)
{
    faults++;
    return seL4_False;
}
