/* Sets its limits in `init`, and then sleeps in the event loop. */
#include <microkit.h>
#include <stdint.h>

enum mode { OFF, SLOW = 2, FAST = 5 };

volatile struct { uint32_t limit; int16_t trim; } channels[2];
volatile enum mode mode;
volatile double gain;

void init(void)
{
    channels[0].limit = channels[1].limit = 100;
    channels[1].trim = -3;
    mode = SLOW;
}

void notified(microkit_channel channel) { (void)channel; }
