/* Reads Helm's repositories.yaml. The longest matching URL wins. */
#include "base/config.h"
#include "base/error.h"
#include "base/text.h"
#include "base/url.h"
#include "fetch/worker/auth/providers.h"
#include "fetch/worker/formats/yaml_tree.h"

/* Returns the file's entries, which *document owns. */
static const GPtrArray *parse(const char *path, GBytes *text,
			      const struct limits *limits,
			      struct yaml_tree **document, GError **error)
{
	static const GPtrArray none;
	*document = yaml_tree_parse(path, text, limits, error);
	if (!*document)
		return NULL;

	const struct value *root = (*document)->root;
	const struct value *list = value_get(root, "repositories");
	if (root->kind == VALUE_SCALAR || root->kind == VALUE_LIST ||
	    (list && list->kind != VALUE_LIST && list->kind != VALUE_NULL))
		return fail_null(
			error, CHARTFS_ERROR_INVALID,
			"%s:%u: expected a list under \"repositories\"", path,
			list ? list->line : root->line);
	return list && list->kind == VALUE_LIST ? list->items : &none;
}

/* Helm writes "" for what was not given. */
static char *copy_field(const struct value *entry, const char *key)
{
	const char *text = value_get_text(entry, key);

	return text && *text ? g_strdup(text) : NULL;
}

static void read_entry(const struct value *entry, struct login *login)
{
	g_autoptr(url_t) url = url_parse(value_get_text(entry, "url"), NULL);
	g_autofree char *username = copy_field(entry, "username");
	g_autofree char *password = copy_field(entry, "password");

	if (username && password) {
		login->username = g_steal_pointer(&username);
		login->password = g_steal_pointer(&password);
	} else if (url->user) {
		login->username = g_strdup(url->user);
		login->password = g_strdup(url->password ? url->password : "");
	}
	login->cert_file = copy_field(entry, "certFile");
	login->key_file = copy_field(entry, "keyFile");
	login->ca_file = copy_field(entry, "caFile");
	login->insecure =
		value_is_true(value_get(entry, "insecure_skip_tls_verify"));
	login->pass_credentials =
		value_is_true(value_get(entry, "pass_credentials_all"));
}

bool helm_repositories_find(const struct job *job, const char *path,
			    const char *url, struct credential *found,
			    GError **error)
{
	g_autoptr(GBytes) text = text_read_bytes(path, error);
	g_autoptr(yaml_tree_t) document = NULL;
	const GPtrArray *entries =
		text ? parse(path, text, &job->config->limits, &document, error)
		     : NULL;
	if (!entries)
		return false;

	const struct value *best = NULL;
	for (size_t i = 0; i < entries->len; i++)
		if (url_is_closer_prefix(
			    url, value_get_text(entries->pdata[i], "url"),
			    value_get_text(best, "url")))
			best = entries->pdata[i];
	if (best)
		read_entry(best, &found->login);
	return true;
}

char **helm_repositories_list(const struct job *job, const char *path,
			      GError **error)
{
	g_autoptr(GBytes) text = text_read_bytes(path, error);

	return text ? helm_repositories_parse(path, text, &job->config->limits,
					      error)
		    : NULL;
}

char **helm_repositories_parse(const char *path, GBytes *text,
			       const struct limits *limits, GError **error)
{
	g_autoptr(yaml_tree_t) document = NULL;
	const GPtrArray *entries = parse(path, text, limits, &document, error);
	if (!entries)
		return NULL;

	g_autoptr(GStrvBuilder) list = g_strv_builder_new();
	for (size_t i = 0; i < entries->len; i++) {
		const char *name = value_get_text(entries->pdata[i], "name");
		const char *url = value_get_text(entries->pdata[i], "url");

		if (name && url && *url)
			g_strv_builder_add_many(list, name, url, NULL);
	}
	return g_strv_builder_end(list);
}
