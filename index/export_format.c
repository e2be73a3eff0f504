#include "index/export_format.h"

#include "base/error.h"
#include "base/json.h"
#include "base/log.h"
#include "base/path.h"

#include <string.h>

#define RECORD_FORMAT "{ss ss ss ss ss ss ss ss ss sb sb sI so}"
#define SELECTION_FORMAT "{ss sI sb}"
#define INDEX_FORMAT "{ss ss sI}"
#define PACKS "objects/pack/pack-"

static void export_index_clear(void *data)
{
	struct export_index *index = data;

	g_bytes_unref(index->bytes);
}

struct export_contents *export_contents_new(void)
{
	struct export_contents *contents = g_new0(struct export_contents, 1);

	contents->entries = g_ptr_array_new_with_free_func(
		(GDestroyNotify)chart_db_entry_free);
	contents->mirrors = g_ptr_array_new_with_free_func(
		(GDestroyNotify)mirror_dir_close);
	contents->indexes =
		g_array_new(false, false, sizeof(struct export_index));
	g_array_set_clear_func(contents->indexes, export_index_clear);
	contents->signatures = json_array();
	contents->states = g_ptr_array_new_with_free_func(g_free);
	return contents;
}

void export_contents_free(struct export_contents *contents)
{
	g_ptr_array_unref(contents->entries);
	g_ptr_array_unref(contents->mirrors);
	g_ptr_array_unref(contents->states);
	g_array_unref(contents->indexes);
	json_decref(contents->signatures);
	g_free(contents->salt);
	g_free(contents);
}

bool export_carries(const char *path)
{
	if (!g_str_has_prefix(path, PACKS))
		return g_str_equal(path, "HEAD") ||
		       g_str_equal(path, "packed-refs");

	path += strlen(PACKS);
	path += strspn(path, "0123456789abcdef");
	return g_str_equal(path, ".pack") || g_str_equal(path, ".idx");
}

static json_t *format_entry(const struct chart_db_entry *entry)
{
	const struct record *record = entry->record;
	json_t *selections = json_array();

	for (unsigned i = 0; i < entry->selections->len; i++) {
		const struct cached_selection *selection = &g_array_index(
			entry->selections, struct cached_selection, i);

		json_array_append_new(selections,
				      json_pack(SELECTION_FORMAT, "wish",
						selection->spec, "checked",
						(json_int_t)selection->checked,
						"stale", selection->stale));
	}
	return json_pack(RECORD_FORMAT, "source", record->source, "name",
			 record->name, "version", record->version, "url",
			 record->url, "file_name", record->file_name, "digest",
			 digest_hex(&record->digest).text, "stamp",
			 record->advertised_digest, "gate", record->second_url,
			 "gate_scope", record->second_scope, "private",
			 record->is_private, "vouched", record->digest_verified,
			 "confirmed", (json_int_t)record->confirmed, "choices",
			 selections);
}

static json_t *format_indexes(const GArray *indexes)
{
	json_t *list = json_array();

	for (unsigned i = 0; i < indexes->len; i++) {
		const struct export_index *index =
			&g_array_index(indexes, struct export_index, i);

		json_array_append_new(
			list, json_pack(INDEX_FORMAT, "key",
					digest_hex(&index->key).text, "digest",
					digest_hex(&index->digest).text,
					"checked", (json_int_t)index->checked));
	}
	return json_pack("{si so}", "format", EXPORT_INDEXES_FORMAT, "files",
			 list);
}

GBytes *export_contents_format(const struct export_contents *contents,
			       GError **error)
{
	json_t *charts = json_array();
	json_t *mirrors = json_array();
	json_auto_t *json =
		json_pack("{si ss? so so so}", "format", EXPORT_FORMAT, "salt",
			  contents->salt, "charts", charts, "mirrors", mirrors,
			  "indexes", format_indexes(contents->indexes));
	int failed = 0;

	for (unsigned i = 0; i < contents->entries->len; i++) {
		json_t *chart = format_entry(contents->entries->pdata[i]);
		json_t *signatures = json_array_get(contents->signatures, i);

		if (json_is_object(signatures))
			json_object_set(chart, "signatures", signatures);
		failed |= json_array_append_new(charts, chart);
	}
	for (unsigned i = 0; i < contents->mirrors->len; i++) {
		const struct mirror_dir *mirror = contents->mirrors->pdata[i];
		g_autofree char *state = mirror_dir_read_state(mirror);
		/* The name of a ref need not be UTF-8. */
		g_autofree char *escaped =
			state ? g_strescape(state, NULL) : NULL;

		failed |= json_array_append_new(
			mirrors,
			json_pack("{ss ss ss*}", "url", mirror->url, "scope",
				  mirror->scope, "state", escaped));
	}
	if (failed)
		return fail_null(error, CHARTFS_ERROR_INVALID,
				 "a name in the cache is not UTF-8");
	return json_write(json);
}

static bool parse_selection(struct chart_db_entry *entry, json_t *object)
{
	struct cached_selection selection;
	json_int_t checked;
	int stale;

	if (json_unpack(object, SELECTION_FORMAT, "wish", &selection.spec,
			"checked", &checked, "stale", &stale) != 0)
		return false;
	selection.checked = checked;
	selection.stale = stale;
	chart_db_entry_add(entry, &selection);
	return true;
}

static bool parse_entry(struct export_contents *contents, json_t *object)
{
	struct record record;
	const char *digest;
	int is_private, digest_verified;
	json_int_t confirmed;
	json_t *selections;

	if (json_unpack(object, RECORD_FORMAT, "source", &record.source, "name",
			&record.name, "version", &record.version, "url",
			&record.url, "file_name", &record.file_name, "digest",
			&digest, "stamp", &record.advertised_digest, "gate",
			&record.second_url, "gate_scope", &record.second_scope,
			"private", &is_private, "vouched", &digest_verified,
			"confirmed", &confirmed, "choices", &selections) != 0 ||
	    !digest_parse(digest, &record.digest, NULL) ||
	    !path_is_name(record.file_name))
		return false;
	record.is_private = is_private;
	record.digest_verified = digest_verified;
	record.confirmed = confirmed;

	struct chart_db_entry *entry = chart_db_entry_new(record_copy(&record));
	g_ptr_array_add(contents->entries, entry);
	json_array_append(contents->signatures,
			  json_object_get(object, "signatures") ?: json_null());
	for (size_t i = 0; i < json_array_size(selections); i++)
		if (!parse_selection(entry, json_array_get(selections, i)))
			return false;
	return true;
}

static bool parse_mirror(struct export_contents *contents, json_t *object)
{
	const char *url, *scope, *state = NULL;

	if (json_unpack(object, "{ss ss s?s}", "url", &url, "scope", &scope,
			"state", &state) != 0 ||
	    strchr(url, '\n') || strchr(scope, '\n'))
		return false;

	struct mirror_dir mirror = { .url = g_strdup(url),
				     .scope = g_strdup(scope),
				     .lease = -1 };
	g_ptr_array_add(contents->mirrors, g_memdup2(&mirror, sizeof(mirror)));
	g_ptr_array_add(contents->states, state ? g_strcompress(state) : NULL);
	return true;
}

static bool parse_index(struct export_contents *contents, json_t *object)
{
	struct export_index index = { 0 };
	const char *key, *digest;
	json_int_t checked;

	if (json_unpack(object, INDEX_FORMAT, "key", &key, "digest", &digest,
			"checked", &checked) != 0 ||
	    !digest_parse(key, &index.key, NULL) ||
	    !digest_parse(digest, &index.digest, NULL) || checked < 0)
		return false;
	index.checked = checked;
	g_array_append_val(contents->indexes, index);
	return true;
}

static bool parse_each(struct export_contents *contents, json_t *list,
		       bool (*parse)(struct export_contents *, json_t *))
{
	for (size_t i = 0; i < json_array_size(list); i++)
		if (!parse(contents, json_array_get(list, i)))
			return false;
	return json_is_array(list);
}

/* The charts are of use without the indexes, which early exports lack. */
static bool parse_indexes(struct export_contents *contents, json_t *indexes)
{
	json_int_t format = json_integer_value(json_member(indexes, "format"));

	if (format > EXPORT_INDEXES_FORMAT)
		log_warning(
			"passing over the export's indexes, whose format is newer than this chartfs");
	return !indexes || format > EXPORT_INDEXES_FORMAT ||
	       (format > 0 &&
		parse_each(contents, json_member(indexes, "files"),
			   parse_index));
}

struct export_contents *export_contents_parse(GBytes *text, GError **error)
{
	json_auto_t *json = json_read_object(EXPORT_CONTENTS_NAME, text, error);
	if (!json)
		return NULL;

	json_int_t format = json_integer_value(json_member(json, "format"));
	if (format > EXPORT_FORMAT)
		return fail_null(error, CHARTFS_ERROR_INVALID,
				 "it has format %" JSON_INTEGER_FORMAT
				 ", and this chartfs knows only format %d",
				 format, EXPORT_FORMAT);

	g_autoptr(export_contents_t) contents = export_contents_new();
	struct digest salt;
	contents->salt = g_strdup(json_member_text(json, "salt"));
	if (format < 1 ||
	    (contents->salt && !digest_parse(contents->salt, &salt, NULL)) ||
	    !parse_each(contents, json_member(json, "charts"), parse_entry) ||
	    !parse_each(contents, json_member(json, "mirrors"), parse_mirror) ||
	    !parse_indexes(contents, json_member(json, "indexes")))
		return fail_null(error, CHARTFS_ERROR_CORRUPT,
				 EXPORT_CONTENTS_NAME " is malformed");
	return g_steal_pointer(&contents);
}
