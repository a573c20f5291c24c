/* Exposed ports on a server: the API's routes for them, and the requests that come to their own origins. */
#pragma once

#include "server/routes.h"

handler serve_expose, serve_unexpose, serve_tunnel;

/* Whether the request's Host is an exposed port's. Then nothing else of the server's may answer it. */
bool ports_are_meant(const struct exchange *exchange);
void ports_serve(struct exchange *exchange);
