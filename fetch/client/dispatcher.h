/*
 * Gets an answer to each message, whatever becomes of the worker. One thread
 * starts the worker when there is work, sends again what a dead worker left
 * unanswered, keeps the deadlines, and replaces a worker that is stuck.
 */
#pragma once

#include "fetch/protocol/message.h"

struct dispatcher;

/* Fills in the body and descriptors of a MESSAGE_SETTINGS. */
typedef void settings_source(struct message *settings, void *data);

/*
 * Gets either reply or error, on the dispatcher's thread with no lock held. It
 * may take the reply's descriptors, and may submit more.
 */
typedef void reply_callback(struct message *reply, const GError *error,
			    void *data);

struct dispatcher *dispatcher_new(settings_source *settings, void *data,
				  GError **error);

/* Fails what is unanswered, and gives follow-up work a moment to finish. */
void dispatcher_free(struct dispatcher *dispatcher);

/* Has the settings sent again, ahead of whatever is submitted later. */
void dispatcher_reconfigure(struct dispatcher *dispatcher);

/*
 * Never blocks. Calls done exactly once, within allowance microseconds.
 * Consumes a floating body, which may be NULL.
 */
void dispatcher_submit(struct dispatcher *dispatcher, enum message_kind kind,
		       GVariant *body, int64_t timeout, reply_callback *done,
		       void *data);
