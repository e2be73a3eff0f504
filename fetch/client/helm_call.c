#include "fetch/client/helm_call.h"

#include "base/argocd_env.h"

char **helm_call_list_repositories(struct engine *engine, GError **error)
{
	g_autoptr(GVariant) reply =
		engine_ask(engine, CALL_REPOSITORIES, g_variant_new("()"),
			   "a(ayay)", NULL, error);
	if (!reply)
		return NULL;

	size_t count = g_variant_n_children(reply);
	char **list = g_new0(char *, 2 * count + 1);
	for (size_t i = 0; i < count; i++)
		g_variant_get_child(reply, i, "(^ay^ay)", &list[2 * i],
				    &list[2 * i + 1]);
	return list;
}

static GVariant *wrap(GBytes *bytes)
{
	return bytes ? g_variant_new_from_bytes(G_VARIANT_TYPE_BYTESTRING,
						bytes, true)
		     : NULL;
}

char *helm_call_compose_lock(struct engine *engine, GBytes *chart_yaml,
			     GBytes *requirements, const char *const *versions,
			     const char **file_name, GError **error)
{
	g_autoptr(GVariant) reply =
		engine_ask(engine, CALL_LOCK,
			   g_variant_new(LOCK_CALL_FORMAT, wrap(chart_yaml),
					 wrap(requirements), versions,
					 argocd_env_own_project()),
			   "(bay)", NULL, error);
	if (!reply)
		return NULL;

	gboolean is_v1;
	char *text;
	g_variant_get(reply, "(b^ay)", &is_v1, &text);
	*file_name = is_v1 ? "requirements.lock" : "Chart.lock";
	return text;
}
