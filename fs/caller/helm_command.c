#include "fs/caller/helm_command.h"

#include "base/text.h"

#include <string.h>

#define REPOSITORIES_NAME "repositories.yaml"

/* The flags without a value that may precede a command. Most are klog's. */
static const char *const global_switches[] = {
	"--add-dir-header",
	"--alsologtostderr",
	"--debug",
	"--kube-insecure-skip-tls-verify",
	"--logtostderr",
	"--one-output",
	"--skip-headers",
	"--skip-log-headers",
	NULL,
};

/* The flags whose value is free text, and so may itself look like a flag. */
static const char *const text_flags[] = {
	"--description",	"--name-template", "--password",
	"--post-renderer-args", "--username",	   NULL,
};

static bool is_one_of(const char *word, const char *const *words)
{
	return word && g_strv_contains(words, word);
}

/*
 * Returns the next word of the command's name, or NULL, and moves *cursor past
 * it. Like Cobra, this assumes that a flag which it does not know has a value.
 */
static const char *next_command(char ***cursor)
{
	while (**cursor && !g_str_equal(**cursor, "--")) {
		const char *word = *(*cursor)++;
		if (word[0] && word[0] != '-')
			return word;

		bool lacks_value =
			!strchr(word, '=') && (g_str_has_prefix(word, "--") ||
					       strlen(word) == strlen("-n"));
		if (lacks_value && !is_one_of(word, global_switches) &&
		    **cursor)
			(*cursor)++;
	}
	return NULL;
}

/* Returns the next flag, or NULL, and moves *cursor past it. */
static const char *next_flag(char ***cursor)
{
	while (**cursor && !g_str_equal(**cursor, "--")) {
		const char *word = *(*cursor)++;
		if (is_one_of(word, text_flags) && **cursor)
			(*cursor)++;
		if (word[0] == '-')
			return word;
	}
	return NULL;
}

/* What follows name in flag: "" or "=VALUE". NULL if it is another flag. */
static const char *after_name(const char *flag, const char *name)
{
	if (!g_str_has_prefix(flag, name))
		return NULL;

	const char *rest = flag + strlen(name);
	return !*rest || *rest == '=' ? rest : NULL;
}

/* What follows -u in a group of short flags such as -ud, or NULL. */
static const char *after_short_update(const char *flag)
{
	/* Every other short flag of "helm package" takes the rest as a value.
	 */
	return g_str_has_prefix(flag, "-u") ? flag + 1 + strspn(flag + 1, "u")
					    : NULL;
}

/* Of several settings the last counts. The words are those of ParseBool(). */
static bool updates_dependencies(char **words, bool has_short_flag)
{
	bool updates = false;

	for (const char *flag; (flag = next_flag(&words));) {
		const char *rest = after_name(flag, "--dependency-update");
		if (!rest && has_short_flag)
			rest = after_short_update(flag);
		if (rest)
			updates =
				*rest != '=' ||
				is_one_of(rest + 1, WORDS("1", "t", "T", "true",
							  "True", "TRUE"));
	}
	return updates;
}

static char **skip_program(char **argv)
{
	return argv[0] ? argv + 1 : argv;
}

bool helm_command_downloads(char **argv)
{
	char **cursor = skip_program(argv);
	const char *command = next_command(&cursor);

	if (is_one_of(command, WORDS("pull", "fetch")))
		return true;
	if (is_one_of(command, WORDS("dependency", "dependencies", "dep")))
		return is_one_of(next_command(&cursor),
				 WORDS("build", "update", "up"));
	return updates_dependencies(skip_program(argv),
				    g_strcmp0(command, "package") == 0);
}

bool helm_command_updates(char **argv)
{
	return updates_dependencies(skip_program(argv), false);
}

/* The last value that the words give to a flag, or NULL. */
static const char *flag_value(char **words, const char *name)
{
	const char *value = NULL;

	for (const char *flag; (flag = next_flag(&words));) {
		const char *rest = after_name(flag, name);
		if (rest && *rest)
			value = rest + 1;
		else if (rest && is_one_of(flag, text_flags))
			value = words[-1]; /* next_flag() has passed it */
		else if (rest && *words)
			value = *words++;
	}
	return value;
}

char *helm_command_release(char **argv)
{
	char **words = skip_program(argv);
	const char *name = flag_value(words, "--name-template");

	return name ? g_strconcat(flag_value(words, "--namespace") ?: "", "/",
				  name, NULL)
		    : NULL;
}

/* Go's filepath.Join() applies ".." to the text, whatever links there are. */
static char *join(const char *directory, const char *rest)
{
	return g_path_is_absolute(directory)
		       ? g_canonicalize_filename(rest, directory)
		       : g_build_filename(directory, rest, NULL);
}

char *helm_command_repository_config(char **argv, char **environment)
{
	/* Helm obeys these two even when they are empty. */
	const char *file =
		flag_value(skip_program(argv), "--repository-config")
			?: g_environ_getenv(environment,
					    "HELM_REPOSITORY_CONFIG");
	if (file)
		return g_strdup(file);

	const char *home = g_environ_getenv(environment, "HELM_CONFIG_HOME");
	if (home && *home)
		return join(home, REPOSITORIES_NAME);

	home = g_environ_getenv(environment, "XDG_CONFIG_HOME");
	if (home && *home)
		return join(home, "helm/" REPOSITORIES_NAME);

	home = g_environ_getenv(environment, "HOME");
	return join(home ?: "", ".config/helm/" REPOSITORIES_NAME);
}
