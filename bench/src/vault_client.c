/* A client of the vault that times each kind of request, from asking until it has the answer. */
#include <hydra_vault.h>

#include "counter.h"

#define REPEATS 20

/* The first requests make keys, and the others are timed. `bench/src/vault.rs` has the same order. */
enum { MAKE_AES, MAKE_P256, MAKE_ED25519, MAKE_ML_DSA, MAKE_RSA, RANDOM, AES, P256, ED25519, ML_DSA, RSA, END };

/* For each timed request, the counts of the clock for REPEATS of them. */
volatile uint64_t times[END - RANDOM];

static uint8_t input[8192], output[HYDRA_VAULT_DATA_BYTES];
static unsigned step, repeats;
static uint64_t start, total;

static int ask(void)
{
    static const char *const names[] = {"aes", "p256", "ed25519", "ml-dsa", "rsa"};
    static const enum hydra_kind kinds[] = {HYDRA_AES256, HYDRA_P256, HYDRA_ED25519, HYDRA_ML_DSA65, HYDRA_RSA2048};
    if (step < RANDOM) {
        return hydra_vault_generate(names[step], kinds[step], HYDRA_VOLATILE);
    }
    start = now();
    switch (step) {
    case RANDOM:
        return hydra_vault_random(32);
    case AES:
        return hydra_vault_encrypt("aes", input, sizeof input, NULL, 0);
    default:
        return hydra_vault_sign(names[step - AES], 0, input, 32);
    }
}

void init(void)
{
    ask();
}

void notified(microkit_channel channel)
{
    size_t length;
    if (hydra_vault_answer(output, sizeof output, &length) != HYDRA_OK) {
        return;
    }
    /* The first of each series only warms up, as it does for Mbed TLS. */
    total += repeats ? now() - start : 0;
    if (step < RANDOM) {
        step++;
    } else if (repeats++ == REPEATS) {
        times[step++ - RANDOM] = total;
        total = repeats = 0;
    }
    if (step < END) {
        ask();
    }
}
