/*
 * Both ends of a MESSAGE_FETCH, by which a chart gets from the worker to the
 * engine: as one file that holds the archive and then each unpacked file, with
 * a description of where they lie. A chart that the engine still holds is only
 * pointed at, and neither read nor unpacked again.
 */
#pragma once

#include "base/request.h"
#include "fetch/protocol/calls.h"
#include "fetch/protocol/chart.h"
#include "fetch/protocol/message.h"

/* The engine's side: a floating body. held has struct chart *. */
GVariant *fetch_call_request(const struct request *request,
			     const GPtrArray *known);

/*
 * The engine's side again, with the same request and held. Checks all that the
 * worker says, and takes the descriptors that it needs from reply.
 */
struct chart *fetch_call_read_reply(struct message *reply,
				    const struct request *request,
				    const GPtrArray *known,
				    enum provenance *provenance,
				    GError **error);

/* The living charts that earlier parcels for request's chart name brought. */
GPtrArray *fetch_call_known(const struct request *request);
