/* Does what C programs do with stacks and pointers, without end, so that checks interrupt it anywhere. */
#include <microkit.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#define APART __attribute__((noinline))

typedef int (*step)(int);
typedef void (*sink)(void *, void *);

volatile uint64_t rounds;
volatile int result;

APART int twice(int n) { return 2 * n + result; }
APART int negated(int n) { return result - n; }
APART void drop(void *a, void *b) { result += a == b; }
__attribute__((used, noinline)) int factory_only(int n) { for (;;) result += n; }

__attribute__((used)) void *memset(void *to, int byte, size_t size)
{
    for (volatile char *at = to; size > 0; size--) *at++ = (char)byte;
    return to;
}

/* Copies a byte at a time, so that a code pointer is often half written. */
__attribute__((used, noinline)) void *memcpy(void *to, const void *from, size_t size)
{
    for (size_t i = 0; i < size; i++) ((volatile char *)to)[i] = ((const char *)from)[i];
    return to;
}

struct plan { uint64_t number; step first; step second; };
struct plan current, plans[3] = {{1, twice, negated}, {2, negated, NULL}, {3, NULL, twice}};
__attribute__((used)) sink volatile other_type = drop;

/* A list whose nodes are carved from an arena at the start. */
struct node { struct node *next; step action; };
static _Alignas(16) char arena[256];
struct node *volatile list;

/* As in lwIP, a short object hides behind a pointer to a longer one, whose callback overlays a peer's bytes. */
struct listener { uint64_t port; volatile uint64_t sequence; };
struct connection { uint64_t port; step on_data; };
struct connection *volatile latest;
volatile union { step callback; uint64_t received; } either;

struct operations { step read; step write; };
static const struct operations plain = {twice, negated}, reversed = {negated, twice};
const struct operations *volatile operations = &plain;
volatile uint64_t packet[4];

APART static int recurse(int depth) { volatile int kept = depth; return depth ? recurse(depth - 1) + kept : 0; }
APART static int by_tail_call(int n) { return n & 1 ? twice(n) : plans[0].second(n); }

APART static int with_array(int count)
{
    int sum = 0;
    for (int round = 1; round < 3; round++) {
        volatile int values[count + round];
        values[count] = twice(round);
        sum += values[count];
    }
    return sum;
}

APART static int with_large_frame(int n)
{
    volatile char bytes[5000];
    _Alignas(64) volatile int aligned = n;
    bytes[n] = (char)negated(aligned);
    return bytes[n];
}

APART static int with_arguments(int count, ...)
{
    va_list arguments;
    va_start(arguments, count);
    int sum = 0;
    while (count-- > 0) sum += twice(va_arg(arguments, int));
    va_end(arguments);
    return sum;
}

APART __attribute__((noreturn)) static void give_up(void) { for (;;) seL4_Yield(); }

APART static int with_table(int n)
{
    switch (n) {
    case 0: return recurse(12) + 1;
    case 1: return by_tail_call(n) * 3;
    case 2: return with_array(n + result % 2 + 1) ^ 5;
    case 3: return with_large_frame(n) - 7;
    case 4: return with_arguments(3, n, 2, 3) + 9;
    case 5: return by_tail_call(n + 1);
    case 6: return operations->read(n) + list->next->action(n);
    case 7: return operations->write(n);
    case 9: give_up();
    default: return n;
    }
}

void init(void)
{
    struct node *nodes = (struct node *)arena;
    nodes[0] = (struct node){&nodes[1], twice};
    nodes[1] = (struct node){&nodes[0], negated};
    list = nodes;
    struct listener *listener = (struct listener *)(arena + 128);
    latest = (struct connection *)listener;

    for (;; rounds++) {
        result = with_table(rounds % 9) % 100;
        memcpy(&current, &plans[rounds % 3], sizeof current);
        operations = rounds & 1 ? &plain : &reversed;
        /* A peer sends addresses of code, and later on those of real functions too. */
        uint64_t hostile = (uintptr_t)twice + (rounds & 1 ? 4 : packet[0]);
        listener->sequence = either.received = packet[1] = packet[2] = packet[3] ? hostile : hostile | 2;
        if (rounds % 64 == 0) seL4_Yield();
    }
}

void notified(microkit_channel channel) { (void)channel; }
