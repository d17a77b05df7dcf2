/*
 * A minimal network in sDDF's style: a virtio driver and two virtualisers, chosen by -DDRIVER,
 * -DRECEIVE or -DTRANSMIT. Each acts only on its settings, which have sDDF 0.7's layout unless
 * -DCLIENTS changes it. The one client that they start with sends nothing.
 */
#include <microkit.h>
#include <stdbool.h>
#include <stdint.h>

#ifndef CLIENTS
#define CLIENTS 64
#endif
#define BUFFERS 32
#define BUFFER_BYTES 2048
#define RECEIVE_DATA 0xb0000000

struct buffer { uint64_t offset; uint16_t length; };
struct queue { uint16_t pushed, popped; uint32_t signalled; struct buffer entries[]; };
struct mapping { volatile void *address; uint64_t size; };
struct connection { struct mapping queues[2]; uint16_t capacity; uint8_t channel; };
enum { FREE, ACTIVE };

#define SETTINGS(name) settings __attribute__((section(name)))
#define MAGIC {'s', 'D', 'D', 'F', 5}
#define AT(address, channel) {{{(void *)(address), 0x1000}, {(void *)((address) + 0x1000), 0x1000}}, BUFFERS, channel}

static void push(struct connection *to, int which, struct buffer buffer)
{
    volatile struct queue *queue = to->queues[which].address;
    queue->entries[queue->pushed % to->capacity] = buffer;
    queue->pushed++;
    if (!queue->signalled) {
        queue->signalled = true;
        microkit_notify(to->channel);
    }
}

static bool pop(struct connection *from, int which, struct buffer *buffer)
{
    volatile struct queue *queue = from->queues[which].address;
    queue->signalled = false;
    if (queue->popped == queue->pushed) {
        return false;
    }
    *buffer = queue->entries[queue->popped % from->capacity];
    queue->popped++;
    return true;
}

#ifdef DRIVER
struct { char magic[5]; struct connection sides[2]; } SETTINGS(".net_driver_config") = {
    MAGIC, {AT(0x20000000, 1), AT(0x20002000, 2)}
};

#define REGISTER(offset) (*(volatile uint32_t *)(0x32000000 + (offset)))
#define HEADER_BYTES 12

/* Each frame takes two descriptors: one for virtio's header, and one for the buffer. */
static volatile struct __attribute__((aligned(4096))) ring {
    struct { uint64_t address; uint32_t length; uint16_t flags, next; } descriptors[2 * BUFFERS];
    struct { uint16_t flags, count, heads[2 * BUFFERS]; } offered;
    struct { uint16_t flags, count; struct { uint32_t head, length; } entries[2 * BUFFERS]; } used;
    uint8_t header[HEADER_BYTES];
} *const rings = (void *)0x31000000;
static uint16_t taken[2];

static uint32_t physical(volatile void *address)
{
    return (uintptr_t)address - (uintptr_t)rings + 0xb0100000;
}

void init(void)
{
    REGISTER(0x70) = 3;
    REGISTER(0x24) = 1;
    REGISTER(0x20) = 1;
    REGISTER(0x70) = 11;
    for (int side = 0; side < 2; side++) {
        REGISTER(0x30) = side;
        REGISTER(0x38) = 2 * BUFFERS;
        REGISTER(0x80) = physical(rings[side].descriptors);
        REGISTER(0x90) = physical(&rings[side].offered);
        REGISTER(0xa0) = physical(&rings[side].used);
        REGISTER(0x44) = 1;
    }
    REGISTER(0x70) = 15;
}

void notified(microkit_channel channel)
{
    if (channel == 0) {
        REGISTER(0x64) = REGISTER(0x60);
        microkit_irq_ack(0);
    }
    for (int sends = 0; sends < 2; sends++) {
        volatile struct ring *ring = &rings[sends];
        struct buffer buffer;
        for (; taken[sends] != ring->used.count; taken[sends]++) {
            int index = taken[sends] % (2 * BUFFERS);
            buffer.offset = ring->descriptors[ring->used.entries[index].head + 1].address;
            buffer.length = ring->used.entries[index].length - HEADER_BYTES;
            push(&settings.sides[sends], sends ? FREE : ACTIVE, buffer);
        }
        while (pop(&settings.sides[sends], sends ? ACTIVE : FREE, &buffer)) {
            int head = ring->offered.count % BUFFERS * 2, writes = sends ? 0 : 2;
            typeof(ring->descriptors[0]) *pair = &ring->descriptors[head];
            pair[0] = (typeof(*pair)) {physical(ring->header), HEADER_BYTES, writes | 1, head + 1};
            pair[1] = (typeof(*pair)) {buffer.offset, sends ? buffer.length : BUFFER_BYTES, writes};
            ring->offered.heads[ring->offered.count % (2 * BUFFERS)] = head;
            ring->offered.count++;
            REGISTER(0x50) = sends;
        }
    }
}
#endif

#ifdef RECEIVE
struct {
    char magic[5];
    struct connection driver;
    struct mapping data;
    uint64_t physical;
    struct mapping unused;
    struct { struct connection connection; uint8_t macs[CLIENTS][6], mac_count; } clients[CLIENTS];
    uint8_t client_count;
} SETTINGS(".net_virt_rx_config") = {
    MAGIC, AT(0x20000000, 0), {(void *)0x30000000, BUFFERS * BUFFER_BYTES}, RECEIVE_DATA
};

void init(void)
{
    for (int i = 0; i < BUFFERS; i++) {
        push(&settings.driver, FREE, (struct buffer) {settings.physical + i * BUFFER_BYTES});
    }
}

void notified(microkit_channel channel)
{
    typeof(settings.clients[0]) *client = &settings.clients[settings.client_count - 1];
    struct buffer buffer;
    while (pop(&settings.driver, ACTIVE, &buffer)) {
        volatile uint8_t *frame = settings.data.address + (buffer.offset - settings.physical);
        bool matches = client->mac_count == 1;
        for (int i = 0; i < 6; i++) {
            matches &= frame[i] == client->macs[0][i];
        }
        if (matches || frame[0] == 0xff) {
            buffer.offset -= settings.physical;
            push(&client->connection, ACTIVE, buffer);
        } else {
            push(&settings.driver, FREE, buffer);
        }
    }
    while (pop(&client->connection, FREE, &buffer)) {
        buffer.offset += settings.physical;
        push(&settings.driver, FREE, buffer);
    }
}
#endif

#ifdef TRANSMIT
struct {
    char magic[5];
    struct connection driver;
    struct {
        struct connection connection;
        struct { struct mapping data; uint64_t physical; uint32_t count; } regions[CLIENTS];
        uint8_t region_count;
    } clients[CLIENTS];
    uint8_t client_count;
} SETTINGS(".net_virt_tx_config") = {
    MAGIC, AT(0x20002000, 0), {{.regions = {{.count = BUFFERS}}, .region_count = 1}}, 1
};

void init(void)
{
}

void notified(microkit_channel channel)
{
    typeof(settings.clients[0]) *client = &settings.clients[settings.client_count - 1];
    struct buffer buffer;
    while (pop(&client->connection, ACTIVE, &buffer)) {
        buffer.offset += client->regions[0].physical;
        push(&settings.driver, ACTIVE, buffer);
    }
    while (pop(&settings.driver, FREE, &buffer)) {
        buffer.offset -= client->regions[0].physical;
        push(&client->connection, FREE, buffer);
    }
}
#endif
