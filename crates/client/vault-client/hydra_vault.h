/*
 * Uses HYDRA's vault from a Microkit domain. See docs/guides/vault.md.
 *
 * Each function that makes a request returns at once: with HYDRA_OK or an error.
 * The vault notifies hydra_vault_channel when it is done, and hydra_vault_answer then returns the result.
 */
#ifndef HYDRA_VAULT_H
#define HYDRA_VAULT_H

#include <microkit.h>
#include <stddef.h>
#include <stdint.h>

/* The most bytes in a request's inputs together, and in an answer. */
#define HYDRA_VAULT_DATA_BYTES 16384
#define HYDRA_VAULT_NAME_BYTES 32

enum hydra_status {
    HYDRA_NO_CLIENT = -2, /* attest.toml does not list this domain under [vault] */
    HYDRA_NO_ANSWER = -1, /* the answer has not arrived, or has been collected */
    HYDRA_OK = 0,
    HYDRA_BUSY = 1, /* the last request has not been answered yet */
    HYDRA_TOO_LONG = 2, /* the request or its answer is too long */
    HYDRA_BAD_REQUEST = 3, /* the request has a name, a flag or an input that makes no sense */
    HYDRA_NOT_FOUND = 4, /* the domain has nothing with that name */
    HYDRA_EXISTS = 5, /* the name is taken */
    HYDRA_WRONG_KIND = 6, /* that kind of item cannot do this */
    HYDRA_BAD_KEY = 7, /* the bytes are not a key of that kind */
    HYDRA_BAD_SIGNATURE = 8, /* the signature is wrong */
    HYDRA_BAD_CIPHERTEXT = 9, /* the bytes were changed, or are for another key or domain */
    HYDRA_NO_ENTROPY = 10, /* the device has no working entropy source */
    HYDRA_OVER_QUOTA = 11, /* the domain's quota, or the store, is full */
    HYDRA_TOO_OFTEN = 12, /* the domain writes to the card too often */
    HYDRA_NO_STORE = 13, /* the vault has no card in this system, so only volatile items can be kept */
    HYDRA_STORE_FAILED = 14, /* the card could not be read or written, or has no room set aside for the vault */
    HYDRA_STORE_LOCKED = 15, /* the store is damaged, another identity's, or of a later version */
    HYDRA_CHANGED = 16, /* the domain's memory differs from the release */
    HYDRA_WRITTEN = 17, /* the domain's measured memory has been written since boot */
    HYDRA_CANNOT_CHECK = 18, /* memory cannot be measured just now; try again */
    HYDRA_NO_IDENTITY = 19, /* the device has no identity, or no boot id */
};

enum hydra_kind {
    HYDRA_DATA = 1,
    HYDRA_AES128 = 2,
    HYDRA_AES256 = 3,
    HYDRA_P256 = 4,
    HYDRA_ED25519 = 5,
    HYDRA_RSA2048 = 6,
    HYDRA_RSA3072 = 7,
    HYDRA_RSA4096 = 8,
    HYDRA_ML_DSA44 = 9,
    HYDRA_ML_DSA65 = 10,
    HYDRA_ML_DSA87 = 11,
};

enum hydra_operation {
    HYDRA_RANDOM = 1,
    HYDRA_GENERATE = 2,
    HYDRA_IMPORT = 3,
    HYDRA_PUBLIC_KEY = 4,
    HYDRA_LIST = 5,
    HYDRA_DELETE = 6,
    HYDRA_SIGN = 7,
    HYDRA_VERIFY = 8,
    HYDRA_ENCRYPT = 9,
    HYDRA_DECRYPT = 10,
    HYDRA_AGREE = 11,
    HYDRA_DERIVE = 12,
    HYDRA_SEAL = 13,
    HYDRA_UNSEAL = 14,
    HYDRA_PUT = 15,
    HYDRA_GET = 16,
    HYDRA_SECRET = 17,
    HYDRA_CERTIFICATE_REQUEST = 18,
    HYDRA_EVIDENCE = 19,
};

enum hydra_flag {
    HYDRA_CLEAN = 1, /* only a domain whose memory matches the release can use the item or unseal the bytes */
    HYDRA_VOLATILE = 2, /* the item is not written to the card, so it is lost at the next reboot */
    HYDRA_DIGEST = 4, /* the input is a SHA-256 digest; PSS also takes SHA-384 and SHA-512 */
    HYDRA_PSS = 8, /* RSA signs with PSS, and not with PKCS #1 v1.5 */
    HYDRA_FIXED = 16, /* a P-256 signature is r and s in 32 bytes each, and not DER */
    HYDRA_GENERATED = 32, /* in a list: the key came from the vault's own generator */
    HYDRA_PUBLIC = 64, /* in a list: the vault has only the key's public half */
    HYDRA_DIGEST_INFO = 128, /* the input is a DigestInfo for any hash, which RSA only pads */
};

struct hydra_entry {
    char name[HYDRA_VAULT_NAME_BYTES + 2];
    uint8_t kind, flags;
    uint16_t bytes;
};

struct hydra_mailbox {
    uint64_t asked, answered, collected, operation, number, flags, lengths[4], status, length;
    /* Volatile, so that no compiler turns the loops below into calls of memcpy. */
    volatile uint8_t data[HYDRA_VAULT_DATA_BYTES];
};

/* hydra-image sets these two symbols. They are weak, so that any number of files can include this one. */
__attribute__((weak, section(".data"))) struct hydra_mailbox *hydra_vault_mailbox;
__attribute__((weak, section(".data"))) uint64_t hydra_vault_channel;

struct hydra_input {
    const uint8_t *bytes;
    size_t length;
};

#define HYDRA_NOTHING hydra_bytes(NULL, 0)

static inline struct hydra_input hydra_bytes(const void *bytes, size_t length)
{
    struct hydra_input input = {(const uint8_t *)bytes, length};
    return input;
}

static inline struct hydra_input hydra_text(const char *text)
{
    size_t length = 0;
    while (((const volatile char *)text)[length]) {
        length++;
    }
    return hydra_bytes(text, length);
}

/* Copies by aligned words, so that it needs neither memcpy nor a core that allows unaligned access. */
static inline void hydra_vault_copy(volatile uint8_t *to, const volatile uint8_t *from, size_t length)
{
    typedef volatile uint64_t __attribute__((may_alias)) word;
    const volatile uint8_t *end = from + length;
    while (from < end && (uintptr_t)to % 8) {
        *to++ = *from++;
    }
    size_t ahead = -(uintptr_t)from % 8;
    if ((size_t)(end - from) >= ahead + 32) {
        const word *in = (const word *)(from + ahead);
        word *out = (word *)to;
        size_t runs = ((size_t)(end - from) - ahead) / 32;
        from += 32 * runs;
        to += 32 * runs;
        if (ahead == 0) {
            for (; runs; runs--, in += 4, out += 4) {
                out[0] = in[0], out[1] = in[1], out[2] = in[2], out[3] = in[3];
            }
        } else {
            /* Each word is the end of one aligned word and the start of the next, lowest byte first. */
            size_t up = 8 * ahead, down = 64 - up;
            uint64_t last = 0;
            for (size_t i = ahead; i; i--) {
                last |= (uint64_t)((const volatile uint8_t *)in)[-(ptrdiff_t)i] << (64 - 8 * i);
            }
            for (; runs; runs--, in += 4, out += 4) {
                uint64_t a = in[0], b = in[1], c = in[2], d = in[3];
                out[0] = last >> down | a << up, out[1] = a >> down | b << up;
                out[2] = b >> down | c << up, out[3] = c >> down | d << up;
                last = d;
            }
        }
    }
    while (from < end) {
        *to++ = *from++;
    }
}

/* Sends any request. Fails with HYDRA_BUSY until the previous one has been answered. */
static inline int hydra_vault_ask(enum hydra_operation operation, uint64_t number, unsigned flags,
    struct hydra_input name, struct hydra_input first, struct hydra_input second, struct hydra_input third)
{
    struct hydra_mailbox *box = hydra_vault_mailbox;
    const struct hydra_input *inputs[4] = {&name, &first, &second, &third};
    size_t used = 0;
    if (!box) {
        return HYDRA_NO_CLIENT;
    }
    if (box->asked != __atomic_load_n(&box->answered, __ATOMIC_ACQUIRE)) {
        return HYDRA_BUSY;
    }
    box->collected = box->asked;
    for (size_t n = 0; n < 4; n++) {
        if (inputs[n]->length > HYDRA_VAULT_DATA_BYTES - used) {
            return HYDRA_TOO_LONG;
        }
        box->lengths[n] = inputs[n]->length;
        if (inputs[n]->length) {
            hydra_vault_copy(box->data + used, inputs[n]->bytes, inputs[n]->length);
        }
        used += inputs[n]->length;
    }
    box->operation = operation;
    box->number = number;
    box->flags = flags;
    __atomic_store_n(&box->asked, box->asked + 1, __ATOMIC_RELEASE);
    microkit_notify((microkit_channel)hydra_vault_channel);
    return HYDRA_OK;
}

/* Copies the answer and returns its status, once. The answer stays if the buffer is too short. */
static inline int hydra_vault_answer(void *buffer, size_t size, size_t *length)
{
    struct hydra_mailbox *box = hydra_vault_mailbox;
    if (!box) {
        return HYDRA_NO_CLIENT;
    }
    if (box->asked != __atomic_load_n(&box->answered, __ATOMIC_ACQUIRE) || box->asked == box->collected) {
        return HYDRA_NO_ANSWER;
    }
    *length = box->length;
    if (*length > size) {
        return HYDRA_TOO_LONG;
    }
    if (*length) {
        hydra_vault_copy((uint8_t *)buffer, box->data, *length);
    }
    box->collected = box->asked;
    return (int)box->status;
}

/* Asks for `length` random bytes. */
static inline int hydra_vault_random(size_t length)
{
    return hydra_vault_ask(HYDRA_RANDOM, length, 0,
                           HYDRA_NOTHING, HYDRA_NOTHING, HYDRA_NOTHING, HYDRA_NOTHING);
}

/* Generates a key. The answer is its public half, or empty for AES. */
static inline int hydra_vault_generate(const char *name, enum hydra_kind kind, unsigned flags)
{
    return hydra_vault_ask(HYDRA_GENERATE, kind, flags,
                           hydra_text(name), HYDRA_NOTHING, HYDRA_NOTHING, HYDRA_NOTHING);
}

/* Imports a private or a public key in DER, or the raw bytes of any private key but RSA's. */
static inline int hydra_vault_import(const char *name, enum hydra_kind kind, unsigned flags,
    const void *key, size_t key_length)
{
    return hydra_vault_ask(HYDRA_IMPORT, kind, flags,
                           hydra_text(name), hydra_bytes(key, key_length), HYDRA_NOTHING, HYDRA_NOTHING);
}

/* Asks for a key's public half, as a SubjectPublicKeyInfo in DER. */
static inline int hydra_vault_public_key(const char *name)
{
    return hydra_vault_ask(HYDRA_PUBLIC_KEY, 0, 0,
                           hydra_text(name), HYDRA_NOTHING, HYDRA_NOTHING, HYDRA_NOTHING);
}

/* Lists this domain's items, as an array of struct hydra_entry. */
static inline int hydra_vault_list(void)
{
    return hydra_vault_ask(HYDRA_LIST, 0, 0,
                           HYDRA_NOTHING, HYDRA_NOTHING, HYDRA_NOTHING, HYDRA_NOTHING);
}

/* Destroys an item. */
static inline int hydra_vault_delete(const char *name)
{
    return hydra_vault_ask(HYDRA_DELETE, 0, 0,
                           hydra_text(name), HYDRA_NOTHING, HYDRA_NOTHING, HYDRA_NOTHING);
}

/* Signs a message. The answer is the signature. */
static inline int hydra_vault_sign(const char *name, unsigned flags, const void *message, size_t message_length)
{
    return hydra_vault_ask(HYDRA_SIGN, 0, flags,
                           hydra_text(name), hydra_bytes(message, message_length), HYDRA_NOTHING, HYDRA_NOTHING);
}

/* Verifies a signature. The status is HYDRA_OK or HYDRA_BAD_SIGNATURE. */
static inline int hydra_vault_verify(const char *name, unsigned flags, const void *message, size_t message_length,
    const void *signature, size_t signature_length)
{
    return hydra_vault_ask(HYDRA_VERIFY, 0, flags,
                           hydra_text(name), hydra_bytes(message, message_length), hydra_bytes(signature, signature_length), HYDRA_NOTHING);
}

/* Encrypts. With AES, the answer is GCM's nonce, ciphertext and tag. With RSA, the answer is OAEP's
 * ciphertext, and the context is the label. */
static inline int hydra_vault_encrypt(const char *name, const void *plaintext, size_t plaintext_length,
    const void *context, size_t context_length)
{
    return hydra_vault_ask(HYDRA_ENCRYPT, 0, 0,
                           hydra_text(name), hydra_bytes(plaintext, plaintext_length), hydra_bytes(context, context_length), HYDRA_NOTHING);
}

/* Decrypts the answer to hydra_vault_encrypt, given the same context. */
static inline int hydra_vault_decrypt(const char *name, const void *ciphertext, size_t ciphertext_length,
    const void *context, size_t context_length)
{
    return hydra_vault_ask(HYDRA_DECRYPT, 0, 0,
                           hydra_text(name), hydra_bytes(ciphertext, ciphertext_length), hydra_bytes(context, context_length), HYDRA_NOTHING);
}

/* Asks for the 32-byte ECDH secret of a P-256 key and a peer's key, in DER or as a point. */
static inline int hydra_vault_agree(const char *name, const void *peer, size_t peer_length)
{
    return hydra_vault_ask(HYDRA_AGREE, 0, 0,
                           hydra_text(name), hydra_bytes(peer, peer_length), HYDRA_NOTHING, HYDRA_NOTHING);
}

/* Makes a new AES key by HKDF-SHA-256: from an AES key, or from a P-256 key and a peer. */
static inline int hydra_vault_derive(const char *name, const void *peer, size_t peer_length,
    const void *info, size_t info_length, const char *new_name, enum hydra_kind kind, unsigned flags)
{
    return hydra_vault_ask(HYDRA_DERIVE, kind, flags,
                           hydra_text(name), hydra_bytes(peer, peer_length), hydra_bytes(info, info_length), hydra_text(new_name));
}

/* Encrypts data so that only this domain on this device can unseal it. The vault keeps no copy. */
static inline int hydra_vault_seal(unsigned flags, const void *data, size_t data_length,
    const void *context, size_t context_length)
{
    return hydra_vault_ask(HYDRA_SEAL, 0, flags,
                           HYDRA_NOTHING, hydra_bytes(data, data_length), hydra_bytes(context, context_length), HYDRA_NOTHING);
}

/* Decrypts the answer to hydra_vault_seal, given the same context. */
static inline int hydra_vault_unseal(const void *sealed, size_t sealed_length, const void *context, size_t context_length)
{
    return hydra_vault_ask(HYDRA_UNSEAL, 0, 0,
                           HYDRA_NOTHING, hydra_bytes(sealed, sealed_length), hydra_bytes(context, context_length), HYDRA_NOTHING);
}

/* Stores data, and replaces any data that has this name. */
static inline int hydra_vault_put(const char *name, unsigned flags, const void *data, size_t data_length)
{
    return hydra_vault_ask(HYDRA_PUT, 0, flags,
                           hydra_text(name), hydra_bytes(data, data_length), HYDRA_NOTHING, HYDRA_NOTHING);
}

/* Asks for the data that hydra_vault_put has stored. */
static inline int hydra_vault_get(const char *name)
{
    return hydra_vault_ask(HYDRA_GET, 0, 0,
                           hydra_text(name), HYDRA_NOTHING, HYDRA_NOTHING, HYDRA_NOTHING);
}

/* Asks for a secret that the verifier has delivered in this boot. */
static inline int hydra_vault_secret(const char *name)
{
    return hydra_vault_ask(HYDRA_SECRET, 0, 0,
                           hydra_text(name), HYDRA_NOTHING, HYDRA_NOTHING, HYDRA_NOTHING);
}

/* Asks for a PKCS #10 request in DER, for a subject such as "CN=pump-7,O=Acme". */
static inline int hydra_vault_certificate_request(const char *name, const char *subject)
{
    return hydra_vault_ask(HYDRA_CERTIFICATE_REQUEST, 0, 0,
                           hydra_text(name), hydra_text(subject), HYDRA_NOTHING, HYDRA_NOTHING);
}

/* Asks for the device's signed evidence, which also describes the key unless the name is empty. */
static inline int hydra_vault_evidence(const char *name, const void *nonce, size_t nonce_length)
{
    return hydra_vault_ask(HYDRA_EVIDENCE, 0, 0,
                           hydra_text(name), hydra_bytes(nonce, nonce_length), HYDRA_NOTHING, HYDRA_NOTHING);
}

#endif
