#include "fetch/protocol/git_call.h"

static const char *or_empty(const char *text)
{
	return text ? text : "";
}

GVariant *git_call_to_variant(const struct git_call *call)
{
	static const char *const none[] = { NULL };
	const struct git_access *access = &call->access;

	return g_variant_new(
		"(u^aymv^ay^ay^aaybx^ay^ayu)", call->operation,
		or_empty(access->remote),
		access->request ? request_to_variant(access->request) : NULL,
		or_empty(access->ssh_key), or_empty(access->known_hosts),
		call->revisions ? call->revisions : none, call->current,
		call->timeout, or_empty(call->object), or_empty(call->path),
		call->line_ends);
}
