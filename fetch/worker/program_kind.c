#include "fetch/worker/program_kind.h"

#include "base/path.h"

static bool is_helm(const char *path)
{
	return path_contains("helm.sh/helm", path) ||
	       path_contains("k8s.io/helm", path);
}

static bool is_argocd(const char *path)
{
	return path_contains("github.com/argoproj/argo-cd", path);
}

/* version is NULL to accept any. */
static bool depends_on(const struct go_buildinfo *info,
		       bool (*matches)(const char *path), const char *version)
{
	for (unsigned i = 0; i < info->dependencies->len; i++) {
		const struct go_module *module = info->dependencies->pdata[i];
		if (matches(module->path) &&
		    (!version || g_str_equal(module->version, version)))
			return true;
	}
	return false;
}

static bool is_built_from(const struct go_buildinfo *info,
			  bool (*matches)(const char *path))
{
	/* Distributions build without modules, which leaves only a package. */
	if (matches(info->main_module) || matches(info->package))
		return true;

	/* "go build FILE.go" lists the file's own module as a dependency. */
	return g_str_equal(info->package, "command-line-arguments") &&
	       depends_on(info, matches, "(devel)");
}

enum program_kind program_kind_of(const struct go_buildinfo *info)
{
	if (!info)
		return PROGRAM_NO_MODULES;
	if (is_built_from(info, is_helm))
		return PROGRAM_HELM;
	if (is_built_from(info, is_argocd))
		return PROGRAM_ARGOCD;
	if (depends_on(info, is_helm, NULL))
		return PROGRAM_EMBEDS_HELM;

	/* A fork that has renamed the module still has Helm's layout. */
	return g_str_has_suffix(info->package, "/cmd/helm") ? PROGRAM_HELM
							    : PROGRAM_OTHER;
}
