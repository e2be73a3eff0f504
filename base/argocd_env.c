#include "base/argocd_env.h"

#include "base/path.h"

#include <glib.h>
#include <string.h>

#define PROJECT_VARIABLE "ARGOCD_APP_PROJECT_NAME"

static const char *value_of(char **environment, const char *name)
{
	return g_environ_getenv(environment, name) ?: "";
}

bool argocd_env_is_project(const char *text)
{
	size_t length = strspn(text, G_CSET_a_2_z G_CSET_DIGITS "-.");

	return length > 0 && length <= MAX_PROJECT_NAME && !text[length];
}

static const char *project_or_null(const char *text)
{
	return text && argocd_env_is_project(text) ? text : NULL;
}

const char *argocd_env_project(char **environment)
{
	return project_or_null(g_environ_getenv(environment, PROJECT_VARIABLE));
}

const char *argocd_env_own_project(void)
{
	return project_or_null(g_getenv(PROJECT_VARIABLE));
}

char *argocd_env_render(char **environment)
{
	const char *name = value_of(environment, "ARGOCD_APP_NAME");
	const char *revision = value_of(environment, "ARGOCD_APP_REVISION");
	if (!*name || !*revision)
		return NULL;

	/* An application may have several sources. */
	return g_strjoin("\n", name, revision,
			 value_of(environment, "ARGOCD_APP_SOURCE_REPO_URL"),
			 value_of(environment, "ARGOCD_APP_SOURCE_PATH"), NULL);
}

static bool is_in(char **environment, const char *variable, const char *home,
		  const char *name)
{
	g_autofree char *path = g_build_filename(home, name, NULL);

	return g_str_equal(value_of(environment, variable), path);
}

/* Argo CD points these variables into one temporary directory, helmNNN. */
bool argocd_env_is_for_helm(char **environment)
{
	g_autofree char *home =
		g_path_get_dirname(value_of(environment, "HELM_CONFIG_HOME"));

	return g_str_has_prefix(path_name(home), "helm") &&
	       is_in(environment, "HELM_CONFIG_HOME", home, "config") &&
	       is_in(environment, "XDG_CONFIG_HOME", home, "config") &&
	       is_in(environment, "XDG_CACHE_HOME", home, "cache");
}

/* Argo CD removes the proxy variables, and sets all three in lower case. */
const char *argocd_env_secret_proxy(char **environment)
{
	const char *proxy = value_of(environment, "http_proxy");
	bool has_form =
		*proxy &&
		g_str_equal(proxy, value_of(environment, "https_proxy")) &&
		g_environ_getenv(environment, "no_proxy") &&
		!g_environ_getenv(environment, "HTTP_PROXY") &&
		!g_environ_getenv(environment, "HTTPS_PROXY") &&
		!g_environ_getenv(environment, "NO_PROXY");

	return has_form && (*value_of(environment, "ARGOCD_APP_NAME") ||
			    argocd_env_is_for_helm(environment))
		       ? proxy
		       : NULL;
}
