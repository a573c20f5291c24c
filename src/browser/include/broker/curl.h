/* In place of src/broker/curl.h: a page makes no request for a guest. */
#pragma once

typedef struct Curl_URL CURLU;
struct curl;
struct curl_slist;
