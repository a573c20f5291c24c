#include "egress/redirects.h"

#include <sodium.h>

#include "base/thread.h"

#define CREDENTIALS "authorization cookie x-api-key api-key x-auth-token"

/* A collision only drops a header, so the key need be no secret. */
static uint64_t hash(struct slice bytes)
{
    static const uint8_t key[crypto_shorthash_KEYBYTES];
    uint64_t sum = 0;
    crypto_shorthash((uint8_t *)&sum, (const uint8_t *)(bytes.length ? bytes.data : ""), bytes.length, key);
    return sum | 1;
}

/* The last two labels. */
static struct slice domain_of(const char *host)
{
    struct slice whole = slice_of(host);
    size_t last = slice_after_last(whole, '.').length;
    struct slice before = slice_first(whole, whole.length - smaller(whole.length, last + 1));
    return slice_last(whole, slice_after_last(before, '.').length + 1 + last);
}

/* A cookie jar rightly sends one cookie to all of a domain. */
static bool share_domain(const struct url *from, const struct url *to)
{
    struct in6_addr address;
    return (from->scheme != SCHEME_HTTPS || to->scheme == SCHEME_HTTPS) && !address_parse(from->host, &address) &&
           strchr(from->host, '.') && slice_equals(domain_of(from->host), domain_of(to->host));
}

static bool is_credential(struct header header)
{
    return name_is_among(header.name, CREDENTIALS) ||
           (header.value.length &&
            memmem(header.value.data, header.value.length, PLACEHOLDER_START, strlen(PLACEHOLDER_START)));
}

bool trail_forbids(const struct trail *trail, struct header header)
{
    if (!trail->stale_count || !is_credential(header))
        return false;
    uint64_t sum = hash(header.value);
    bool is_stale = trail->stale_count == MOST_STALE;
    for (size_t i = 0; i < trail->stale_count; i++)
        is_stale |= trail->stale[i] == sum;
    return is_stale;
}

void trail_extend(struct trail *trail, struct slice headers, const struct url *from, const struct url *to,
                  bool may_have_jar)
{
    struct header header;
    trail->was_redirected = true;
    if (url_has_origin_of(from, to))
        return;
    EACH_HEADER (header, headers)
        if (is_credential(header) && !trail_forbids(trail, header) &&
            !(slice_is_any_case(header.name, "cookie") && may_have_jar && share_domain(from, to)))
            trail->stale[trail->stale_count++] = hash(header.value);
}

/* Clients differ on what they escape. */
static uint64_t place_of(const struct url *url)
{
    SCOPED_BUFFER struct buffer text = {0};
    buffer_format(&text, "%d %s %u ", url->scheme, url->host, url->port);
    url_decode(&text, url_path(url));
    return hash(buffer_slice(&text));
}

void redirects_expect(struct session *session, const struct url *url, const struct trail *trail)
{
    uint64_t place = place_of(url);
    SCOPED_LOCK(&session->lock);
    struct redirects *redirects = session->redirects ? session->redirects : calloc(1, sizeof *redirects);
    if (!(session->redirects = redirects))
        return;
    size_t at = redirects->count++ % COUNT_OF(redirects->items);
    redirects->items[at].place = place;
    redirects->items[at].trail = *trail;
}

void redirects_recall(struct session *session, const struct url *url, struct trail *trail)
{
    SCOPED_LOCK(&session->lock);
    struct redirects *redirects = session->redirects;
    uint64_t place = redirects ? place_of(url) : 0;
    for (size_t age = 1; redirects && age <= smaller(redirects->count, COUNT_OF(redirects->items)); age++) {
        size_t at = (redirects->count - age) % COUNT_OF(redirects->items);
        if (redirects->items[at].place == place) {
            redirects->items[at].place = 0;
            *trail = redirects->items[at].trail;
            return;
        }
    }
}
