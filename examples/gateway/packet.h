/* The packet format and the ChaCha20 cipher that the domains share. The key is only an example. */
#include <stdint.h>

enum route { SECRET, PUBLIC, ROUTES };

struct packet {
    uint32_t number;
    uint32_t length;
    uint8_t bytes[256];
};

#define KEY { 0x03020100, 0x07060504, 0x0b0a0908, 0x0f0e0d0c, 0x13121110, 0x17161514, 0x1b1a1918, 0x1f1e1d1c }

/* Returns the byte at `index` of the secret packet that has this number. */
static inline uint8_t secret_byte(uint32_t number, uint32_t index)
{
    static const char text[16] = "ATTACK AT DAWN. ";
    return index < 64 ? text[index % 16] : (uint8_t)(number + index);
}

static inline void mix(uint32_t *x, int a, int b, int d, int shift)
{
    x[a] += x[b];
    x[d] ^= x[a];
    x[d] = x[d] << shift | x[d] >> (32 - shift);
}

static inline void quarter_round(uint32_t *x, int a, int b, int c, int d)
{
    mix(x, a, b, d, 16);
    mix(x, c, d, b, 12);
    mix(x, a, b, d, 8);
    mix(x, c, d, b, 7);
}

/* Encrypts or decrypts, with the packet's number as the nonce. */
static inline void apply_cipher(const uint32_t *key, uint32_t number, const uint8_t *from, uint8_t *to, uint32_t length)
{
    for (uint32_t done = 0; done < length; done += 64) {
        const uint32_t start[16] = { 0x61707865, 0x3320646e, 0x79622d32, 0x6b206574, key[0], key[1], key[2], key[3],
                                     key[4], key[5], key[6], key[7], done / 64, number, 0, 0 };
        uint32_t x[16];
        for (int i = 0; i < 16; i++) {
            x[i] = start[i];
        }
        for (int round = 0; round < 10; round++) {
            for (int i = 0; i < 4; i++) {
                quarter_round(x, i, 4 + i, 8 + i, 12 + i);
            }
            for (int i = 0; i < 4; i++) {
                quarter_round(x, i, 4 + (i + 1) % 4, 8 + (i + 2) % 4, 12 + (i + 3) % 4);
            }
        }
        for (uint32_t i = 0; i < 64 && done + i < length; i++) {
            to[done + i] = from[done + i] ^ (uint8_t)((x[i / 4] + start[i / 4]) >> i % 4 * 8);
        }
    }
}
