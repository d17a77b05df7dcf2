/* Stands between an application's stack and attest, and so uses all of hydra.h. */
#include <hydra.h>
#include <microkit.h>

#define ATTEST 5
#define STACK 1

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

void init(void)
{
}

void notified(microkit_channel channel)
{
    pass(from_stack, hydra_requests, ATTEST);
    pass(hydra_replies, to_stack, STACK);
}

microkit_msginfo protected(microkit_channel channel, microkit_msginfo message)
{
    uint64_t words[3];
    hydra_boot_id_words(words, 42, (uint64_t[]) {1, 2});
    for (int i = 0; i < 3; i++) {
        microkit_mr_set(i, words[i]);
    }
    return microkit_msginfo_new(HYDRA_BOOT_ID_LABEL, 3);
}
