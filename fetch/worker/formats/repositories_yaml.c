#include "fetch/worker/formats/repositories_yaml.h"

#include "base/error.h"
#include "fetch/worker/formats/yaml_field.h"
#include "fetch/worker/formats/yaml_tree.h"

#define FILE_NAME "repositories.yaml"
/* Helm never sets the file's time, so it stays at Go's zero. */
#define NEVER_GENERATED "0001-01-01T00:00:00Z"

/* Borrows the string under key. Leaves *out alone if that is null. */
static bool read_text(const struct value *map, const char *key, char **out,
		      GError **error)
{
	const struct value *value = value_get(map, key);
	if (value_is_null(value))
		return true;
	if (value->kind != VALUE_SCALAR ||
	    value_scalar_type(value) != SCALAR_STRING)
		return fail(error, CHARTFS_ERROR_INVALID,
			    FILE_NAME ":%u: %s must be a string", value->line,
			    key);
	*out = value->text;
	return true;
}

static struct helm_repository *read_entry(const struct value *entry,
					  GError **error)
{
	char *name = "", *url = "";
	struct login login = { 0 };

	if (!value_expect(entry, VALUE_MAP, FILE_NAME, "a repository", error) ||
	    !read_text(entry, "name", &name, error) ||
	    !read_text(entry, "url", &url, error) ||
	    !read_text(entry, "username", &login.username, error) ||
	    !read_text(entry, "password", &login.password, error) ||
	    !read_text(entry, "certFile", &login.cert_file, error) ||
	    !read_text(entry, "keyFile", &login.key_file, error) ||
	    !read_text(entry, "caFile", &login.ca_file, error) ||
	    !value_read_bool(entry, "insecure_skip_tls_verify", FILE_NAME,
			     &login.insecure, error) ||
	    !value_read_bool(entry, "pass_credentials_all", FILE_NAME,
			     &login.pass_credentials, error))
		return NULL;
	return helm_repository_new(name, url, &login);
}

static GPtrArray *read_entries(const struct value *root, GError **error)
{
	g_autoptr(GPtrArray) list = helm_repository_list_new();
	const GPtrArray *items;

	if ((!value_is_null(root) &&
	     !value_expect(root, VALUE_MAP, FILE_NAME, "the file", error)) ||
	    !value_read_list(root, "repositories", FILE_NAME, &items, error))
		return NULL;
	for (unsigned i = 0; i < items->len; i++) {
		struct helm_repository *next =
			read_entry(items->pdata[i], error);

		if (!next)
			return NULL;
		g_ptr_array_add(list, next);
	}
	return g_steal_pointer(&list);
}

GPtrArray *repositories_yaml_read(GBytes *bytes, const struct limits *limits,
				  GError **error)
{
	g_autoptr(yaml_tree_t) tree =
		yaml_tree_parse(FILE_NAME, bytes, limits, error);

	return tree ? read_entries(tree->root, error) : NULL;
}

static void append_switch(GString *out, const char *key, bool value)
{
	g_string_append_printf(out, "%s%s\n", key, value ? "true" : "false");
}

/* Helm sorts the keys. */
static bool append_entry(GString *out, const struct helm_repository *entry,
			 GError **error)
{
	const struct login *login = &entry->login;

	if (!yaml_field_append(out, "- caFile: ", login->ca_file, error) ||
	    !yaml_field_append(out, "  certFile: ", login->cert_file, error))
		return false;
	append_switch(out, "  insecure_skip_tls_verify: ", login->insecure);
	if (!yaml_field_append(out, "  keyFile: ", login->key_file, error) ||
	    !yaml_field_append(out, "  name: ", entry->name, error))
		return false;
	append_switch(out, "  pass_credentials_all: ", login->pass_credentials);
	return yaml_field_append(out, "  password: ", login->password, error) &&
	       yaml_field_append(out, "  url: ", entry->url, error) &&
	       yaml_field_append(out, "  username: ", login->username, error);
}

static bool append_header(GString *out, const struct value *root,
			  GError **error)
{
	char *api_version = "", *generated = NEVER_GENERATED;

	if (!read_text(root, "apiVersion", &api_version, error) ||
	    !read_text(root, "generated", &generated, error) ||
	    !yaml_field_append(out, "apiVersion: ", api_version, error) ||
	    !yaml_field_append(out, "generated: ", generated, error))
		return false;
	g_string_append(out, "repositories:\n");
	return true;
}

char *repositories_yaml_add(GBytes *bytes, const struct helm_repository *added,
			    const struct limits *limits, GError **error)
{
	g_autoptr(yaml_tree_t) tree =
		yaml_tree_parse(FILE_NAME, bytes, limits, error);
	g_autoptr(GPtrArray) list =
		tree ? read_entries(tree->root, error) : NULL;
	g_autoptr(GString) out = g_string_new(NULL);
	if (!list || !append_header(out, tree->root, error))
		return NULL;

	const struct helm_repository *replaced =
		helm_repository_find(list, added->name);
	for (unsigned i = 0; i < list->len; i++) {
		const struct helm_repository *entry = list->pdata[i];

		if (!append_entry(out, entry == replaced ? added : entry,
				  error))
			return NULL;
	}
	if (!replaced && !append_entry(out, added, error))
		return NULL;
	return g_string_free(g_steal_pointer(&out), false);
}
