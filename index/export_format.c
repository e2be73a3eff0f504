#include "index/export_format.h"

#include "base/error.h"
#include "base/json.h"
#include "base/path.h"

#include <string.h>

#define RECORD_FORMAT "{ss ss ss ss ss ss ss ss ss sb sb sI so}"
#define CHOICE_FORMAT "{ss sI sb}"
#define PACKS "objects/pack/pack-"

struct bundle *bundle_new(void)
{
	struct bundle *bundle = g_new0(struct bundle, 1);

	bundle->entries = g_ptr_array_new_with_free_func(
		(GDestroyNotify)catalog_entry_free);
	bundle->mirrors = g_ptr_array_new_with_free_func(
		(GDestroyNotify)mirror_dir_close);
	return bundle;
}

void bundle_free(struct bundle *bundle)
{
	g_ptr_array_unref(bundle->entries);
	g_ptr_array_unref(bundle->mirrors);
	g_free(bundle->salt);
	g_free(bundle);
}

bool bundle_carries(const char *path)
{
	if (!g_str_has_prefix(path, PACKS))
		return g_str_equal(path, "HEAD") ||
		       g_str_equal(path, "packed-refs");

	path += strlen(PACKS);
	path += strspn(path, "0123456789abcdef");
	return g_str_equal(path, ".pack") || g_str_equal(path, ".idx");
}

static json_t *format_entry(const struct catalog_entry *entry)
{
	const struct record *record = entry->record;
	json_t *choices = json_array();

	for (unsigned i = 0; i < entry->choices->len; i++) {
		const struct choice *choice =
			&g_array_index(entry->choices, struct choice, i);

		json_array_append_new(choices,
				      json_pack(CHOICE_FORMAT, "wish",
						choice->wish, "checked",
						(json_int_t)choice->checked,
						"stale", choice->stale));
	}
	return json_pack(RECORD_FORMAT, "source", record->source, "name",
			 record->name, "version", record->version, "url",
			 record->url, "file_name", record->file_name, "digest",
			 digest_hex(&record->digest).text, "stamp",
			 record->stamp, "gate", record->gate, "gate_scope",
			 record->gate_scope, "private", record->is_private,
			 "vouched", record->vouched, "confirmed",
			 (json_int_t)record->confirmed, "choices", choices);
}

GBytes *bundle_format(const struct bundle *bundle, GError **error)
{
	json_t *charts = json_array();
	json_t *mirrors = json_array();
	json_auto_t *contents =
		json_pack("{si ss? so so}", "format", BUNDLE_FORMAT, "salt",
			  bundle->salt, "charts", charts, "mirrors", mirrors);
	int failed = 0;

	for (unsigned i = 0; i < bundle->entries->len; i++)
		failed |= json_array_append_new(
			charts, format_entry(bundle->entries->pdata[i]));
	for (unsigned i = 0; i < bundle->mirrors->len; i++) {
		const struct mirror_dir *mirror = bundle->mirrors->pdata[i];

		failed |= json_array_append_new(
			mirrors, json_pack("{ss ss}", "url", mirror->url,
					   "scope", mirror->scope));
	}
	if (failed)
		return fail_null(error, CHARTFS_ERROR_INVALID,
				 "a name in the cache is not UTF-8");
	return json_write(contents);
}

static bool parse_choice(struct catalog_entry *entry, json_t *object)
{
	struct choice choice;
	json_int_t checked;
	int stale;

	if (json_unpack(object, CHOICE_FORMAT, "wish", &choice.wish, "checked",
			&checked, "stale", &stale) != 0)
		return false;
	choice.checked = checked;
	choice.stale = stale;
	catalog_entry_add(entry, &choice);
	return true;
}

static bool parse_entry(struct bundle *bundle, json_t *object)
{
	struct record record;
	const char *digest;
	int is_private, vouched;
	json_int_t confirmed;
	json_t *choices;

	if (json_unpack(object, RECORD_FORMAT, "source", &record.source, "name",
			&record.name, "version", &record.version, "url",
			&record.url, "file_name", &record.file_name, "digest",
			&digest, "stamp", &record.stamp, "gate", &record.gate,
			"gate_scope", &record.gate_scope, "private",
			&is_private, "vouched", &vouched, "confirmed",
			&confirmed, "choices", &choices) != 0 ||
	    !digest_parse(digest, &record.digest, NULL) ||
	    !path_is_name(record.file_name))
		return false;
	record.is_private = is_private;
	record.vouched = vouched;
	record.confirmed = confirmed;

	struct catalog_entry *entry = catalog_entry_new(record_copy(&record));
	g_ptr_array_add(bundle->entries, entry);
	for (size_t i = 0; i < json_array_size(choices); i++)
		if (!parse_choice(entry, json_array_get(choices, i)))
			return false;
	return true;
}

static bool parse_mirror(struct bundle *bundle, json_t *object)
{
	const char *url, *scope;

	if (json_unpack(object, "{ss ss}", "url", &url, "scope", &scope) != 0 ||
	    strchr(url, '\n') || strchr(scope, '\n'))
		return false;

	struct mirror_dir mirror = { .url = g_strdup(url),
				     .scope = g_strdup(scope),
				     .lease = -1 };
	g_ptr_array_add(bundle->mirrors, g_memdup2(&mirror, sizeof(mirror)));
	return true;
}

static bool parse_each(struct bundle *bundle, json_t *list,
		       bool (*parse)(struct bundle *, json_t *))
{
	for (size_t i = 0; i < json_array_size(list); i++)
		if (!parse(bundle, json_array_get(list, i)))
			return false;
	return json_is_array(list);
}

struct bundle *bundle_parse(GBytes *text, GError **error)
{
	json_auto_t *contents =
		json_read_object(BUNDLE_CONTENTS_NAME, text, error);
	if (!contents)
		return NULL;

	json_int_t format = json_integer_value(json_member(contents, "format"));
	if (format > BUNDLE_FORMAT)
		return fail_null(error, CHARTFS_ERROR_INVALID,
				 "it has format %" JSON_INTEGER_FORMAT
				 ", and this chartfs knows only format %d",
				 format, BUNDLE_FORMAT);

	g_autoptr(bundle_t) bundle = bundle_new();
	struct digest salt;
	bundle->salt = g_strdup(json_member_text(contents, "salt"));
	if (format < 1 ||
	    (bundle->salt && !digest_parse(bundle->salt, &salt, NULL)) ||
	    !parse_each(bundle, json_member(contents, "charts"), parse_entry) ||
	    !parse_each(bundle, json_member(contents, "mirrors"), parse_mirror))
		return fail_null(error, CHARTFS_ERROR_CORRUPT,
				 BUNDLE_CONTENTS_NAME " is malformed");
	return g_steal_pointer(&bundle);
}
