/* The entry point: chooses a command, a helper program or the worker. */
#include "fetch/worker/main.h"
#include "base/log.h"
#include "cli/common/commands.h"
#include "cli/common/options.h"

#include <locale.h>
#include <stdio.h>
#include <string.h>

struct command {
	const char *name;
	int (*run)(int argc, char **argv);
	const char *summary;
};

#define ROW(name, summary) { #name, command_##name, summary },
static const struct command commands[] = { COMMANDS(ROW){ 0 } };

/* These are chosen by the name that the binary is run under. */
static const struct command programs[] = {
	{ "chartfs-helm", command_helm, NULL },
	{ "helm", command_helm, NULL },
	{ "git-remote-chartfs", command_git_remote, NULL },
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

static void print_help(FILE *out)
{
	fputs("Usage: chartfs COMMAND [OPTION...]\n\n"
	      "A FUSE cache of Helm charts and git repositories.\n\n",
	      out);
	for (const struct command *next = commands; next->name; next++)
		fprintf(out, "  %-9s %s\n", next->name, next->summary);
	fputs("\n\"chartfs COMMAND --help\" describes each.\n\n"
	      "Example:\n  chartfs mount ~/src/gitops\n",
	      out);
}

static int dispatch(int argc, char **argv)
{
	if (argc < 2) {
		print_help(stderr);
		return EXIT_USAGE;
	}

	const char *name = argv[1];
	if (strcmp(name, "--help") == 0 || strcmp(name, "-h") == 0 ||
	    strcmp(name, "help") == 0) {
		print_help(stdout);
		return EXIT_SUCCESS;
	}
	if (strcmp(name, "--version") == 0) {
		puts(PACKAGE_STRING);
		return EXIT_SUCCESS;
	}

	const struct command *command = find(commands, name);
	if (!command) {
		g_set_prgname("chartfs");
		return usage_error("unknown command \"%s\"", name);
	}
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
