/* Gives a private function one of the C library's names. */
#pragma once

#define EXPORT(function, name)                                                                                         \
    extern __typeof__(function) exported_##name __asm__(#name) __attribute__((alias(#function), visibility("defaul"    \
                                                                                                           "t")))
