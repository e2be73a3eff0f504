#include "cli/render/surroundings.h"

#include "base/error.h"
#include "base/text.h"

#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define SERVICE_ACCOUNT "/var/run/secrets/kubernetes.io/serviceaccount"

/* Argo CD and kustomize give each helm new ones. Only plugins matter there. */
static const char *const places[] = {
	"HELM_BIN",
	"HELM_CACHE_HOME",
	"HELM_CONFIG_HOME",
	"HELM_CONTENT_CACHE",
	"HELM_DATA_HOME",
	"HELM_PLUGINS",
	"HELM_REGISTRY_CONFIG",
	"HELM_REPOSITORY_CACHE",
	"HELM_REPOSITORY_CONFIG",
	NULL,
};

/* A chart cannot read a variable, so only helm's and its libraries' count. */
static bool is_relevant(const char *name)
{
	return (g_str_has_prefix(name, "HELM_") &&
		!g_strv_contains(places, name)) ||
	       g_str_has_prefix(name, "KUBERNETES_") ||
	       g_strv_contains(WORDS("GODEBUG", "POD_NAMESPACE", "TZ"), name);
}

/* These log, write a profile, or open a store of releases. */
static bool has_other_effects(const char *name, const char *value)
{
	if (g_str_equal(name, "HELM_DEBUG"))
		return !g_strv_contains(WORDS("", "0", "false"), value);
	if (g_str_equal(name, "HELM_DRIVER"))
		return !g_strv_contains(WORDS("", "configmap", "configmaps",
					      "secret", "secrets"),
					value);
	return g_str_has_prefix(name, "HELM_PPROF_") && *value;
}

static bool add_variables(struct render_key *key, GError **error)
{
	g_auto(GStrv) names = g_listenv();

	qsort(names, g_strv_length(names), sizeof(*names),
	      text_compare_elements);
	for (char **name = names; *name; name++) {
		const char *value = g_getenv(*name) ?: "";
		if (!is_relevant(*name))
			continue;
		if (has_other_effects(*name, value))
			return fail(error, CHARTFS_ERROR_INVALID, "%s is set",
				    *name);
		render_key_add_text(key, "variable", *name);
		render_key_add_text(key, "value", value);
	}
	return true;
}

/* A variable's value, or NULL if it is empty. */
static const char *setting(const char *name)
{
	const char *value = g_getenv(name);

	return value && *value ? value : NULL;
}

/* Sets *content to NULL if the file is missing, which is no error. */
static bool add_file(struct render_key *key, const char *label,
		     const char *path, GBytes **content, GError **error)
{
	g_autoptr(GError) cause = NULL;
	g_autoptr(GBytes) bytes = g_str_equal(path, "/dev/null")
					  ? g_bytes_new_static("", 0)
					  : render_read_file(path, &cause);

	if (!bytes && !error_is(cause, CHARTFS_ERROR_NOT_FOUND)) {
		g_propagate_error(error, g_steal_pointer(&cause));
		return false;
	}
	render_key_add_bytes(key, label, bytes);
	if (content)
		*content = g_steal_pointer(&bytes);
	return true;
}

/* Whether a kubeconfig has a key whose value is a path, in YAML or JSON. */
static bool names_files(const char *kubeconfig)
{
	for (const char *const *name =
		     WORDS("certificate-authority", "client-certificate",
			   "client-key", "tokenFile");
	     *name; name++)
		for (const char *at = kubeconfig; (at = strstr(at, *name));
		     at++)
			if (!g_str_has_prefix(at + strlen(*name), "-data"))
				return true;
	return false;
}

static bool add_kubeconfig(struct render_key *key, const char *path,
			   bool gives_namespace, GError **error)
{
	g_autoptr(GBytes) content = NULL;
	struct stat status;

	if (!add_file(key, "kubeconfig", path, &content, error))
		return false;

	/* Helm 3.14 warns of a file that others can read. */
	if (stat(path, &status) == 0 && status.st_mode & (S_IRGRP | S_IROTH)) {
		render_key_add_text(key, "readable", path);
		render_key_add(key, "mode", &status.st_mode,
			       sizeof(status.st_mode));
	}

	/* If one of those files is missing, helm ignores the namespace. */
	return !content || !gives_namespace ||
	       !names_files(g_bytes_get_data(content, NULL)) ||
	       fail(error, CHARTFS_ERROR_INVALID,
		    "there is no --namespace, and the kubeconfig names other "
		    "files");
}

static bool add_cluster(struct render_key *key,
			const struct render_command *command, GError **error)
{
	const char *namespace = command->namespace ?: setting("HELM_NAMESPACE");
	g_autofree char *own =
		g_build_filename(setting("HOME") ?: ".", ".kube/config", NULL);
	g_auto(GStrv) paths =
		setting("KUBECONFIG")
			? g_strsplit(setting("KUBECONFIG"), ":", -1)
			: g_strdupv((char *[]){ own, NULL });

	for (char **path = paths; *path; path++)
		if (!add_kubeconfig(key, *path,
				    command->chart &&
					    !(namespace && *namespace),
				    error))
			return false;
	if (!setting("KUBERNETES_SERVICE_HOST"))
		return true;

	bool has_token = access(SERVICE_ACCOUNT "/token", F_OK) == 0;
	render_key_add(key, "has token", &has_token, sizeof(has_token));
	return add_file(key, "namespace", SERVICE_ACCOUNT "/namespace", NULL,
			error);
}

static char *plugin_directories(void)
{
	if (g_getenv("HELM_PLUGINS"))
		return g_strdup(g_getenv("HELM_PLUGINS"));
	if (setting("HELM_DATA_HOME"))
		return g_build_filename(setting("HELM_DATA_HOME"), "plugins",
					NULL);
	if (setting("XDG_DATA_HOME"))
		return g_build_filename(setting("XDG_DATA_HOME"),
					"helm/plugins", NULL);
	return g_build_filename(setting("HOME") ?: ".",
				".local/share/helm/plugins", NULL);
}

/* Helm runs none for these commands, but loads the manifest of each. */
static bool add_plugins(struct render_key *key, const char *directory,
			GError **error)
{
	g_autoptr(GDir) listing = g_dir_open(directory, 0, NULL);
	g_autoptr(GPtrArray) paths = g_ptr_array_new_with_free_func(g_free);

	for (const char *name; listing && (name = g_dir_read_name(listing));)
		g_ptr_array_add(paths, g_build_filename(directory, name,
							"plugin.yaml", NULL));
	g_ptr_array_sort(paths, text_compare_elements);
	for (unsigned i = 0; i < paths->len; i++)
		if (!add_file(key, "plugin", paths->pdata[i], NULL, error))
			return false;
	return true;
}

bool render_surroundings_add(struct render_key *key,
			     const struct render_command *command,
			     GError **error)
{
	g_autofree char *list = plugin_directories();
	g_auto(GStrv) directories = g_strsplit(list, ":", -1);

	for (char **directory = directories; *directory; directory++)
		if (!add_plugins(key, *directory, error))
			return false;
	return add_variables(key, error) && add_cluster(key, command, error);
}
