#include "cli/render/command.h"

#include "base/error.h"
#include "base/text.h"
#include "fetch/protocol/inspect_call.h"

#include <string.h>

#define MAX_FILES 256

enum flag_role {
	FLAG_SWITCH,
	FLAG_CRDS, /* a switch too */
	FLAG_TEXT,
	FLAG_NAMESPACE,
	FLAG_NAME_TEMPLATE,
	FLAG_REPO, /* its last value must be "" */
	FLAG_VALUES,
	FLAG_SET_FILE,
	FLAG_DROPPED, /* names a place that only downloads use */
};

/* Any flag that reaches a cluster, the network or another program is absent. */
static const struct flag {
	const char *command; /* NULL for a global flag */
	const char *const *names;
	enum flag_role role;
} flags[] = {
	{ NULL, WORDS("--namespace", "-n"), FLAG_NAMESPACE },
	{ NULL, WORDS("--kube-context"), FLAG_TEXT },
	/* It is not dropped, since Helm 3 must reject it. */
	{ NULL, WORDS("--content-cache"), FLAG_TEXT },
	{ NULL,
	  WORDS("--registry-config", "--repository-cache",
		"--repository-config"),
	  FLAG_DROPPED },
	{ "template",
	  WORDS("--create-namespace", "--devel", "--disable-openapi-validation",
		"--generate-name", "-g", "--insecure-skip-tls-verify",
		"--is-upgrade", "--no-hooks", "--pass-credentials",
		"--plain-http", "--release-name", "--render-subchart-notes",
		"--skip-crds", "--skip-schema-validation", "--skip-tests"),
	  FLAG_SWITCH },
	{ "template", WORDS("--include-crds"), FLAG_CRDS },
	{ "template",
	  WORDS("--api-versions", "-a", "--kube-version", "--password", "--set",
		"--set-json", "--set-literal", "--set-string", "--show-only",
		"-s", "--username", "--version"),
	  FLAG_TEXT },
	{ "template", WORDS("--name-template"), FLAG_NAME_TEMPLATE },
	{ "template", WORDS("--repo"), FLAG_REPO },
	{ "template", WORDS("--values", "-f"), FLAG_VALUES },
	{ "template", WORDS("--set-file"), FLAG_SET_FILE },
	{ "version", WORDS("--client", "-c", "--short"), FLAG_SWITCH },
	{ "version", WORDS("--template"), FLAG_TEXT },
};

struct parser {
	struct render_command *command;
	char **word;
	const char *name; /* of the command, once it has come */
	struct render_word *last_operand;
	unsigned files;
	bool has_repo;
};

#define refuse(error, ...) fail(error, CHARTFS_ERROR_INVALID, __VA_ARGS__)

static void word_free(void *data)
{
	struct render_word *word = data;

	g_free(word->text);
	g_bytes_unref(word->content);
	g_free(word);
}

static struct render_word *add_word(struct parser *parser, enum word_kind kind,
				    const char *text)
{
	struct render_word *word = g_new0(struct render_word, 1);

	word->kind = kind;
	word->text = g_strdup(text);
	g_ptr_array_add(parser->command->words, word);
	return word;
}

/* Helm trims a path, and tries it as a URL. */
static bool is_plain_path(const char *path)
{
	return *path && *path != '-' && g_ascii_isgraph(*path) &&
	       g_ascii_isgraph(path[strlen(path) - 1]) &&
	       !text_has_control(path) && !g_str_has_prefix(path, "//") &&
	       !strpbrk(path, ":%\"\\{}");
}

/* item is PATH, or for --set-file KEY=PATH. */
static bool add_file(struct parser *parser, const struct flag *flag,
		     const char *item, GError **error)
{
	const char *name = flag->names[0];
	bool has_key = flag->role == FLAG_SET_FILE;
	size_t key_length = has_key ? strcspn(item, "=") + 1 : 0;
	g_autofree char *key = g_strndup(item, key_length);

	if (key_length > strlen(item) || g_str_has_suffix(key, "\\=") ||
	    !is_plain_path(item + key_length))
		return refuse(error,
			      "%s names something other than a plain path",
			      name);
	if (++parser->files > MAX_FILES)
		return refuse(error, "its arguments name too many files");

	g_autofree char *text = g_strconcat(name, "=", key, NULL);
	struct render_word *word =
		add_word(parser, has_key ? WORD_SET_FILE : WORD_VALUES, text);
	word->content = render_read_file(item + key_length, error);
	return word->content != NULL;
}

static bool add_files(struct parser *parser, const struct flag *flag,
		      const char *list, GError **error)
{
	g_auto(GStrv) items = g_strsplit(list, ",", -1);

	for (char **item = items; *item; item++)
		if (!add_file(parser, flag, *item, error))
			return false;
	return true;
}

static const struct flag *find_flag(const char *name, const char *command)
{
	for (size_t i = 0; i < G_N_ELEMENTS(flags); i++)
		if ((!flags[i].command ||
		     g_strcmp0(flags[i].command, command) == 0) &&
		    g_strv_contains(flags[i].names, name))
			return &flags[i];
	return NULL;
}

static bool take_value(struct parser *parser, const struct flag *flag,
		       const char *value, GError **error)
{
	if (flag->role == FLAG_VALUES || flag->role == FLAG_SET_FILE)
		return add_files(parser, flag, value, error);
	if (flag->role == FLAG_REPO)
		parser->has_repo = *value;

	/* Unlike a chart's templates, this one may read the environment. */
	if (flag->role == FLAG_NAME_TEMPLATE && strstr(value, "{{"))
		return refuse(error, "--name-template has an action");
	if (flag->role == FLAG_NAMESPACE)
		parser->command->namespace = value;
	return true;
}

/* Reads the flag at the parser's word, and stops at the flag's last word. */
static bool read_flag(struct parser *parser, GError **error)
{
	char **first = parser->word;
	bool is_long = (*first)[1] == '-';
	size_t length = is_long ? strcspn(*first, "=") : strnlen(*first, 2);
	g_autofree char *name = g_strndup(*first, length);
	const char *rest = *first + length;
	const struct flag *flag = find_flag(name, parser->name);
	if (!flag || (!is_long && *rest))
		return refuse(error, "the flag %.40s is not understood", name);

	parser->command->prints_crds |= flag->role == FLAG_CRDS;
	if (flag->role != FLAG_SWITCH && flag->role != FLAG_CRDS) {
		const char *value = *rest ? rest + 1 : *++parser->word;

		/* Helm's first pass over its flags would take it for one. */
		if (!value || (!*rest && *value == '-'))
			return refuse(error, "%s has no plain value", name);
		if (!take_value(parser, flag, value, error))
			return false;
	}

	if (flag->role != FLAG_VALUES && flag->role != FLAG_SET_FILE &&
	    flag->role != FLAG_DROPPED)
		for (char **word = first; word <= parser->word; word++)
			add_word(parser, WORD_TEXT, *word);
	return true;
}

static bool is_command(const char *word)
{
	return g_strv_contains(WORDS("template", "version"), word);
}

static bool read_operand(struct parser *parser, GError **error)
{
	struct render_word *word = add_word(parser, WORD_TEXT, *parser->word);

	if (parser->name)
		parser->last_operand = word;
	else
		parser->name = *parser->word;
	return is_command(parser->name) ||
	       fail(error, CHARTFS_ERROR_DENIED, "it is another command");
}

static bool read_chart(struct parser *parser, GError **error)
{
	struct render_word *word = parser->last_operand;

	if (parser->has_repo)
		return refuse(error, "the chart is not on disk");
	if (!word || !is_plain_path(word->text))
		return refuse(error, "the chart is not named by a plain path");
	parser->command->chart = render_chart_read(word->text, error);
	word->kind = WORD_CHART;
	word->text[0] = '\0';
	return parser->command->chart != NULL;
}

static void compute_key(struct render_command *command)
{
	for (unsigned i = 0; i < command->words->len; i++) {
		const struct render_word *word = command->words->pdata[i];

		render_key_add_text(&command->key, "word", word->text);
		if (word->kind == WORD_CHART)
			render_key_add_key(&command->key, "chart",
					   &command->chart->key);
		if (word->content)
			render_key_add_bytes(&command->key, "file",
					     word->content);
	}
}

bool render_command_is_likely(char **argv)
{
	for (char **word = argv + 1; *word; word++)
		if (is_command(*word))
			return true;
	return false;
}

struct render_command *render_command_read(char **argv, GError **error)
{
	g_autoptr(render_command_t) command = g_new0(struct render_command, 1);
	struct parser parser = { .command = command };

	command->words = g_ptr_array_new_with_free_func(word_free);
	for (parser.word = argv + 1; *parser.word; parser.word++)
		if (!(**parser.word == '-' ? read_flag(&parser, error)
					   : read_operand(&parser, error)))
			return NULL;
	if (!parser.name)
		return fail_null(error, CHARTFS_ERROR_DENIED,
				 "it is no command");
	if (g_str_equal(parser.name, "template") && !read_chart(&parser, error))
		return NULL;
	compute_key(command);
	return g_steal_pointer(&command);
}

void render_command_free(struct render_command *command)
{
	g_ptr_array_unref(command->words);
	g_clear_pointer(&command->chart, render_chart_free);
	g_free(command);
}

static GVariant *variant_of(GBytes *bytes)
{
	return g_variant_new_from_bytes(G_VARIANT_TYPE_BYTESTRING, bytes, true);
}

static GVariant *describe_words(const struct render_command *command,
				enum word_kind kind)
{
	GVariantBuilder list;

	g_variant_builder_init(&list, G_VARIANT_TYPE_BYTESTRING_ARRAY);
	for (unsigned i = 0; i < command->words->len; i++) {
		const struct render_word *word = command->words->pdata[i];

		/* The key of --set-file is text as well. */
		if (kind == WORD_TEXT)
			g_variant_builder_add(&list, "^ay", word->text);
		else if (kind == word->kind)
			g_variant_builder_add_value(&list,
						    variant_of(word->content));
	}
	return g_variant_builder_end(&list);
}

GVariant *render_command_describe(const struct render_command *command)
{
	const struct render_chart *chart = command->chart;
	g_autoptr(GBytes) none = g_bytes_new(NULL, 0);
	GVariantBuilder files;

	g_variant_builder_init(&files, G_VARIANT_TYPE("a(ayay)"));
	for (unsigned i = 0; i < chart->files->len; i++) {
		const struct render_file *file = chart->files->pdata[i];

		if (file->content)
			g_variant_builder_add(&files, "(^ay@ay)", file->path,
					      variant_of(file->content));
	}
	return g_variant_new(RENDER_INPUTS_FORMAT, command->prints_crds,
			     describe_words(command, WORD_TEXT),
			     describe_words(command, WORD_VALUES),
			     describe_words(command, WORD_SET_FILE),
			     variant_of(chart->archive ?: none),
			     g_variant_builder_end(&files));
}
