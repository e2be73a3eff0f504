#include "fetch/protocol/git_call.h"

GVariant *git_call_to_variant(const struct git_call *call)
{
	static const char *const none[] = { NULL };
	const struct git_access *access = &call->access;

	return g_variant_new(
		"(u^aymv^ay^ayms^aay^aayubbx^ay^ayu)", call->operation,
		access->remote ?: "",
		access->request ? request_to_variant(access->request) : NULL,
		access->ssh_key ?: "", access->known_hosts ?: "", access->proxy,
		call->revisions ?: none, call->prefixes ?: none, call->depth,
		call->listed_refs, call->tags, call->timeout,
		call->object ?: "", call->path ?: "", call->line_ends);
}
