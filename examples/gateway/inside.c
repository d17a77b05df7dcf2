/* Sends a secret packet in each period of its budget. */
#include <microkit.h>

#include "packet.h"

#define GATEWAY 0

struct packet *plain;

volatile uint64_t wrong_replies;

void init(void)
{
    for (uint32_t number = 1;; number++) {
        plain->number = number;
        plain->length = sizeof plain->bytes;
        for (uint32_t i = 0; i < sizeof plain->bytes; i++) {
            plain->bytes[i] = secret_byte(number, i);
        }
        microkit_msginfo reply = microkit_ppcall(GATEWAY, microkit_msginfo_new(SECRET, 0));
        if (microkit_msginfo_get_label(reply) != 0 || microkit_msginfo_get_count(reply) != 1
            || microkit_mr_get(0) != sizeof plain->bytes) {
            wrong_replies++;
        }
        seL4_Yield();
    }
}

void notified(microkit_channel channel) {}
