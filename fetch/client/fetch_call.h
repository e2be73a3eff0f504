/*
 * Both ends of a MESSAGE_FETCH, by which a chart gets from the worker to the
 * engine: as one file that holds the archive and then each unpacked file, with
 * a description of where they lie. A chart that the engine still holds is only
 * pointed at, and neither read nor unpacked again.
 */
#pragma once

#include "fetch/protocol/chart.h"
#include "fetch/protocol/message.h"
#include "fetch/worker/resolve/resolve.h"

/* The engine's side: a floating body. held has struct chart *. */
GVariant *fetch_call_request(const struct request *request,
			     const GPtrArray *known);

/*
 * The worker's side. Resolves the order and fills in reply's body and
 * descriptors. Returns the resolution, and sets *request in any case.
 */
struct resolution *serve_fetch(const struct job *job, GVariant *order,
			       struct request **request, struct message *reply,
			       GError **error);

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
