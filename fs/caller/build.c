#include "fs/caller/build.h"

#include "base/argocd_env.h"
#include "fs/caller/helm_command.h"
#include "fs/caller/procfs.h"

#include <string.h>

/* The most wrapper scripts that may stand between kustomize and helm. */
#define MAX_WRAPPERS 8

/* kustomize gives each "helm template" a temporary file with such a name. */
static const char *find_kustomize_values(char **argv)
{
	for (char **word = argv; *word; word++)
		if (g_str_has_suffix(*word, "-kustomize-values.yaml"))
			return *word;
	return NULL;
}

/* A wrapper has the arguments that it passes on, and kustomize does not. */
static pid_t find_kustomize(pid_t helm, const char *values)
{
	pid_t process = helm;

	for (int i = 0; i <= MAX_WRAPPERS; i++) {
		pid_t itself, parent;
		procfs_find_process(process, &itself, &parent);

		g_auto(GStrv) argv =
			parent ? procfs_read_list(parent, "cmdline") : NULL;
		if (!argv)
			break;
		if (!g_strv_contains((const char **)argv, values))
			return parent;
		process = parent;
	}
	return helm;
}

static void identify_render(char **argv, char **environment,
			    struct build_facts *facts)
{
	/* Argo CD may run "kustomize edit" ahead of the build. */
	if (argv[0] && g_strcmp0(argv[1], "edit") == 0)
		return;

	g_autofree char *render = argocd_env_render(environment);
	facts->names_commit = render != NULL;
	if (!render && argocd_env_is_for_helm(environment))
		render = helm_command_release(argv);
	facts->is_render = render != NULL;
	if (render)
		facts->render = digest_of(render, strlen(render));
}

bool build_facts_read(pid_t process, struct build_facts *out)
{
	g_auto(GStrv) argv = procfs_read_list(process, "cmdline");
	g_auto(GStrv) environment = procfs_read_list(process, "environ");
	if (!argv || !environment)
		return false;

	const char *values = find_kustomize_values(argv);
	*out = (struct build_facts){
		.process = values ? find_kustomize(process, values) : process,
		.seen = g_get_real_time(),
	};
	identify_render(argv, environment, out);
	return true;
}
