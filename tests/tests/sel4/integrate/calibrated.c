/* A client of the vault with per-device bytes, which it changes at once if they tell it to. */
#include <hydra_vault.h>
#include <microkit.h>

volatile uint16_t trim[2] = {256, 0};
volatile int status = HYDRA_NO_ANSWER;

void init(void)
{
    if (trim[1]) {
        trim[0]++;
    }
    hydra_vault_generate("key", HYDRA_P256, HYDRA_VOLATILE);
}

void notified(microkit_channel channel)
{
    uint8_t key[128];
    size_t length;
    status = hydra_vault_answer(key, sizeof key, &length);
}
