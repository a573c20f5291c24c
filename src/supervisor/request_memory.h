/* A request's files can be hundreds of megabytes, which are worth holding only once. */
#pragma once

#include "model/request/request.h"

/* Gives back the memory of their encoded text. The request's document then has nothing sound as their contents. */
void request_drop_file_text(const struct request *request);
