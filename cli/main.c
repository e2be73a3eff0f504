/* The entry point: chooses a command, a helper program or the worker. */
#include "fetch/worker/main.h"
#include "base/log.h"
#include "base/text.h"
#include "cli/common/commands.h"
#include "cli/common/completion.h"
#include "cli/common/options.h"

#include <locale.h>
#include <stdio.h>
#include <string.h>

struct command {
	const char *name;
	int (*run)(int argc, char **argv);
	const char *summary;
};

static int command_help(int argc, char **argv);
static int command_version(int argc, char **argv);

#define ROW(name, summary) { #name, command_##name, summary },
static const struct command commands[] = { COMMANDS(ROW) ROW(
	help, "Describe a command") ROW(version, "Print the version"){ 0 } };

/* Other names that are accepted for a command. */
static const struct alias {
	const char *name;
	const char *command;
} aliases[] = {
	{ "umount", "unmount" },
	{ "-h", "help" },
	{ "--help", "help" },
	{ "--version", "version" },
	{ 0 },
};

/* What other tools call a command. These are only suggested. */
static const struct alias synonyms[] = {
	{ "list", "ls" },
	{ "rm", "evict" },
	{ "remove", "evict" },
	{ "delete", "evict" },
	{ "clean", "gc" },
	{ "prune", "gc" },
	{ "pull", "fetch" },
	{ "exec", "run" },
	{ "-v", "version" },
	{ "-V", "version" },
	{ 0 },
};

/* These are chosen by the name that the binary is run under. */
static const struct command programs[] = {
	{ "chartfs-helm", command_helm, NULL },
	{ "helm", command_helm, NULL },
	{ "git-remote-chartfs", command_git_remote, NULL },
	{ TRIM_NAME, command_trim, NULL },
	{ WORKER_NAME, worker_main, NULL },
	{ PROBE_NAME, probe_main, NULL },
	{ 0 },
};

static const struct command *find(const struct command *table, const char *name)
{
	for (; table->name; table++)
		if (strcmp(table->name, name) == 0)
			return table;
	return NULL;
}

static const char *find_alias(const struct alias *table, const char *name)
{
	for (; table->name; table++)
		if (strcmp(table->name, name) == 0)
			return table->command;
	return NULL;
}

static const struct command *find_command(const char *name)
{
	return find(commands, find_alias(aliases, name) ?: name);
}

static int unknown_command(const char *name)
{
	const char *names[G_N_ELEMENTS(commands)];
	for (size_t i = 0; i < G_N_ELEMENTS(commands); i++)
		names[i] = commands[i].name;

	const char *nearest =
		find_alias(synonyms, name)
			?: text_nearest(name + strspn(name, "-"), names);
	g_set_prgname("chartfs");
	if (nearest)
		return usage_error(
			"unknown command \"%s\" (did you mean \"%s\"?)", name,
			nearest);
	if (*name == '-')
		return usage_error("expected a command before %s", name);
	return usage_error("unknown command \"%s\"", name);
}

static void print_help(FILE *out)
{
	fputs("Usage: chartfs COMMAND [OPTION...]\n\n"
	      "A FUSE cache of Helm charts and git repositories.\n\n",
	      out);
	for (const struct command *next = commands; next->name; next++)
		fprintf(out, "  %-9s %s\n", next->name, next->summary);
	fputs("\n\"chartfs help COMMAND\" describes each.\n\n"
	      "Example:\n"
	      "  chartfs run -- kustomize build --enable-helm overlays/prod\n",
	      out);
}

static char **list_commands(const struct options *options G_GNUC_UNUSED,
			    const char *typed G_GNUC_UNUSED)
{
	char **names = g_new(char *, G_N_ELEMENTS(commands));

	for (size_t i = 0; i < G_N_ELEMENTS(commands); i++)
		names[i] = g_strdup(commands[i].name);
	return names;
}

static int command_help(int argc, char **argv)
{
	static const struct usage usage = {
		.operands = "[COMMAND]",
		.summary = "Describe COMMAND, or list them all.",
		.example = "chartfs help run",
		.max_operands = 1,
		.choices = list_commands,
	};
	g_auto(options_t) options = options_parse(&usage, argc, argv);
	if (!options.operands[0]) {
		print_help(stdout);
		return EXIT_SUCCESS;
	}

	const struct command *command = find_command(options.operands[0]);
	if (!command)
		return unknown_command(options.operands[0]);
	options_clear(&options);
	return command->run(
		2, (char *[]){ (char *)command->name, "--help", NULL });
}

static int command_version(int argc, char **argv)
{
	static const struct usage usage = {
		.summary = "Print the version of chartfs.",
		.example = "chartfs version",
	};
	g_auto(options_t) options = options_parse(&usage, argc, argv);

	puts(PACKAGE_STRING);
	return EXIT_SUCCESS;
}

/* Takes "--complete NAME WORD...", and runs "NAME --complete WORD...". */
static int complete(int argc, char **argv)
{
	const struct command *command = find_command(argv[1]);

	if (argc > 2 && command) {
		argv[0] = (char *)command->name;
		argv[1] = COMPLETION_FLAG;
		return command->run(argc, argv);
	}
	completion_begin_words();
	if (argc > 2)
		return EXIT_SUCCESS;

	for (const struct command *next = commands; next->name; next++)
		completion_offer(argv[1], next->name, next->summary);
	if (*argv[1] == '-') {
		completion_offer(argv[1], "--help", "List the commands");
		completion_offer(argv[1], "--version", "Print the version");
	}
	return EXIT_SUCCESS;
}

static int dispatch(int argc, char **argv)
{
	if (argc < 2) {
		print_help(stderr);
		return EXIT_USAGE;
	}
	if (argc > 2 && strcmp(argv[1], COMPLETION_FLAG) == 0)
		return complete(argc - 1, argv + 1);

	const struct command *command = find_command(argv[1]);
	if (!command)
		return unknown_command(argv[1]);
	argv[1] = (char *)command->name;
	return command->run(argc - 1, argv + 1);
}

int main(int argc, char **argv)
{
	/* Only the character set: messages and numbers stay the same. */
	setlocale(LC_CTYPE, "");

	g_autofree char *name = g_path_get_basename(argc > 0 ? argv[0] : "");
	const struct command *program = find(programs, name);
	int status = program ? program->run(argc, argv) : dispatch(argc, argv);

	if (fflush(stdout) != 0 || ferror(stdout)) {
		log_error("cannot write to standard output");
		return EXIT_FAILURE;
	}
	return status;
}
