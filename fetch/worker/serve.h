/*
 * The worker's answers to the engine, one serve_*.c file for each subject.
 * fetch/protocol/calls.h has the types of the arguments and the replies.
 */
#pragma once

#include "fetch/protocol/message.h"
#include "fetch/worker/resolve/resolve.h"

/*
 * Resolves a MESSAGE_FETCH, and fills in reply's body and descriptors. Sets
 * *request even on failure.
 */
struct resolution *serve_fetch(const struct job *job, GVariant *body,
			       struct request **request, struct message *reply,
			       GError **error);

/* Answers a MESSAGE_CALL. It may set *fd, to pass one descriptor. */
typedef GVariant *call_handler(const struct job *job, GVariant *arguments,
			       int *fd, GError **error);

/* These block, until the deadline at most. */
call_handler serve_git;
call_handler serve_diagnosis;
call_handler serve_helm_index;
call_handler serve_helm_login;

/* These make no request, and count nothing in the cache as used. */
call_handler serve_plan;
call_handler serve_listing;
call_handler serve_helm_repositories;
call_handler serve_helm_lock;
call_handler serve_helm_entries;
call_handler serve_helm_add;
call_handler serve_helm_select;
