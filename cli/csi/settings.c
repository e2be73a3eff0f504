#include "cli/csi/settings.h"

#include "base/config.h"
#include "base/config_value.h"
#include "base/error.h"
#include "base/text.h"

#include <string.h>

#define MAX_NAME_LENGTH 253
#define MAX_LABEL_LENGTH 63

bool is_dns_name(const char *text)
{
	size_t length = strspn(text, G_CSET_a_2_z G_CSET_DIGITS "-.");

	return g_ascii_isalnum(text[0]) && !text[length] &&
	       length <= MAX_NAME_LENGTH;
}

bool is_dns_label(const char *text)
{
	return is_dns_name(text) && !strchr(text, '.') &&
	       strlen(text) <= MAX_LABEL_LENGTH;
}

/* A mount's config lies in another directory, so paths are made absolute. */
static bool pin_file(char **lines, const char *key,
		     const struct named_file *file, GError **error)
{
	if (!file->path)
		return true;
	if (strpbrk(file->path, "\"\n"))
		return fail(error, CHARTFS_ERROR_INVALID,
			    "%s: the path may hold no quote or line break",
			    file->where);

	char **line = &lines[g_ascii_strtoull(strrchr(file->where, ':') + 1,
					      NULL, 10) -
			     1];
	g_free(*line);
	*line = g_strdup_printf("%s = \"%s\"", key, file->path);
	return true;
}

static bool check_no_credential(const char *key, const char *path G_GNUC_UNUSED,
				const void *data G_GNUC_UNUSED, GError **error)
{
	if (g_strv_contains(WORDS("ca-file", "known-hosts-file", "keyring",
				  "cosign-key"),
			    key))
		return true;
	return fail(error, CHARTFS_ERROR_INVALID,
		    "%s would serve every namespace; put it in a volume's "
		    "Secret instead",
		    key);
}

static bool check_sharable(const struct config *config, GError **error)
{
	if (config->shared)
		return fail(error, CHARTFS_ERROR_INVALID,
			    "%s: with \"shared\", one namespace could choose "
			    "another's charts; remove it",
			    config->path);
	if (config->credentials.known_hosts.path)
		return fail(error, CHARTFS_ERROR_INVALID,
			    "%s: put known-hosts-file in a [source] section, "
			    "or ssh_known_hosts in a volume's Secret",
			    config->credentials.known_hosts.where);
	return true;
}

bool settings_load_config(struct driver_settings *settings, const char *path,
			  GError **error)
{
	const struct config_file_rules rules = { .check = check_no_credential };
	g_autoptr(config_t) config = config_load_checked(path, &rules, error);
	if (!config || !check_sharable(config, error))
		return false;

	g_autofree char *text =
		text_decode(g_bytes_get_data(config->text, NULL),
			    g_bytes_get_size(config->text));
	g_auto(GStrv) lines = g_strsplit(text, "\n", -1);
	for (unsigned i = 0; i < config->sources->len; i++) {
		const struct source_config *source = config->sources->pdata[i];
		if (!pin_file(lines, "ca-file", &source->ca, error) ||
		    !pin_file(lines, "keyring", &source->keyring, error) ||
		    !pin_file(lines, "cosign-key", &source->cosign_key,
			      error) ||
		    !pin_file(lines, "known-hosts-file", &source->known_hosts,
			      error))
			return false;
	}

	/* Each mount gets a quota of its own, and no key may be set twice. */
	for (char **line = lines; *line; line++)
		if (g_regex_match_simple("^\\s*max-size\\s*=", *line,
					 G_REGEX_CASELESS | G_REGEX_RAW, 0))
			**line = '\0';

	settings->config = g_strjoinv("\n", lines);
	settings->default_quota = config->max_size;
	return true;
}

static bool add_namespace(struct driver_settings *settings, const char *item,
			  GError **error)
{
	static const struct setting size = { .kind = SETTING_SIZE,
					     .may_be_zero = true };
	g_auto(GStrv) parts = g_strsplit(item, "=", 2);
	uint64_t quota = settings->default_quota;

	if (!is_dns_label(parts[0]))
		return fail(error, CHARTFS_ERROR_INVALID,
			    "a namespace's name has only lower-case letters, "
			    "digits and \"-\"");
	if (settings_lists(settings, parts[0]))
		return fail(error, CHARTFS_ERROR_INVALID, "is listed twice");
	if (parts[1] &&
	    !config_value_store(&size, &quota, parts[1], NULL, 0, error))
		return false;
	g_hash_table_insert(settings->quotas, g_strdup(parts[0]),
			    g_memdup2(&quota, sizeof(quota)));
	return true;
}

bool settings_parse_namespaces(struct driver_settings *settings,
			       const char *list, GError **error)
{
	/* The list may come from a file, by way of a ConfigMap. */
	g_auto(GStrv) items = g_strsplit_set(
		list + text_bom_size(list, strlen(list)), ", \t\r\n", -1);

	settings->quotas = text_table_new();
	for (char **item = items; *item; item++) {
		if (**item && !add_namespace(settings, *item, error)) {
			g_prefix_error(error, "--namespaces: \"%s\": ", *item);
			return false;
		}
	}
	return g_hash_table_size(settings->quotas) > 0 ||
	       fail(error, CHARTFS_ERROR_INVALID,
		    "--namespaces takes a list such as argocd,ci=20G");
}

void settings_clear(struct driver_settings *settings)
{
	g_free(settings->node);
	g_free(settings->kubelet_dir);
	g_free(settings->pods_dir);
	g_free(settings->state_dir);
	g_free(settings->cache);
	g_free(settings->program);
	g_free(settings->config);
	g_clear_pointer(&settings->quotas, g_hash_table_unref);
}

bool settings_lists(const struct driver_settings *settings,
		    const char *namespace)
{
	return g_hash_table_contains(settings->quotas, namespace);
}

uint64_t settings_quota(const struct driver_settings *settings,
			const char *namespace)
{
	const uint64_t *quota =
		g_hash_table_lookup(settings->quotas, namespace);

	return quota ? *quota : settings->default_quota;
}
