/* Writes the variables around its tracked symbols in every way that a compiler does, and checks the results. */
#include <hydra_app.h>
#include <microkit.h>

extern _Bool microkit_passive;

typedef uint8_t vector __attribute__((vector_size(16)));

/* The assembler lays these out, so that `limit` has a variable on each side, in one word. */
extern volatile uint8_t before[2], after[4];
extern volatile uint16_t limit;
__asm__(".pushsection .data\n"
        ".balign 8\n"
        ".type before, %object\n.size before, 2\nbefore: .byte 0, 0\n"
        ".type limit, %object\n.size limit, 2\nlimit: .2byte 400\n"
        ".type after, %object\n.size after, 4\nafter: .byte 0, 0, 0, 0\n"
        ".popsection");

volatile uint16_t trim[2] = {256, 0};
volatile uint32_t quiet = 5, loaded = 1;
HYDRA_OWN_PAGE volatile uint32_t alone = 7;

/* Without this, these variables would be in `.bss`, on another page than `limit`. */
#define BESIDE_LIMIT __attribute__((section(".data")))

/* The test sets `command`, and the program sets it back to zero once it has obeyed. */
BESIDE_LIMIT volatile uint64_t command, rounds, wrong;
BESIDE_LIMIT volatile double level;
BESIDE_LIMIT volatile vector wide;
BESIDE_LIMIT uint64_t added, swapped;

static void write_variables(void)
{
    uint64_t round = rounds, expected = round;
    vector fill = (vector){0} + (uint8_t)round;
    before[1] = round;
    after[0] = round;
    level = round / 2.0;
    wide = fill;
    wrong += __atomic_fetch_add(&added, 3, __ATOMIC_SEQ_CST) != 3 * round;
    wrong += !__atomic_compare_exchange_n(&swapped, &expected, round + 1, 0, __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST);
    wrong += before[1] != (uint8_t)round || after[0] != (uint8_t)round || level * 2 != round;
    wrong += wide[15] != (uint8_t)round;
    rounds = round + 1;
}

#define CHANGE_AND_PUT_BACK(place) ((place) ^= 1, (place) ^= 1)

static void obey(void)
{
    /* One store that starts in the neighbour, and reaches into `limit`. */
    volatile uint32_t *straddling;
    __asm__("" : "=r"(straddling) : "0"(before));
    switch (command) {
    case 0:
        return;
    case 1:
        CHANGE_AND_PUT_BACK(quiet);
        CHANGE_AND_PUT_BACK(loaded);
        break;
    case 2:
        CHANGE_AND_PUT_BACK(limit);
        break;
    case 3:
        CHANGE_AND_PUT_BACK(trim[1]);
        break;
    case 4:
        *straddling ^= 1 << 16;
        *straddling ^= 1 << 16;
        break;
    case 5:
        CHANGE_AND_PUT_BACK(alone);
        break;
    case 6:
        quiet = 6;
        break;
    }
    command = 0;
}

/* In the test of a passive domain, this program is both the server and the client that drives it. */
microkit_msginfo protected(microkit_channel channel, microkit_msginfo message)
{
    write_variables();
    obey();
    return message;
}

void init(void)
{
    while (!microkit_passive) {
        microkit_msginfo message = microkit_msginfo_new(0, 0);
        microkit_pps ? microkit_ppcall(0, message) : protected(0, message);
        seL4_Yield();
    }
}

void notified(microkit_channel channel)
{
}
