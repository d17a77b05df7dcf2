/* Signs a reading with a key that works only while this domain is as it was released. */
#include <hydra_vault.h>
#include <microkit.h>

/* This limit is writable, but should never change, so attest.toml lists it as fixed. */
volatile uint16_t max_flow = 400;

/* The results, which a real application would send to its server. */
uint8_t public_key[128], signature[80];
size_t public_key_length, signature_length;
volatile int status = HYDRA_NO_ANSWER;

void init(void)
{
    hydra_vault_public_key("identity");
}

void notified(microkit_channel channel)
{
    static const char reading[] = "flow=96";

    if (channel != hydra_vault_channel) {
        return;
    }
    if (public_key_length) {
        status = hydra_vault_answer(signature, sizeof signature, &signature_length);
        return;
    }
    int result = hydra_vault_answer(public_key, sizeof public_key, &public_key_length);
    if (result == HYDRA_OK) {
        hydra_vault_sign("identity", 0, reading, sizeof reading - 1);
    } else if (result == HYDRA_NOT_FOUND) {
        /* This is the device's first boot. The answer is the new key's public half. */
        hydra_vault_generate("identity", HYDRA_P256, HYDRA_CLEAN);
    } else {
        status = result;
    }
}
