/*
 * Carries attestation over an application's own network stack. See docs/guides/channel.md.
 *
 * Define these two pointers once in the domain. `hydra-image integrate` sets them.
 *
 *     struct hydra_ring *hydra_requests, *hydra_replies;
 */
#ifndef HYDRA_H
#define HYDRA_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define HYDRA_DATAGRAM_BYTES 512
#define HYDRA_SLOTS 62
#define HYDRA_BOOT_ID_LABEL 1

struct hydra_ring {
    uint64_t pushed;
    uint64_t popped;
    struct hydra_slot {
        uint64_t length;
        uint64_t peer;
        /* Volatile, so that no compiler turns the loops below into calls of memcpy. */
        volatile uint8_t bytes[HYDRA_DATAGRAM_BYTES];
    } slots[HYDRA_SLOTS];
};

extern struct hydra_ring *hydra_requests, *hydra_replies;

/* Queues a datagram. Returns false, and drops the datagram, if it is too long or the ring is full. */
static inline bool hydra_push(struct hydra_ring *ring, uint64_t peer, const void *datagram, size_t length)
{
    uint64_t pushed = __atomic_load_n(&ring->pushed, __ATOMIC_RELAXED);
    if (length > HYDRA_DATAGRAM_BYTES || pushed - __atomic_load_n(&ring->popped, __ATOMIC_ACQUIRE) >= HYDRA_SLOTS) {
        return false;
    }
    struct hydra_slot *slot = &ring->slots[pushed % HYDRA_SLOTS];
    slot->length = length;
    slot->peer = peer;
    for (size_t i = 0; i < length; i++) {
        slot->bytes[i] = ((const uint8_t *)datagram)[i];
    }
    __atomic_store_n(&ring->pushed, pushed + 1, __ATOMIC_RELEASE);
    return true;
}

/* Takes the next datagram. Returns false if there is none. */
static inline bool hydra_pop(struct hydra_ring *ring, uint64_t *peer, uint8_t datagram[HYDRA_DATAGRAM_BYTES],
                             size_t *length)
{
    uint64_t pushed = __atomic_load_n(&ring->pushed, __ATOMIC_ACQUIRE);
    uint64_t popped = __atomic_load_n(&ring->popped, __ATOMIC_RELAXED);
    if (pushed == popped || pushed - popped > HYDRA_SLOTS) {
        /* If a count is corrupt, emptying the ring lets both sides carry on. */
        __atomic_store_n(&ring->popped, pushed, __ATOMIC_RELEASE);
        return false;
    }
    struct hydra_slot *slot = &ring->slots[popped % HYDRA_SLOTS];
    uint64_t claimed = __atomic_load_n(&slot->length, __ATOMIC_RELAXED);
    *length = claimed < HYDRA_DATAGRAM_BYTES ? claimed : HYDRA_DATAGRAM_BYTES;
    *peer = slot->peer;
    for (size_t i = 0; i < *length; i++) {
        datagram[i] = slot->bytes[i];
    }
    __atomic_store_n(&ring->popped, popped + 1, __ATOMIC_RELEASE);
    return true;
}

/* Fills in the reply to attest's call for a boot id. No two boots may give the same count and salt. */
static inline void hydra_boot_id_words(uint64_t words[3], uint64_t count, const uint64_t salt[2])
{
    words[0] = __builtin_bswap64(count);
    words[1] = salt[0];
    words[2] = salt[1];
}

#endif
