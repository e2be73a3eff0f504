#include "cli/mount/blindness.h"

const char *const blindness_costs[] = {
	"dependencies named @name need helm-repositories or argocd-secrets in the config",
	"a Secret that has a project, or a section that has for-project, serves nobody",
	"--dependency-update is not noticed",
	"programs that embed Helm without its directory loader, and those that show-charts-to names, get no charts",
	"in a git work tree, a chart can be read by its path only between a build and the next git command",
	NULL,
};

static json_int_t count_of(json_t *callers, const char *key)
{
	return json_integer_value(json_object_get(callers, key));
}

char *blindness_describe(json_t *mount)
{
	json_t *callers = json_object_get(mount, "callers");
	const char *reason = json_member_text(callers, "reason");
	if (!reason)
		return NULL;

	return g_strdup_printf("%s is blind%s: %s",
			       json_member_text(mount, "path")
				       ?: "a private mount",
			       count_of(callers, "identified_requests") > 0
				       ? " to some callers"
				       : "",
			       reason);
}
