/* A sandbox's calls to the host. The broker decides them, and the page runs the tools and the compiler. */
#pragma once

#include "supervisor/job.h"

/* How the page's part of a call went. The inbox has the fields. */
enum answer {
    ANSWER_DONE,      /* the result, or the compiled text */
    ANSWER_FAILED,    /* why */
    ANSWER_REJECTED,  /* the arguments do not fit: why. Or the source: message, line, that line's text */
    ANSWER_LATE,      /* it ran out of time */
    ANSWER_ABANDONED, /* its caller has ended */
    ANSWER_MISSING,   /* the compiler could not be loaded: message, hint */
};

/* False, with the error that ends the attempt. */
MUST_CHECK bool page_calls_start(struct job *job, struct frame *frame, struct error *error);
/* Does nothing for a call that is no longer open. */
void page_calls_answer(struct job *job, uint32_t number, enum answer answer);
void page_calls_end(struct job *job);

/* Asks the page to compile, and takes its answer. */
void page_calls_ask_compiler(uint32_t number, struct slice name, struct slice text, bool wants_map);
MUST_CHECK bool page_calls_take_compiled(enum answer answer, struct slice name, struct compiled *compiled,
                                         struct error *error);
