/* The heads of HTTP messages, as they are passed to a guest's server and back. Each is written afresh from what a
 * gateway parsed, and says that its connection serves this one request. */
#pragma once

#include "server/incoming.h"

/* A port's key comes in this header, or in the parameter or cookie of this name. Over HTTPS the cookie has a prefix
 * that keeps other hosts of the domain from setting it. */
#define KEY_HEADER "Cloche-Key"
#define KEY_NAME "cloche_key"
#define ARRIVAL_NAME KEY_NAME "_once"
#define SECURE_PREFIX "__Host-"

/* Whether it has a token, a console's session or a port's key, good or not. */
bool head_shows_credential(struct slice text);

/* Appends the request's target without the key's parameter, and returns that's value. It has no data if there is none.
 */
struct slice head_take_key(struct slice target, struct buffer *rest);

/* No other upgrade is passed on, since after one the guest would see later requests whole. */
bool head_asks_for_websocket(const struct incoming *request);

/* Without any header or cookie that shows a credential. */
void head_write_request(struct buffer *out, const struct incoming *request);

/* Without what would act on other origins, or on a proxy in front of the server. */
void head_write_response(struct buffer *out, const struct incoming *response);
