#include "fetch/worker/auth/project_use.h"

#include "base/error.h"

void project_use_clear(struct project_use *use)
{
	g_clear_pointer(&use->withheld, g_free);
}

void project_use_grant(const struct job *job)
{
	if (job->project_use)
		job->project_use->used = true;
}

void project_use_withhold(const struct job *job, const char *rule,
			  const char *project)
{
	struct project_use *use = job->project_use;

	if (!use || use->withheld)
		return;
	if (project) {
		use->withheld = g_strdup_printf(
			"%s, and this build is for project %s", rule, project);
		use->fix =
			"give this build's project a Secret of its own, or add it to for-project";
	} else {
		use->withheld = g_strdup_printf(
			"%s, and this build's project is unknown: it has no "
			"ARGOCD_APP_PROJECT_NAME, or the mount is blind",
			rule);
		use->fix =
			"set ARGOCD_APP_PROJECT_NAME for a command, or shareProcessNamespace for a sidecar; Argo CD never tells its own helm the project";
	}
}

void project_use_explain(const struct project_use *use, GError *error)
{
	if (!error || !use->withheld)
		return;

	g_autofree char *message = error->message;
	error->message = g_strdup_printf("%s; %s", message, use->withheld);
	if (error_step(error) == STEP_LOGIN)
		error_replace_fix(error, use->fix);
}
