#include "http/status.h"

void message_write_status(struct buffer *out, int status)
{
#define NAME_OF(number, name, text) [number] = #text,
    static const char *const names[] = {HTTP_STATUS_MAP(NAME_OF)};
    const char *name = (size_t)status < COUNT_OF(names) && names[status] ? names[status] : "";
    buffer_append_text(out, "HTTP/1.1 ");
    buffer_append_number(out, (uint64_t)status);
    buffer_append_byte(out, ' ');
    for (const char *at = name; *at; at++) {
        bool is_capital = at == name || at[-1] == '_' || status == HTTP_STATUS_OK;
        buffer_append_byte(out, (char)(*at == '_' ? ' ' : is_capital ? *at : *at | 0x20));
    }
    buffer_append_text(out, "\r\n");
}
