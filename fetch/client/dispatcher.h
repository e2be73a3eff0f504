/*
 * Gets an answer to each message for the worker. One thread, the dispatcher's,
 * starts the worker when there is work, resends what a dead worker left
 * unanswered, times messages out, and replaces a worker that is stuck.
 *
 * So that a stalled disk cannot delay that thread, it leaves callbacks, logging
 * and closing the worker's files to the other threads of a pool.
 */
#pragma once

#include "fetch/protocol/message.h"

struct dispatcher;

/*
 * Gets either reply or error, with no lock held. Several may run at once, in
 * any order. It may take the reply's descriptors, and may submit more.
 */
typedef void reply_callback(struct message *reply, const GError *error,
			    void *data);

/* settings is the floating body of the MESSAGE_SETTINGS for each new worker. */
struct dispatcher *dispatcher_new(GVariant *settings,
				  enum slow_transfers slow_transfers,
				  GError **error);

/*
 * Fails what is unanswered, gives the worker a moment to finish its follow-ups,
 * and waits for every callback.
 */
void dispatcher_free(struct dispatcher *dispatcher);

/* The worker gets these floating settings before anything submitted later. */
void dispatcher_reconfigure(struct dispatcher *dispatcher, GVariant *settings);

/*
 * Never blocks. Calls done exactly once, within timeout microseconds; with
 * SLOW_TRANSFERS_AWAIT, within twice that of the worker's last report of
 * progress. Consumes a floating body, which may be NULL.
 */
void dispatcher_submit(struct dispatcher *dispatcher, enum message_kind kind,
		       GVariant *body, int64_t timeout, reply_callback *done,
		       void *data);
