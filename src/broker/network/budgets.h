/* The network's budgets of a run or a live sandbox, in memory that the egress helper maps too. */
#pragma once

#include "broker/broker.h"

/* Makes that memory, unless it is there. Sets errno on failure. */
MUST_CHECK bool budgets_share(struct broker_session *session);
