/*
 * Stands between an application's stack and attest, and so uses all of hydra.h.
 * With -DIN_RUST, relay.rs does that, and this only wraps libmicrokit's inline functions.
 */
#include <hydra.h>
#include <microkit.h>

#define ATTEST 5
#define STACK 1

void init(void)
{
}

#ifdef IN_RUST
uint64_t boot_id(uint64_t words[3]);

void notify(microkit_channel channel)
{
    microkit_notify(channel);
}
#else
struct hydra_ring *hydra_requests, *hydra_replies, *from_stack, *to_stack;

static void pass(struct hydra_ring *from, struct hydra_ring *to, microkit_channel channel)
{
    uint8_t datagram[HYDRA_DATAGRAM_BYTES];
    uint64_t peer;
    size_t length;
    while (hydra_pop(from, &peer, datagram, &length)) {
        if (hydra_push(to, peer, datagram, length)) {
            microkit_notify(channel);
        }
    }
}

void notified(microkit_channel channel)
{
    pass(from_stack, hydra_requests, ATTEST);
    pass(hydra_replies, to_stack, STACK);
}

static uint64_t boot_id(uint64_t words[3])
{
    hydra_boot_id_words(words, 42, (uint64_t[]) {1, 2});
    return HYDRA_BOOT_ID_LABEL;
}
#endif

microkit_msginfo protected(microkit_channel channel, microkit_msginfo message)
{
    uint64_t words[3], label = boot_id(words);
    for (int i = 0; i < 3; i++) {
        microkit_mr_set(i, words[i]);
    }
    return microkit_msginfo_new(label, 3);
}
