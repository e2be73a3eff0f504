#include "fetch/protocol/lockfile.h"

#include "base/digest.h"
#include "base/error.h"
#include "base/git_ref.h"
#include "base/text.h"
#include "base/url.h"
#include "base/version.h"

#include <string.h>

#define FORMAT 1
#define HEADER                                                                             \
	"# Written by \"chartfs lock\". Each entry has a chart, its source, the version\n" \
	"# as written, the version that this came to, and its digest or commit.\n"

/* What helm's --devel stands for. */
#define ANY_PRERELEASE ">0.0.0-0"

enum field {
	FIELD_NAME,
	FIELD_SOURCE,
	FIELD_WANTED,
	FIELD_VERSION,
	FIELD_PIN,
	FIELD_COUNT,
};

/* Every spelling of a URL gives one source, which holds no secret. */
static char *source_of(const char *url)
{
	g_autofree char *identity = url_identity(url, NULL);

	return url_redact(identity ?: url);
}

/* A registry's chart may have its tag or digest in its name. */
static char *wanted_by(const struct request *request, const char *reference)
{
	if (*reference == '@' && request->version && *request->version)
		return g_strconcat(request->version, reference, NULL);
	if (*reference)
		return g_strdelimit(g_strdup(reference + 1), "_", '+');
	if (request->version && *request->version)
		return g_strdup(request->version);
	return g_strdup(request->devel ? ANY_PRERELEASE : "");
}

static struct lock_entry *allocate(void)
{
	struct lock_entry *entry = g_new0(struct lock_entry, 1);

	entry->parts = lockfile_new();
	return entry;
}

struct lock_entry *lock_entry_new(const struct request *request)
{
	struct lock_entry *entry = allocate();
	size_t length = url_kind(request->repository) == URL_OCI
				? strcspn(request->name, ":@")
				: strlen(request->name);

	entry->name = g_strndup(request->name, length);
	entry->source = source_of(request->repository);
	entry->wanted = g_strstrip(g_strdelimit(
		wanted_by(request, request->name + length), "\t\n\v\f\r", ' '));
	return entry;
}

static struct lock_entry *copy_without_parts(const struct lock_entry *entry)
{
	struct lock_entry *copy = allocate();

	copy->name = g_strdup(entry->name);
	copy->source = g_strdup(entry->source);
	copy->wanted = g_strdup(entry->wanted);
	copy->version = g_strdup(entry->version);
	copy->pin = g_strdup(entry->pin);
	copy->line = entry->line;
	return copy;
}

static void add_parts(struct lock_entry *entry, const GPtrArray *parts)
{
	for (unsigned i = 0; i < parts->len; i++)
		lockfile_add(entry->parts, copy_without_parts(parts->pdata[i]),
			     NULL);
}

struct lock_entry *lock_entry_copy(const struct lock_entry *entry)
{
	struct lock_entry *copy = copy_without_parts(entry);

	add_parts(copy, entry->parts);
	return copy;
}

void lock_entry_add_part(struct lock_entry *entry,
			 const struct lock_entry *part)
{
	lockfile_add(entry->parts, copy_without_parts(part), NULL);
	add_parts(entry, part->parts);
}

void lock_entry_free(struct lock_entry *entry)
{
	if (!entry)
		return;
	g_free(entry->name);
	g_free(entry->source);
	g_free(entry->wanted);
	g_free(entry->version);
	g_free(entry->pin);
	g_ptr_array_unref(entry->parts);
	g_free(entry);
}

const char *lock_entry_commit(const struct lock_entry *entry)
{
	return g_str_has_prefix(entry->pin, LOCK_COMMIT)
		       ? entry->pin + strlen(LOCK_COMMIT)
		       : NULL;
}

static int compare_keys(const struct lock_entry *a, const struct lock_entry *b)
{
	return strcmp(a->name, b->name)
		       ?: strcmp(a->source, b->source)
				  ?: strcmp(a->wanted, b->wanted);
}

static bool same_line(const struct lock_entry *a, const struct lock_entry *b)
{
	return g_str_equal(a->version, b->version) &&
	       g_str_equal(a->pin, b->pin);
}

bool lock_entry_agrees(const struct lock_entry *a, const struct lock_entry *b)
{
	bool same = same_line(a, b) && a->parts->len == b->parts->len;

	for (unsigned i = 0; same && i < a->parts->len; i++)
		same = compare_keys(a->parts->pdata[i], b->parts->pdata[i]) ==
			       0 &&
		       same_line(a->parts->pdata[i], b->parts->pdata[i]);
	return same;
}

GPtrArray *lockfile_new(void)
{
	return g_ptr_array_new_with_free_func((GDestroyNotify)lock_entry_free);
}

/* The entry at a position, if there is one and it has this name. */
static const struct lock_entry *named_at(const GPtrArray *lock,
					 unsigned position, const char *name)
{
	const struct lock_entry *entry =
		position < lock->len ? lock->pdata[position] : NULL;

	return entry && g_str_equal(entry->name, name) ? entry : NULL;
}

/* Where the entries with this name start, or would. */
static unsigned first_named(const GPtrArray *lock, const char *name)
{
	unsigned low = 0;

	for (unsigned high = lock->len; low < high;) {
		unsigned middle = low + (high - low) / 2;
		const struct lock_entry *entry = lock->pdata[middle];

		if (strcmp(entry->name, name) < 0)
			low = middle + 1;
		else
			high = middle;
	}
	return low;
}

static bool contradicts(const struct lock_entry *a, const struct lock_entry *b)
{
	if (compare_keys(a, b) == 0)
		return !lock_entry_agrees(a, b);

	/* A branch may have moved between two entries, with no new version. */
	return url_kind(a->source) != URL_GIT &&
	       g_str_equal(a->source, b->source) &&
	       g_str_equal(a->version, b->version) &&
	       !g_str_equal(a->pin, b->pin);
}

bool lockfile_add(GPtrArray *lock, struct lock_entry *taken, GError **error)
{
	g_autoptr(lock_entry_t) entry = taken;
	unsigned first = first_named(lock, entry->name);
	unsigned position = first;
	const struct lock_entry *other;

	for (unsigned i = first; (other = named_at(lock, i, entry->name));
	     i++) {
		if (contradicts(entry, other))
			return fail(
				error, CHARTFS_ERROR_INVALID,
				"%.80s is locked to %.80s %s, and also to %.80s %s",
				entry->name, entry->version, entry->pin,
				other->version, other->pin);
		if (compare_keys(entry, other) == 0)
			return true;
		position += compare_keys(entry, other) > 0;
	}
	g_ptr_array_insert(lock, (int)position, g_steal_pointer(&entry));
	return true;
}

static bool has_source(const struct lock_entry *entry,
		       const struct lock_entry *key)
{
	return !key->source || g_str_equal(entry->source, key->source);
}

const struct lock_entry *lockfile_get(const GPtrArray *lock,
				      const struct lock_entry *key)
{
	const struct lock_entry *entry;

	for (unsigned i = first_named(lock, key->name);
	     (entry = named_at(lock, i, key->name)); i++)
		if (has_source(entry, key) &&
		    g_str_equal(entry->wanted, key->wanted))
			return entry;
	return NULL;
}

const struct lock_entry *lockfile_find(const GPtrArray *lock,
				       const struct lock_entry *key)
{
	const struct lock_entry *entry = lockfile_get(lock, key);
	if (entry || !version_is_pinned(key->wanted))
		return entry;

	for (unsigned i = first_named(lock, key->name);
	     (entry = named_at(lock, i, key->name)); i++)
		if (has_source(entry, key) &&
		    g_str_equal(entry->version, key->wanted))
			return entry;
	return NULL;
}

void lockfile_apply(const GPtrArray *lock, const GError *fault,
		    struct request *request)
{
	if (!lock) {
		request->lock.fault = g_strdup(fault->message);
		return;
	}

	g_autoptr(lock_entry_t) key = lock_entry_new(request);
	const struct lock_entry *entry = lockfile_find(lock, key);
	request->lock.entry = entry ? lock_entry_format(entry) : NULL;
	request->lock.is_missing = !entry;
}

static void append_word(GString *out, const char *word, bool always_quoted)
{
	/* The reader gives a meaning to some characters at a line's start. */
	if (!always_quoted && g_ascii_isalnum(*word) &&
	    !strpbrk(word, " \"'\\")) {
		g_string_append(out, word);
		return;
	}

	g_string_append_c(out, '"');
	for (const char *c = word; *c; c++) {
		if (strchr("\"\\", *c))
			g_string_append_c(out, '\\');
		g_string_append_c(out, *c);
	}
	g_string_append_c(out, '"');
}

static void append_line(GString *out, const struct lock_entry *entry)
{
	const char *const words[FIELD_COUNT] = { entry->name, entry->source,
						 entry->wanted, entry->version,
						 entry->pin };

	for (enum field field = 0; field < FIELD_COUNT; field++) {
		append_word(out, words[field], field == FIELD_WANTED);
		g_string_append_c(out, field == FIELD_PIN ? '\n' : ' ');
	}
}

char *lock_entry_format(const struct lock_entry *entry)
{
	GString *out = g_string_new(NULL);

	append_line(out, entry);
	for (unsigned i = 0; i < entry->parts->len; i++)
		append_line(g_string_append(out, "  + "),
			    entry->parts->pdata[i]);
	return g_string_free(out, false);
}

char *lockfile_format(const GPtrArray *lock)
{
	GString *out = g_string_new(HEADER "format " G_STRINGIFY(FORMAT) "\n");

	/* git merges two changes only if an unchanged line lies between them.
	 */
	for (unsigned i = 0; i < lock->len; i++) {
		g_autofree char *lines = lock_entry_format(lock->pdata[i]);

		g_string_append_printf(out, "\n%s", lines);
	}
	return g_string_free(out, false);
}

static bool is_pin(const char *pin, enum url_kind kind)
{
	if (kind == URL_GIT)
		return g_str_has_prefix(pin, LOCK_COMMIT) &&
		       git_ref_is_commit_id(pin + strlen(LOCK_COMMIT));
	return g_str_has_prefix(pin, LOCK_DIGEST) &&
	       digest_parse(pin, &(struct digest){ 0 }, NULL);
}

/* To a registry, a version that is no range is a tag, and stands for itself. */
static bool fits(const struct lock_entry *entry)
{
	return *entry->version &&
	       (!*entry->wanted || g_str_equal(entry->version, entry->wanted) ||
		version_satisfies(entry->version, entry->wanted));
}

/* No error quotes the line, in which someone may have typed a password. */
static struct lock_entry *read_entry(char **words, GError **error)
{
	if (g_strv_length(words) != FIELD_COUNT)
		return fail_null(error, CHARTFS_ERROR_INVALID,
				 "an entry has %d words, and this line has %u",
				 FIELD_COUNT, g_strv_length(words));
	for (char **word = words; *word; word++)
		if (text_has_control(*word))
			return fail_null(error, CHARTFS_ERROR_INVALID,
					 "a word holds a control character");

	g_autofree char *identity = url_identity(words[FIELD_SOURCE], NULL);
	enum url_kind kind = url_kind(words[FIELD_SOURCE]);
	if (!identity || kind == URL_UNSUPPORTED)
		return fail_null(
			error, CHARTFS_ERROR_INVALID,
			"the source is not an http, https, oci or git+ URL");

	g_autoptr(lock_entry_t) entry = allocate();
	entry->name = g_strdup(words[FIELD_NAME]);
	entry->source = url_redact(identity);
	entry->wanted = g_strdup(words[FIELD_WANTED]);
	entry->version = g_strdup(words[FIELD_VERSION]);
	entry->pin = g_ascii_strdown(words[FIELD_PIN], -1);
	if (!is_pin(entry->pin, kind))
		return fail_null(
			error, CHARTFS_ERROR_INVALID, "the last word is not %s",
			kind == URL_GIT ? LOCK_COMMIT " and 40 hex digits"
					: LOCK_DIGEST " and 64 hex digits");
	if (!fits(entry))
		return fail_null(error, CHARTFS_ERROR_INVALID,
				 "version \"%.80s\" does not satisfy \"%.80s\"",
				 entry->version, entry->wanted);
	return g_steal_pointer(&entry);
}

struct parser {
	GPtrArray *lock;
	bool has_format;
	unsigned line;
	struct lock_entry *latest; /* is added once all its parts are read */
};

static bool read_format(struct parser *parser, char **words, GError **error)
{
	uint64_t format;

	if (g_strv_length(words) != 2 ||
	    g_ascii_strcasecmp(words[0], "format") != 0 ||
	    !g_ascii_string_to_unsigned(words[1], 10, 1, G_MAXINT, &format,
					NULL))
		return fail(error, CHARTFS_ERROR_INVALID,
			    "a lock starts with the line \"format %d\"",
			    FORMAT);
	if (format > FORMAT)
		return fail(error, CHARTFS_ERROR_INVALID,
			    "format %s needs a later release of chartfs",
			    words[1]);
	parser->has_format = true;
	return true;
}

static bool add_latest(struct parser *parser, GError **error)
{
	unsigned line = parser->latest ? parser->latest->line : 0;

	if (!parser->latest ||
	    lockfile_add(parser->lock, g_steal_pointer(&parser->latest), error))
		return true;
	parser->line = line;
	return false;
}

static bool read_part(struct parser *parser, char **words, GError **error)
{
	if (!parser->latest || !lock_entry_commit(parser->latest))
		return fail(error, CHARTFS_ERROR_INVALID,
			    "a line with \"+\" must follow a chart from git");

	struct lock_entry *part = read_entry(words, error);
	return part && lockfile_add(parser->latest->parts, part, error);
}

static bool read_line(struct parser *parser, const char *line, GError **error)
{
	g_auto(GStrv) words = NULL;

	if (!*line || *line == '#')
		return true;
	if (strspn(line, "<|=>") >= strlen("======="))
		return fail(error, CHARTFS_ERROR_INVALID,
			    "a merge conflict has not been resolved");
	if (!g_utf8_validate(line, -1, NULL))
		return fail(error, CHARTFS_ERROR_INVALID, "this is not UTF-8");
	if (!g_shell_parse_argv(line, NULL, &words, NULL))
		return fail(error, CHARTFS_ERROR_INVALID,
			    "a quote is not closed");
	if (!parser->has_format)
		return read_format(parser, words, error);
	if (*line == '+' && g_str_equal(words[0], "+"))
		return read_part(parser, words + 1, error);
	if (!add_latest(parser, error))
		return false;

	parser->latest = read_entry(words, error);
	if (parser->latest)
		parser->latest->line = parser->line;
	return parser->latest != NULL;
}

static GPtrArray *parse(const char *path, const char *text, bool needs_format,
			GError **error)
{
	g_autoptr(GPtrArray) lock = lockfile_new();
	g_auto(GStrv) lines = g_strsplit(text, "\n", -1);
	struct parser parser = { lock, .has_format = !needs_format };
	bool valid = true;

	while (valid && lines[parser.line])
		valid = read_line(&parser, g_strstrip(lines[parser.line++]),
				  error);
	if (valid && !parser.has_format) {
		parser.line = 1;
		valid = read_format(&parser, (char *[]){ NULL }, error);
	}
	if (valid && add_latest(&parser, error))
		return g_steal_pointer(&lock);
	lock_entry_free(parser.latest);
	g_prefix_error(error, "%s:%u: ", path, parser.line);
	return NULL;
}

/* The number of the line that holds the first NUL. */
static unsigned line_of_nul(const char *data, size_t size)
{
	unsigned line = 1;

	for (size_t i = 0; i < size && data[i]; i++)
		line += data[i] == '\n';
	return line;
}

GPtrArray *lockfile_parse(const char *path, GBytes *bytes, GError **error)
{
	size_t size;
	const char *data = g_bytes_get_data(bytes, &size) ?: "";
	g_autofree char *text = text_decode(data, size);

	return text ? parse(path, text, true, error)
		    : fail_null(error, CHARTFS_ERROR_INVALID,
				"%s:%u: this is not text", path,
				line_of_nul(data, size));
}

GPtrArray *lockfile_read(const char *path, GError **error)
{
	g_autoptr(GBytes) bytes = text_read_bytes(path, error);

	return bytes ? lockfile_parse(path, bytes, error) : NULL;
}

struct lock_entry *lock_entry_parse(const char *text, GError **error)
{
	g_autoptr(GPtrArray) lock = parse("a lock's entry", text, false, error);

	if (lock && lock->len != 1)
		return fail_null(error, CHARTFS_ERROR_INVALID,
				 "a lock's entry is malformed");
	return lock ? g_ptr_array_steal_index(lock, 0) : NULL;
}
