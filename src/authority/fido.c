#include "authority/fido.h"

#include "authority/fido_call.h"
#include "base/digest.h"

#define MAX_KEY_SIZE 512
/* In a new credential's authenticator data: two bytes of length, its id, and then its key. */
#define CREDENTIAL_LENGTH_AT 53

static const struct algorithm {
    const char *name;
    const char *digits;
    size_t parts[2]; /* the sizes of the numbers in a key */
} algorithms[] = {
    {"es256", "-7", {32, 32}},
    {"eddsa", "-8", {32, 0}},
    {"rs256", "-257", {256, 3}},
};

/* By its name or its number. */
static const struct algorithm *find_algorithm(struct slice word)
{
    for (size_t i = 0; i < COUNT_OF(algorithms); i++)
        if (slice_is(word, algorithms[i].name) || slice_is(word, algorithms[i].digits))
            return &algorithms[i];
    return NULL;
}

void fido_write_algorithms(struct buffer *out)
{
    for (size_t i = 0; i < COUNT_OF(algorithms); i++)
        buffer_format(out, "%c{\"type\":\"public-key\",\"alg\":%s}", i ? ',' : '[', algorithms[i].digits);
    buffer_append_byte(out, ']');
}

static bool fail_as_broken(struct error *error)
{
    return fail(error, ERROR_UNAVAILABLE, "the helper that checks passkeys did not answer what it was asked");
}

/* An answer counts only if it has the digest of the question. `key` is what a yes carries. */
static bool ask(enum frame_type type, const struct slice *fields, size_t count, bool *is_yes, struct buffer *key,
                struct error *error)
{
    SCOPED_BUFFER struct buffer question = {0};
    SCOPED_BUFFER struct buffer storage = {0};
    struct frame answer;
    size_t mark = frame_begin(&question, type);
    for (size_t i = 0; i < count; i++)
        frame_put_bytes(&question, fields[i]);
    frame_end(&question, mark);
    if (!fido_call(&question, &storage, &answer, error))
        return false;
    struct digest asked = digest_of(slice_after(buffer_slice(&question), FRAME_HEADER_SIZE));
    bool is_bound = slice_is(frame_take_bytes(&answer), asked.hex);
    buffer_append(key, frame_take_bytes(&answer));
    *is_yes = answer.type == FRAME_PASSKEY_YES;
    return (is_bound && frame_is_spent(&answer) && (*is_yes || answer.type == FRAME_PASSKEY_NO)) ||
           fail_as_broken(error);
}

/* So the helper cannot enrol a key that the browser did not send. */
static bool is_key_within(const struct algorithm *algorithm, struct slice key, struct slice data)
{
    if (key.length != algorithm->parts[0] + algorithm->parts[1] || data.length == 0)
        return false;
    return memmem(data.data, data.length, key.data, algorithm->parts[0]) &&
           memmem(data.data, data.length, key.data + algorithm->parts[0], algorithm->parts[1]);
}

bool fido_read_key(struct slice algorithm, struct slice authenticator_data, struct buffer *key,
                   struct buffer *credential, struct error *error)
{
    const struct algorithm *found = find_algorithm(algorithm);
    SCOPED_BUFFER struct buffer bytes = {0};
    bool is_read = false;
    if (found && !ask(FRAME_PASSKEY_READ, (struct slice[]){slice_of(found->name), authenticator_data}, 2, &is_read,
                      &bytes, error))
        return false;
    if (!is_read)
        return fail(error, ERROR_INVALID_REQUEST, "the passkey has no key for ES256, Ed25519, or RS256 of 2048 bits");
    struct slice rest = slice_after(authenticator_data, CREDENTIAL_LENGTH_AT);
    size_t length = rest.length < 2 ? 0 : (size_t)(uint8_t)rest.data[0] << 8 | (uint8_t)rest.data[1];
    if (length == 0 || !is_key_within(found, buffer_slice(&bytes), slice_after(rest, 2 + length)))
        return fail_as_broken(error);
    buffer_append(credential, slice_first(slice_after(rest, 2), length));
    buffer_format(key, "%s:", found->name);
    for (size_t i = 0; i < bytes.length; i++)
        buffer_format(key, "%02x", (uint8_t)bytes.data[i]);
    return !(key->failed || credential->failed) || fail_no_memory(error);
}

bool fido_verify(struct slice key, const char *domain, struct slice authenticator_data, struct slice client_data,
                 struct slice signature, struct error *error)
{
    const struct algorithm *algorithm = find_algorithm(slice_split(&key, ':'));
    uint8_t bytes[MAX_KEY_SIZE];
    size_t size = smaller(key.length / 2, sizeof bytes);
    if (!algorithm || !hex_decode(key, bytes, size))
        return fail(error, ERROR_DENIED, "the passkey's key is of no kind that this version of Cloche knows");
    const struct slice fields[] = {slice_of(algorithm->name), authenticator_data, {(const char *)bytes, size},
                                   slice_of(domain),          client_data,        signature};
    SCOPED_BUFFER struct buffer unused = {0};
    bool holds = false;
    return ask(FRAME_PASSKEY_VERIFY, fields, COUNT_OF(fields), &holds, &unused, error) &&
           (holds || fail(error, ERROR_DENIED, "the passkey's signature does not hold"));
}
