#include "fetch/protocol/git_call.h"

#include "base/error.h"

#define CALL_TYPE "(uaymvayayaaybxayayu)"

static const char *or_empty(const char *text)
{
	return text ? text : "";
}

static const char *or_null(const char *text)
{
	return *text ? text : NULL;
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

GVariant *git_call_dispatch(GVariant *value, git_call_handler *handler,
			    const struct job *job, int *fd, GError **error)
{
	if (!g_variant_is_of_type(value, G_VARIANT_TYPE(CALL_TYPE)))
		return fail_null(error, CHARTFS_ERROR_INVALID,
				 "the call is malformed");

	struct git_call call = { 0 };
	g_autoptr(GVariant) packed_request = NULL;
	g_autofree const char **revisions = NULL;
	gboolean current = false;
	g_variant_get(value, "(u^&aymv^&ay^&ay^a&aybx^&ay^&ayu)",
		      &call.operation, &call.access.remote, &packed_request,
		      &call.access.ssh_key, &call.access.known_hosts,
		      &revisions, &current, &call.timeout, &call.object,
		      &call.path, &call.line_ends);

	g_autoptr(request_t) request =
		packed_request ? request_from_variant(packed_request) : NULL;
	call.access.request = request;
	call.access.ssh_key = or_null(call.access.ssh_key);
	call.access.known_hosts = or_null(call.access.known_hosts);
	call.revisions = revisions;
	call.current = current;
	return handler(job, &call, fd, error);
}
