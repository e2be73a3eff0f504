#include "cli/common/options.h"

#include "base/log.h"
#include "base/path.h"
#include "base/text.h"
#include "cli/common/completion.h"
#include "cli/common/driver_caches.h"
#include "cli/common/locations.h"

#include <errno.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define GO_ON (-1) /* no exit status */

struct options options_new(const char *cache, const char *config)
{
	return (struct options){ .cache = locations_cache(cache),
				 .config = locations_config(config) };
}

struct options options_from_environment(void)
{
	struct options options = options_new(NULL, NULL);

	/* One source's missing Secret must not cost the others their cache. */
	options.files_may_be_missing = true;
	return options;
}

static GOptionContext *context_new(const struct usage *usage,
				   const GOptionEntry *flags)
{
	GOptionContext *context = g_option_context_new(usage->operands);
	g_autofree char *example =
		g_strdup_printf("Example:\n  %s\n", usage->example);

	g_option_context_set_summary(context, usage->summary);
	g_option_context_set_description(context, example);
	g_option_context_set_strict_posix(context, usage->wraps);
	g_option_context_add_main_entries(context, flags, NULL);
	return context;
}

/* GLib leaves "--" among the operands if one after it looks like a flag. */
static char **take_operands(char **arguments, bool wraps)
{
	g_autoptr(GStrvBuilder) operands = g_strv_builder_new();
	bool literal = false;

	for (char **next = arguments; *next; next++) {
		if (!literal && strcmp(*next, "--") == 0) {
			literal = true;
			continue;
		}
		literal |= wraps;
		g_strv_builder_add(operands, *next);
	}
	return g_strv_builder_end(operands);
}

/* Joins two tables of flags, of which the first may be NULL. */
static GOptionEntry *join_flags(const GOptionEntry *own,
				const GOptionEntry *common)
{
	GArray *flags = g_array_new(true, true, sizeof(GOptionEntry));

	for (; own && own->long_name; own++)
		g_array_append_vals(flags, own, 1);
	for (; common->long_name; common++)
		g_array_append_vals(flags, common, 1);
	return (GOptionEntry *)(void *)g_array_free(flags, false);
}

/* The name of the flag that word is a misspelling of, or NULL. */
static const char *nearest_flag(const GOptionEntry *flags, const char *word)
{
	const char *start = word + strspn(word, "-");
	g_autofree char *name = g_strndup(start, strcspn(start, "="));
	g_autoptr(GPtrArray) names =
		g_ptr_array_new_null_terminated(0, NULL, true);

	g_ptr_array_add(names, "help");
	for (; flags->long_name; flags++)
		if (!(flags->flags & G_OPTION_FLAG_HIDDEN))
			g_ptr_array_add(names, (char *)flags->long_name);
	return text_nearest(name, (const char *const *)names->pdata);
}

static int parse_failed(const GError *error, const GOptionEntry *flags,
			char **arguments)
{
	/* Only GLib's message says which word it did not know. */
	if (g_error_matches(error, G_OPTION_ERROR,
			    G_OPTION_ERROR_UNKNOWN_OPTION))
		for (char **word = arguments; *word; word++) {
			g_autofree char *ending = g_strconcat(" ", *word, NULL);
			if (!g_str_has_suffix(error->message, ending))
				continue;

			const char *nearest = nearest_flag(flags, *word);
			if (!nearest)
				return usage_error("unknown option %s", *word);
			return usage_error(
				"unknown option %s (did you mean --%s?)", *word,
				nearest);
		}
	return usage_error("%c%s", g_ascii_tolower(error->message[0]),
			   error->message + 1);
}

static int check_operands(const struct usage *usage, char **operands)
{
	int count = (int)g_strv_length(operands);

	if (count < usage->min_operands)
		return usage_error("expected %s", usage->operands);
	if (usage->max_operands >= 0 && count > usage->max_operands)
		return usage_error("unexpected argument \"%s\"",
				   operands[usage->max_operands]);
	return GO_ON;
}

/* Returns GO_ON, or the status to exit with. */
static int parse(const struct usage *usage, int argc, char **argv,
		 struct options *options)
{
	g_autofree char *name = g_strconcat("chartfs ", argv[0], NULL);
	g_set_prgname(name);

	g_autofree char *cache = NULL;
	g_autofree char *config = NULL;
	gboolean json = false;
	const GOptionEntry common[] = {
		{ "cache", 0, 0, G_OPTION_ARG_FILENAME, &cache,
		  "The cache directory (CHARTFS_CACHE)", "DIR" },
		{ "config", 0, 0, G_OPTION_ARG_FILENAME, &config,
		  "The config file, or \"\" for none (CHARTFS_CONFIG)",
		  "FILE" },
		{ usage->reports ? "json" : NULL, 0, 0, G_OPTION_ARG_NONE,
		  &json, "Report as JSON", NULL },
		G_OPTION_ENTRY_NULL,
	};
	g_autofree GOptionEntry *flags = join_flags(usage->entries, common);
	if (argc > 2 && g_str_equal(argv[1], COMPLETION_FLAG)) {
		completion_answer(usage, flags, argv + 2);
		return EXIT_SUCCESS;
	}

	g_autoptr(GOptionContext) context = context_new(usage, flags);
	g_autoptr(GError) error = NULL;
	if (!g_option_context_parse(context, &argc, &argv, &error))
		return parse_failed(error, flags, argv + 1);

	*options = options_new(cache, config);
	options->cache_given = cache != NULL;
	options->config_given = config != NULL;
	options->json = json;
	options->operands = take_operands(argv + 1, usage->wraps);
	return check_operands(usage, options->operands);
}

struct options options_parse(const struct usage *usage, int argc, char **argv)
{
	struct options options = { 0 };
	int status = parse(usage, argc, argv, &options);

	if (status != GO_ON) {
		options_clear(&options);
		exit(status);
	}
	return options;
}

void options_clear(struct options *options)
{
	g_clear_pointer(&options->cache, g_free);
	g_clear_pointer(&options->config, g_free);
	g_clear_pointer(&options->operands, g_strfreev);
}

void options_default_to_here(struct options *options)
{
	if (options->operands[0])
		return;
	g_strfreev(options->operands);
	options->operands = g_strdupv((char *[]){ ".", NULL });
}

struct engine *options_open_engine(const struct options *options, bool offline,
				   enum slow_transfers slow_transfers,
				   GError **error)
{
	const struct engine_options settings = {
		.cache = options->cache,
		.config = options->config,
		.offline = offline,
		.ambient_credentials = true,
		.slow_transfers = slow_transfers,
		.files.may_be_missing = options->files_may_be_missing,
	};

	return driver_caches_enter(options->cache, error)
		       ? engine_new(&settings, error)
		       : NULL;
}

int usage_error(const char *format, ...)
{
	va_list args;
	va_start(args, format);
	g_autofree char *message = g_strdup_vprintf(format, args);
	va_end(args);

	log_error("%s; see \"%s --help\"", message, g_get_prgname());
	return EXIT_USAGE;
}

int command_failed(const GError *error)
{
	log_error("%s", error->message);
	return EXIT_FAILURE;
}
