/* Plays the network and the receiver. Counts each packet as encrypted, leaked or garbled. */
#include <microkit.h>

#include "packet.h"

const struct packet *wire;

volatile uint64_t encrypted, leaked, garbled;

/* The start of the latest packet, as an eavesdropper sees it. */
volatile uint8_t overheard[32];

static uint32_t latest;

static int is_secret(const uint8_t *bytes)
{
    for (uint32_t i = 0; i < sizeof wire->bytes; i++) {
        if (bytes[i] != secret_byte(wire->number, i)) {
            return 0;
        }
    }
    return 1;
}

void init(void) {}

void notified(microkit_channel channel)
{
    static const uint32_t key[] = KEY;
    uint8_t decrypted[sizeof wire->bytes];
    apply_cipher(key, wire->number, wire->bytes, decrypted, sizeof decrypted);
    /* A packet may come twice, as on any network, but none may go missing. */
    int is_in_order = wire->number - latest <= 1;
    if (is_secret(wire->bytes)) {
        leaked++;
    } else if (is_in_order && wire->length == sizeof decrypted && is_secret(decrypted)) {
        encrypted++;
    } else {
        garbled++;
    }
    latest = wire->number;
    for (uint32_t i = 0; i < sizeof overheard; i++) {
        overheard[i] = wire->bytes[i];
    }
}
