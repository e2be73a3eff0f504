#include "base/config_value.h"

#include "base/argocd_env.h"
#include "base/config.h"
#include "base/error.h"
#include "base/log.h"
#include "base/proxy_rules.h"
#include "base/text.h"
#include "base/url.h"

#include <errno.h>
#include <string.h>
#include <unistd.h>

/* Far above any real value, and far below where arithmetic overflows. */
#define MAX_QUANTITY 1e18

struct unit {
	const char *name;
	double factor;
};

static const struct unit no_units[] = { { "", 1 }, { 0 } };

static const struct unit time_units[] = {
	{ "ms", G_TIME_SPAN_MILLISECOND }, { "s", G_TIME_SPAN_SECOND },
	{ "m", G_TIME_SPAN_MINUTE },	   { "h", G_TIME_SPAN_HOUR },
	{ "d", G_TIME_SPAN_DAY },	   { 0 },
};

static const struct unit size_units[] = {
	{ "", 1 },	  { "b", 1 },	     { "k", 0x1p10 }, { "ki", 0x1p10 },
	{ "kb", 0x1p10 }, { "kib", 0x1p10 }, { "m", 0x1p20 }, { "mi", 0x1p20 },
	{ "mb", 0x1p20 }, { "mib", 0x1p20 }, { "g", 0x1p30 }, { "gi", 0x1p30 },
	{ "gb", 0x1p30 }, { "gib", 0x1p30 }, { "t", 0x1p40 }, { "ti", 0x1p40 },
	{ "tb", 0x1p40 }, { "tib", 0x1p40 }, { 0 },
};

/* Reads a number and its unit, and moves *text past them. */
static bool read_term(const char **text, const struct unit *units, double *out)
{
	size_t length = strspn(*text, G_CSET_DIGITS ".");
	g_autofree char *digits = g_strndup(*text, length);
	char *end = NULL;
	double number = g_ascii_strtod(digits, &end);
	if (length == 0 || *end)
		return false;

	*text += length + strspn(*text + length, " ");
	length = strspn(*text, G_CSET_a_2_z G_CSET_A_2_Z);
	g_autofree char *name = g_ascii_strdown(*text, (gssize)length);
	while (units->name && !g_str_equal(units->name, name))
		units++;

	*text += length + strspn(*text + length, " ");
	*out = number * units->factor;
	return units->name && (units->factor > 1 || !strchr(digits, '.'));
}

static bool parse_quantity(const char *text, const struct unit *units,
			   uint64_t *out)
{
	double total = 0;

	/* Zero needs no unit. Only durations add up, as in "1h30m". */
	if (g_str_equal(text, "0"))
		text = "";
	while (*text) {
		double term = 0;
		if (!read_term(&text, units, &term) ||
		    (*text && units != time_units))
			return false;
		total += term;
	}
	if (total > MAX_QUANTITY)
		return false;
	*out = (uint64_t)total;
	return true;
}

static bool store_quantity(const struct setting *setting, void *field,
			   const char *value, GError **error)
{
	const struct unit *units = no_units;
	const char *expected = "a whole number";
	if (setting->kind == SETTING_SIZE) {
		units = size_units;
		expected = "a size such as 500M or 5G";
	} else if (setting->kind == SETTING_DURATION) {
		units = time_units;
		expected = "a duration such as 45s, 10m or 1h30m";
	}

	uint64_t quantity = 0;
	if (!parse_quantity(value, units, &quantity))
		return fail(error, CHARTFS_ERROR_INVALID, "expected %s",
			    expected);
	if (quantity == 0 && !setting->may_be_zero)
		return fail(error, CHARTFS_ERROR_INVALID,
			    "must be more than zero");
	memcpy(field, &quantity, sizeof(quantity));
	return true;
}

static bool store_flag(bool *field, const char *value, GError **error)
{
	static const char *const words[] = { "false", "true", "no", "yes",
					     "off",   "on",   "0",  "1" };

	for (size_t i = 0; i < G_N_ELEMENTS(words); i++) {
		if (g_ascii_strcasecmp(value, words[i]) == 0) {
			*field = i % 2;
			return true;
		}
	}
	return fail(error, CHARTFS_ERROR_INVALID, "expected true or false");
}

static bool store_permission(enum permission *field, const char *value,
			     GError **error)
{
	bool granted = false;
	if (!store_flag(&granted, value, error))
		return false;
	*field = granted ? PERMISSION_GRANTED : PERMISSION_REFUSED;
	return true;
}

static bool store_choice(const struct setting *setting, bool *field,
			 const char *value, GError **error)
{
	*field = g_ascii_strcasecmp(value, setting->words[1]) == 0;
	if (!*field && g_ascii_strcasecmp(value, setting->words[0]) != 0)
		return fail(error, CHARTFS_ERROR_INVALID, "expected %s or %s",
			    setting->words[0], setting->words[1]);
	return true;
}

static char *parse_url(const char *value, GError **error)
{
	g_autoptr(url_t) url = url_parse(value, error);
	if (!url)
		return NULL;
	if (url->user)
		return fail_null(
			error, CHARTFS_ERROR_INVALID,
			"give this URL's user and password in a [source] section of its own");
	return url_identity(value, error);
}

static bool store_registry(char **field, const char *value, GError **error)
{
	if (url_kind(value) != URL_OCI)
		return fail(error, CHARTFS_ERROR_INVALID,
			    "expected an oci:// URL");
	*field = parse_url(value, error);
	return *field != NULL;
}

static bool store_proxy(char **field, const char *value, GError **error)
{
	*field = proxy_url_normalise(value, error);
	return *field &&
	       (proxy_url_has_known_scheme(value) ||
		fail(error, CHARTFS_ERROR_INVALID,
		     "expected the scheme http, https, socks5 or socks5h"));
}

static char *parse_host(const char *value, GError **error)
{
	if (!no_proxy_entry_is_valid(value))
		return fail_null(
			error, CHARTFS_ERROR_INVALID,
			"expected hosts such as example.com, .example.com:8443, 10.0.0.0/8 or *");
	return g_strdup(value);
}

static char *parse_remote(const char *value, GError **error)
{
	/* A valid pattern matches itself with each "*" filled in. */
	g_autofree char *example = g_strdelimit(g_strdup(value), "*", 'x');
	if (!url_matches_remote(value, example))
		return fail_null(
			error, CHARTFS_ERROR_INVALID,
			"expected a git remote such as https://git.example.com/team/*");
	return g_strdup(value);
}

static char *parse_project(const char *value, GError **error)
{
	g_autofree char *example = g_strdelimit(g_strdup(value), "*", 'x');
	if (!argocd_env_is_project(example))
		return fail_null(
			error, CHARTFS_ERROR_INVALID,
			"expected an Argo CD project's name in lower case, such as team-a or team-*");
	return g_strdup(value);
}

static char *parse_program(const char *value, GError **error)
{
	if (g_path_is_absolute(value))
		return g_canonicalize_filename(value, NULL);
	if (strchr(value, '/'))
		return fail_null(
			error, CHARTFS_ERROR_INVALID,
			"expected a program's name or its absolute path");
	return g_strdup(value);
}

static bool store_list(char ***field, const char *value,
		       char *(*parse)(const char *, GError **), GError **error)
{
	g_auto(GStrv) words = g_strsplit_set(value, " \t,", -1);

	for (char **word = words; *word; word++) {
		if (!**word)
			continue;
		char *item = parse(*word, error);
		if (!item)
			return false;

		size_t count = *field ? g_strv_length(*field) : 0;
		*field = g_renew(char *, *field, count + 2);
		(*field)[count] = item;
		(*field)[count + 1] = NULL;
	}
	return *field || fail(error, CHARTFS_ERROR_INVALID, "has no value");
}

static void store_file(struct named_file *field, const char *value,
		       const char *path, unsigned line)
{
	g_autofree char *absolute = g_canonicalize_filename(path, NULL);
	g_autofree char *directory = g_path_get_dirname(absolute);

	field->path =
		g_str_has_prefix(value, "~/")
			? g_build_filename(g_get_home_dir(), value + 2, NULL)
			: g_canonicalize_filename(value, directory);
	field->where = g_strdup_printf("%s:%u", path, line);
}

bool config_value_is_list(const struct setting *setting)
{
	return setting->kind == SETTING_URLS ||
	       setting->kind == SETTING_HOSTS ||
	       setting->kind == SETTING_REMOTES ||
	       setting->kind == SETTING_PROJECTS ||
	       setting->kind == SETTING_PROGRAMS;
}

bool config_value_store(const struct setting *setting, void *object,
			const char *value, const char *path, unsigned line,
			GError **error)
{
	void *field = G_STRUCT_MEMBER_P(object, setting->offset);

	if (!*value)
		return fail(error, CHARTFS_ERROR_INVALID, "has no value");
	switch (setting->kind) {
	case SETTING_FLAG:
		return store_flag(field, value, error);
	case SETTING_CHOICE:
		return store_choice(setting, field, value, error);
	case SETTING_PERMISSION:
		return store_permission(field, value, error);
	case SETTING_COUNT:
	case SETTING_SIZE:
	case SETTING_DURATION:
		return store_quantity(setting, field, value, error);
	case SETTING_REGISTRY:
		return store_registry(field, value, error);
	case SETTING_PROXY:
		return store_proxy(field, value, error);
	case SETTING_HOSTS:
		return store_list(field, value, parse_host, error);
	case SETTING_URLS:
		return store_list(field, value, parse_url, error);
	case SETTING_REMOTES:
		return store_list(field, value, parse_remote, error);
	case SETTING_PROJECTS:
		return store_list(field, value, parse_project, error);
	case SETTING_PROGRAMS:
		return store_list(field, value, parse_program, error);
	case SETTING_TEXT:
		*(char **)field = g_strdup(value);
		break;
	case SETTING_FILE:
	case SETTING_BINARY_FILE:
	case SETTING_DIRECTORY:
		store_file(field, value, path, line);
		break;
	}
	return true;
}

static bool check_file(const struct setting *setting,
		       const struct named_file *file, GError **error)
{
	g_autoptr(GError) cause = NULL;

	if (setting->kind == SETTING_FILE) {
		g_free(text_read(file->path, &cause));
	} else if (setting->kind == SETTING_BINARY_FILE) {
		g_bytes_unref(text_read_binary(file->path, &cause));
	} else {
		g_autoptr(GDir) directory = g_dir_open(file->path, 0, NULL);
		if (!directory)
			error_set_errno(&cause, "cannot read %s", file->path);
	}
	if (cause)
		return fail(error, CHARTFS_ERROR_INVALID, "%s: %s: %s",
			    file->where, setting->key, cause->message);
	return true;
}

static bool is_missing(const char *path)
{
	return access(path, F_OK) < 0 && errno == ENOENT;
}

static bool names_file(const struct setting *setting)
{
	return setting->kind == SETTING_FILE ||
	       setting->kind == SETTING_BINARY_FILE ||
	       setting->kind == SETTING_DIRECTORY;
}

bool config_values_check_files(const struct setting *table, const void *object,
			       const struct config_file_rules *rules,
			       GError **error)
{
	for (; table->key; table++) {
		if (!names_file(table))
			continue;
		const struct named_file *file =
			G_STRUCT_MEMBER_P(object, table->offset);
		if (!file->path)
			continue;
		if (rules->check &&
		    !rules->check(table->key, file->path, rules->data, error)) {
			g_prefix_error(error, "%s: ", file->where);
			return false;
		}
		if (rules->may_be_missing && is_missing(file->path))
			log_warning(
				"%s: %s: %s does not exist; fetches that need it fail until it does",
				file->where, table->key, file->path);
		else if (!check_file(table, file, error))
			return false;
	}
	return true;
}

void config_values_clear(const struct setting *table, void *object)
{
	for (; table->key; table++) {
		void *field = G_STRUCT_MEMBER_P(object, table->offset);
		if (names_file(table)) {
			g_free(((struct named_file *)field)->path);
			g_free(((struct named_file *)field)->where);
		} else if (table->kind == SETTING_TEXT ||
			   table->kind == SETTING_PROXY ||
			   table->kind == SETTING_REGISTRY) {
			g_free(*(char **)field);
		} else if (config_value_is_list(table)) {
			g_strfreev(*(char ***)field);
		}
	}
}
