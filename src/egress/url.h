/* A URL, read once. The checks and the request that is sent both come from this, so they cannot differ. */
#pragma once

#include "model/request/hosts.h"

struct url {
    enum scheme scheme;
    char host[MAX_HOST_LENGTH + 1];
    uint16_t port;
    struct buffer target;      /* the path and any query */
    struct buffer credentials; /* "user:password", decoded; or empty */
};

#define SCOPED_URL __attribute__((cleanup(url_free)))

/* `url` is zeroed. `text` may be relative to `base`, unless that is NULL. */
MUST_CHECK bool url_read(struct url *url, struct slice text, const struct url *base, struct error *error);
void url_free(struct url *url);

struct slice url_path(const struct url *url);
bool url_has_origin_of(const struct url *url, const struct url *other);

/* As in a Host header; and the whole, without credentials. */
void url_write_authority(struct buffer *out, const struct url *url);
void url_write(struct buffer *out, const struct url *url);

void url_decode(struct buffer *out, struct slice text);
