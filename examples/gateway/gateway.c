/* Passes packets from the inside to the wire, and encrypts those on the secret route.
 * The program needs no change to be replicated by HYDRA. */
#include <microkit.h>

#include "packet.h"

#define OUTSIDE 1

const struct packet *plain;
struct packet *wire;

/* One flipped bit in `encrypts` sends plain text out. */
struct {
    uint32_t encrypts;
    uint32_t key[8];
} routes[ROUTES] = { [SECRET] = { 1, KEY } };

uint64_t bytes_sent[ROUTES];

void init(void) {}

void notified(microkit_channel channel) {}

/* The label is the route. The reply has the number of bytes that were sent. */
microkit_msginfo protected(microkit_channel channel, microkit_msginfo message)
{
    uint64_t route = microkit_msginfo_get_label(message);
    uint32_t number = plain->number, length = plain->length;
    if (route >= ROUTES || length > sizeof plain->bytes) {
        return microkit_msginfo_new(0, 0);
    }
    if (routes[route].encrypts) {
        apply_cipher(routes[route].key, number, plain->bytes, wire->bytes, length);
    } else {
        for (uint32_t i = 0; i < length; i++) {
            wire->bytes[i] = plain->bytes[i];
        }
    }
    wire->number = number;
    wire->length = length;
    bytes_sent[route] += length;
    microkit_notify(OUTSIDE);
    microkit_mr_set(0, length);
    return microkit_msginfo_new(0, 1);
}
