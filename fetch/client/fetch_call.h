/*
 * The engine's side of a MESSAGE_FETCH. The worker sends a chart as one file,
 * which holds the archive and then each unpacked file, with a list of their
 * places. For a chart that the engine already knows, it sends only the id.
 */
#pragma once

#include "base/request.h"
#include "fetch/protocol/calls.h"
#include "fetch/protocol/chart.h"
#include "fetch/protocol/message.h"

/* The referenced charts (struct chart *) that request might resolve to. */
GPtrArray *fetch_call_known(const struct request *request);

/* Returns a floating message body. */
GVariant *fetch_call_request(const struct request *request,
			     const GPtrArray *known);

/* Checks all that the worker says, and takes the descriptors that it needs. */
struct chart *
fetch_call_read_reply(struct message *reply, const struct request *request,
		      const GPtrArray *known, enum provenance *provenance,
		      bool *for_project, char **lock_entry, GError **error);
