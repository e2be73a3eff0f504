#include "cli/helm/args.h"

#include "base/path.h"

#include <stddef.h>
#include <stdlib.h>
#include <string.h>

#define BOTH (HELM_PULL | HELM_DEPENDENCY_BUILD)
#define FIELD(name) offsetof(struct helm_args, name)

enum flag_type {
	FLAG_TEXT,
	FLAG_SWITCH,
	FLAG_IGNORED, /* takes a value, which changes nothing here */
};

struct flag {
	const char *name;
	unsigned commands; /* 0 for a global flag */
	enum flag_type type;
	size_t field;
};

static const struct flag flags[] = {
	{ "--repo", HELM_PULL, FLAG_TEXT, FIELD(repo) },
	{ "--version", HELM_PULL, FLAG_TEXT, FIELD(version) },
	{ "--destination", HELM_PULL, FLAG_TEXT, FIELD(destination) },
	{ "-d", HELM_PULL, FLAG_TEXT, FIELD(destination) },
	{ "--untardir", HELM_PULL, FLAG_TEXT, FIELD(untardir) },
	{ "--untar", HELM_PULL, FLAG_SWITCH, FIELD(untar) },
	{ "--devel", HELM_PULL, FLAG_SWITCH, FIELD(devel) },
	{ "--skip-refresh", HELM_DEPENDENCY_BUILD, FLAG_SWITCH,
	  FIELD(skip_refresh) },

	{ "--username", BOTH, FLAG_TEXT, FIELD(login.username) },
	{ "--password", BOTH, FLAG_TEXT, FIELD(login.password) },
	{ "--ca-file", BOTH, FLAG_TEXT, FIELD(login.ca_file) },
	{ "--cert-file", BOTH, FLAG_TEXT, FIELD(login.cert_file) },
	{ "--key-file", BOTH, FLAG_TEXT, FIELD(login.key_file) },
	{ "--insecure-skip-tls-verify", BOTH, FLAG_SWITCH,
	  FIELD(login.insecure) },
	{ "--plain-http", BOTH, FLAG_SWITCH, FIELD(login.plain_http) },
	{ "--pass-credentials", HELM_PULL, FLAG_SWITCH,
	  FIELD(login.pass_credentials) },
	{ "--keyring", BOTH, FLAG_IGNORED, 0 },

	{ "--repository-config", 0, FLAG_TEXT, FIELD(repository_config) },
	{ "--registry-config", 0, FLAG_TEXT, FIELD(registry_config) },
	{ "--repository-cache", 0, FLAG_IGNORED, 0 },
	{ "--kube-context", 0, FLAG_IGNORED, 0 },
	{ "--kubeconfig", 0, FLAG_IGNORED, 0 },
	{ "--namespace", 0, FLAG_IGNORED, 0 },
	{ "-n", 0, FLAG_IGNORED, 0 },
	{ 0 },
};

/* Sets *value if word has one attached, as in "--repo=URL" or "-dDIR". */
static const struct flag *find_flag(char *word, unsigned command, char **value)
{
	bool is_long = word[1] == '-';
	size_t length = is_long ? strcspn(word, "=") : strnlen(word, 2);
	char *rest = word + length;

	/* To helm, "-d=" names a directory called "=". */
	bool has_sign = rest[0] == '=' && (is_long || rest[1]);
	*value = rest[0] ? rest + has_sign : NULL;

	for (const struct flag *flag = flags; flag->name; flag++)
		if (strlen(flag->name) == length &&
		    strncmp(flag->name, word, length) == 0 &&
		    (!flag->commands || flag->commands & command))
			return flag;
	return NULL;
}

/* Reads the flag at *cursor, and leaves that at the flag's last word. */
static bool read_flag(struct helm_args *args, char ***cursor)
{
	char *value;
	const struct flag *flag = find_flag(**cursor, args->command, &value);
	if (!flag)
		return false;

	void *field = (char *)args + flag->field;
	args->has_login_flags |= flag->field >= FIELD(login) &&
				 flag->field < FIELD(has_login_flags);
	if (flag->type == FLAG_SWITCH) {
		bool on = !value || strcmp(value, "true") == 0;
		*(bool *)field = on;
		return on || strcmp(value, "false") == 0;
	}

	if (!value)
		value = *++*cursor;
	if (value && flag->type == FLAG_TEXT)
		*(char **)field = value[0] ? value : NULL;
	return value != NULL;
}

/* Reads a word of the command's name. *nested is set after "dependency". */
static bool read_command(struct helm_args *args, const char *word, bool *nested)
{
	static const char *const pull[] = { "pull", "fetch", NULL };
	static const char *const dependency[] = { "dependency", "dependencies",
						  "dep", NULL };

	if (*nested && strcmp(word, "build") == 0)
		args->command = HELM_DEPENDENCY_BUILD;
	else if (!*nested && g_strv_contains(pull, word))
		args->command = HELM_PULL;
	else if (!*nested && g_strv_contains(dependency, word))
		*nested = true;
	else
		return false;
	return true;
}

bool helm_args_parse(char **argv, struct helm_args *args)
{
	bool nested = false;

	for (char **word = argv + 1; *word; word++) {
		bool known = true;
		if (**word == '-')
			known = read_flag(args, &word);
		else if (!args->command)
			known = read_command(args, *word, &nested);
		else
			g_ptr_array_add(args->operands, *word);
		if (!known)
			return false;
	}

	unsigned count = args->operands->len;
	return args->command == HELM_PULL ? count >= 1
					  : args->command && count <= 1;
}

void helm_args_apply_login(const struct helm_args *args,
			   struct request *request)
{
	const struct login *given = &args->login;

	request->login = *given;
	request->login.username = g_strdup(given->username);
	request->login.password = g_strdup(given->password);
	request->login.cert_file = path_absolute(given->cert_file);
	request->login.key_file = path_absolute(given->key_file);
	request->login.ca_file = path_absolute(given->ca_file);
}

char *helm_args_clean_path(const char *path)
{
	/* GLib would start from $PWD, which may hold symbolic links. */
	g_autofree char *here = realpath(".", NULL);

	return g_canonicalize_filename(path, here);
}
