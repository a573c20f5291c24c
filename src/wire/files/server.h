/* An init's side of one file operation, on any engine. */
#pragma once

#include "wire/files/trees.h"
#include "wire/files/upload.h"

/* A zeroed struct has had no request. */
struct file_session {
    bool is_open;           /* it holds something for a later request */
    struct open_file *file; /* being read or listed */
    bool is_listing;
    uint64_t offset;
    struct upload upload;
    struct removal removal;
    struct move move;
};

/* Appends the answer, and returns its errno or 0. FILE_WATCH is the caller's to serve. */
MUST_CHECK int file_session_serve(struct file_system *system, struct file_session *session,
                                  const struct file_request *request, struct buffer *answer);
void file_session_free(struct file_system *system, struct file_session *session);
