/* Three domains that use all that a voter must pass on. The client sums up what it sees, so any
 * difference that replicating the service makes shows in one number. */
#include <microkit.h>

#define WORDS (3 * 512)
#define ROUNDS 200

volatile seL4_Word *input, *output;

static seL4_Word mix(seL4_Word sum, seL4_Word word)
{
    return (sum ^ word) * 0x100000001b3 + 1;
}

static seL4_Word take(seL4_Word sum, microkit_msginfo message)
{
    sum = mix(mix(sum, microkit_msginfo_get_label(message)), microkit_msginfo_get_count(message));
    for (seL4_Word i = 0; i < microkit_msginfo_get_count(message); i++) {
        sum = mix(sum, microkit_mr_get(i));
    }
    return sum;
}

static microkit_msginfo make(seL4_Word sum)
{
    seL4_Word count = (sum >> 20) % 3 ? (sum >> 24) % 7 : (sum >> 24) % 121;
    for (seL4_Word i = 0; i < count; i++) {
        microkit_mr_set(i, mix(sum, i));
    }
    return microkit_msginfo_new(sum >> 40, count);
}

#if defined(CLIENT)
volatile seL4_Word rounds, result;
static seL4_Word sum;

static void next_round(void)
{
    for (int i = 0; i < WORDS; i++) {
        sum = mix(sum, output[i]);
    }
    if (++rounds % ROUNDS == 0) {
        result = sum;
    }
    if (rounds < LAST_ROUND) {
        input[(sum >> 32) % WORDS] = sum;
        sum = take(sum, microkit_ppcall(0, make(sum)));
        microkit_notify(sum >> 33 & 1);
    }
}

void init(void)
{
    next_round();
}

void notified(microkit_channel channel)
{
    sum = mix(sum, channel);
    next_round();
}

#elif defined(SERVICE)
seL4_Word *heap, heap_size, backend;
const seL4_Word *table;
seL4_Word limit = 1000, calls;
static seL4_Word sum;

void init(void)
{
    for (int i = 0; microkit_name[i]; i++) {
        sum = mix(sum, microkit_name[i]);
    }
    sum = take(sum, microkit_ppcall(backend, make(sum)));
}

microkit_msginfo protected(microkit_channel channel, microkit_msginfo message)
{
    sum = take(mix(sum, channel + ++calls), message);
    for (int i = 0; i < WORDS; i += 8) {
        sum += input[i] + input[i + (sum & 7)];
    }
    seL4_Word *cell = &heap[(sum >> 16) % (heap_size / 8)];
    *cell += sum % limit + table[(sum >> 8) % 512];
    sum = mix(sum, *cell);
    output[(sum >> 24) % WORDS] = sum;
    /* This store lies across two pages. */
    ((volatile struct __attribute__((packed)) { char before[4092]; seL4_Word word; } *)output)->word = sum;
    return make(sum);
}

void notified(microkit_channel channel)
{
    /* A floating-point register is live across the call. */
    double share = (double)(sum % 1000) / 7;
    sum = take(mix(sum, channel), microkit_ppcall(backend, make(sum)));
    sum += (seL4_Word)(share * 3);
    output[(sum >> 24) % WORDS] = sum;
    if (sum >> 50 & 1) {
        microkit_deferred_notify(channel);
    } else {
        microkit_notify(channel);
    }
}

#else
void init(void) {}

void notified(microkit_channel channel) {}

microkit_msginfo protected(microkit_channel channel, microkit_msginfo message)
{
    return make(take(channel, message));
}
#endif
