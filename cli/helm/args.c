#include "cli/helm/args.h"

#include "base/error.h"
#include "base/fd.h"
#include "base/path.h"
#include "base/text.h"

#include <stddef.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define MAX_PASSWORD_BYTES (16 << 20)

#define GLOBAL 0
#define DEPENDENCY (HELM_DEPENDENCY_BUILD | HELM_DEPENDENCY_UPDATE)
#define LOCATES (HELM_PULL | HELM_TAKES_CHART)
#define LOGS_IN (LOCATES | HELM_REPO_ADD | HELM_REGISTRY_LOGIN)
#define FIELD(name) offsetof(struct helm_args, name)

enum flag_type {
	FLAG_TEXT,
	FLAG_SWITCH,
	FLAG_IGNORED, /* takes a value, which changes nothing here */
	FLAG_IGNORED_SWITCH,
};

struct flag {
	const char *name;
	unsigned commands;
	enum flag_type type;
	size_t field;
	const char *since;  /* the first release of Helm that has it */
	const char *before; /* the first that no longer has it */
};

#define TEXT(name) .type = FLAG_TEXT, .field = FIELD(name)
#define SWITCH(name) .type = FLAG_SWITCH, .field = FIELD(name)

static const struct flag flags[] = {
	{ "--repo", LOCATES, TEXT(repo) },
	{ "--version", LOCATES, TEXT(version) },
	{ "--devel", LOCATES, SWITCH(devel) },
	{ "--destination", HELM_PULL, TEXT(destination) },
	{ "-d", HELM_PULL, TEXT(destination) },
	{ "--untardir", HELM_PULL, TEXT(untardir) },
	{ "--untar", HELM_PULL, SWITCH(untar) },
	{ "--skip-refresh", DEPENDENCY, SWITCH(skip_refresh) },
	{ "--dependency-update", HELM_TEMPLATE | HELM_INSTALL | HELM_UPGRADE,
	  SWITCH(dependency_update) },
	{ "--force-update", HELM_REPO_ADD, SWITCH(force_update) },
	{ "--no-update", HELM_REPO_ADD, .type = FLAG_IGNORED_SWITCH,
	  .before = "4.0.0" },
	{ "--fail-on-repo-update-fail", HELM_REPO_UPDATE,
	  .type = FLAG_IGNORED_SWITCH, .before = "4.0.0" },
	{ "--name-template", HELM_TEMPLATE | HELM_INSTALL,
	  TEXT(name_template) },
	{ "--generate-name", HELM_TEMPLATE | HELM_INSTALL,
	  SWITCH(generate_name) },
	{ "-g", HELM_TEMPLATE | HELM_INSTALL, SWITCH(generate_name) },
	/* Only upgrade needs a value for it. */
	{ "--server-side", HELM_UPGRADE, .type = FLAG_IGNORED },

	{ "--username", LOGS_IN, TEXT(login.username) },
	{ "-u", HELM_REGISTRY_LOGIN, TEXT(login.username) },
	{ "--password", LOGS_IN, TEXT(login.password) },
	{ "-p", HELM_REGISTRY_LOGIN, TEXT(login.password) },
	{ "--password-stdin", HELM_REPO_ADD | HELM_REGISTRY_LOGIN,
	  SWITCH(password_stdin) },
	{ "--ca-file", LOGS_IN, TEXT(login.ca_file) },
	{ "--cert-file", LOGS_IN, TEXT(login.cert_file) },
	{ "--key-file", LOGS_IN, TEXT(login.key_file) },
	{ "--insecure-skip-tls-verify", LOCATES | HELM_REPO_ADD,
	  SWITCH(login.insecure) },
	{ "--insecure", HELM_REGISTRY_LOGIN, SWITCH(login.insecure) },
	{ "--plain-http", LOCATES, SWITCH(login.plain_http) },
	{ "--plain-http", HELM_REGISTRY_LOGIN, SWITCH(login.plain_http),
	  "3.18.0" },
	{ "--pass-credentials", LOCATES | HELM_REPO_ADD,
	  SWITCH(login.pass_credentials) },
	{ "--keyring", LOCATES | DEPENDENCY, .type = FLAG_IGNORED },

	{ "--username", DEPENDENCY, TEXT(login.username), "3.17.0" },
	{ "--password", DEPENDENCY, TEXT(login.password), "3.17.0" },
	{ "--ca-file", DEPENDENCY, TEXT(login.ca_file), "3.17.0" },
	{ "--cert-file", DEPENDENCY, TEXT(login.cert_file), "3.17.0" },
	{ "--key-file", DEPENDENCY, TEXT(login.key_file), "3.17.0" },
	{ "--insecure-skip-tls-verify", DEPENDENCY, SWITCH(login.insecure),
	  "3.17.0" },
	{ "--plain-http", DEPENDENCY, SWITCH(login.plain_http), "3.17.0" },

	{ "--repository-config", GLOBAL, TEXT(repository_config) },
	{ "--repository-cache", GLOBAL, TEXT(repository_cache) },
	{ "--registry-config", GLOBAL, TEXT(registry_config) },
	{ "--kube-context", GLOBAL, .type = FLAG_IGNORED },
	{ "--kubeconfig", GLOBAL, .type = FLAG_IGNORED },
	{ "--namespace", GLOBAL, TEXT(namespace) },
	{ "-n", GLOBAL, TEXT(namespace) },
	{ 0 },
};

/*
 * The flags of HELM_TAKES_CHART that have no bearing on which chart is used.
 * The real helm checks and obeys them; the stand-in only has to know which of
 * them take the next word. --verify is missing on purpose.
 */
static const char *const passed_with_value[] = { "--api-versions",
						 "-a",
						 "--burst-limit",
						 "--color",
						 "--colour",
						 "--content-cache",
						 "--description",
						 "--history-max",
						 "--jsonpath",
						 "--kube-apiserver",
						 "--kube-as-group",
						 "--kube-as-user",
						 "--kube-ca-file",
						 "--kube-tls-server-name",
						 "--kube-token",
						 "--kube-version",
						 "--labels",
						 "-l",
						 "--output",
						 "-o",
						 "--output-dir",
						 "--post-renderer",
						 "--post-renderer-args",
						 "--qps",
						 "--set",
						 "--set-file",
						 "--set-json",
						 "--set-literal",
						 "--set-string",
						 "--show-only",
						 "-s",
						 "--timeout",
						 "--values",
						 "-f",
						 NULL };

static const char *const passed_alone[] = { "--atomic",
					    "--cleanup-on-fail",
					    "--create-namespace",
					    "--debug",
					    "--disable-openapi-validation",
					    "--dry-run",
					    "--enable-dns",
					    "--force",
					    "--force-conflicts",
					    "--force-replace",
					    "--hide-notes",
					    "--hide-secret",
					    "--include-crds",
					    "--install",
					    "-i",
					    "--is-upgrade",
					    "--kube-insecure-skip-tls-verify",
					    "--no-hooks",
					    "--release-name",
					    "--render-subchart-notes",
					    "--replace",
					    "--reset-then-reuse-values",
					    "--reset-values",
					    "--reuse-values",
					    "--rollback-on-failure",
					    "--server-side",
					    "--skip-crds",
					    "--skip-schema-validation",
					    "--skip-tests",
					    "--take-ownership",
					    "--validate",
					    "--wait",
					    "--wait-for-jobs",
					    NULL };

/* A command has one word, or the word of a group and then its own. */
static const struct command {
	const char *const *groups;
	const char *const *names;
	enum helm_command command;
	unsigned min_operands;
	unsigned max_operands;
} commands[] = {
	{ NULL, WORDS("pull", "fetch"), HELM_PULL, 1, G_MAXUINT },
	{ NULL, WORDS("template"), HELM_TEMPLATE, 1, 2 },
	{ NULL, WORDS("install"), HELM_INSTALL, 1, 2 },
	{ NULL, WORDS("upgrade"), HELM_UPGRADE, 2, 2 },
	{ WORDS("show", "inspect"),
	  WORDS("all", "chart", "crds", "readme", "values"), HELM_SHOW, 1, 1 },
	{ WORDS("dependency", "dependencies", "dep"), WORDS("build"),
	  HELM_DEPENDENCY_BUILD, 0, 1 },
	{ WORDS("dependency", "dependencies", "dep"), WORDS("update", "up"),
	  HELM_DEPENDENCY_UPDATE, 0, 1 },
	{ WORDS("repo"), WORDS("add"), HELM_REPO_ADD, 2, 2 },
	{ WORDS("repo"), WORDS("update", "up"), HELM_REPO_UPDATE, 0,
	  G_MAXUINT },
	{ WORDS("registry"), WORDS("login"), HELM_REGISTRY_LOGIN, 1, 1 },
	{ 0 },
};

struct parser {
	struct helm_args *args;
	char **word;
	const char *group;
	const struct command *command;
	bool has_passed_flags;
};

static const struct flag *find_flag(const char *name, unsigned command)
{
	for (const struct flag *flag = flags; flag->name; flag++)
		if (g_str_equal(flag->name, name) &&
		    (flag->commands == GLOBAL || flag->commands & command))
			return flag;
	return NULL;
}

static bool set_flag(struct parser *parser, const struct flag *flag,
		     char *value)
{
	struct helm_args *args = parser->args;
	void *field = (char *)args + flag->field;

	args->since = flag->since ?: args->since;
	args->before = flag->before ?: args->before;
	if (flag->type == FLAG_SWITCH || flag->type == FLAG_IGNORED_SWITCH) {
		bool on = !value || strcmp(value, "true") == 0;

		if (flag->type == FLAG_SWITCH)
			*(bool *)field = on;
		return on || strcmp(value, "false") == 0;
	}

	if (!value)
		value = *++parser->word;
	if (value && flag->type == FLAG_TEXT)
		*(char **)field = value[0] ? value : NULL;
	return value != NULL;
}

/* Reads the flag at the parser's word, and stops at the flag's last word. */
static bool read_flag(struct parser *parser)
{
	char *word = *parser->word;
	bool is_long = word[1] == '-';
	size_t length = is_long ? strcspn(word, "=") : strnlen(word, 2);
	g_autofree char *name = g_strndup(word, length);
	char *rest = word + length;

	/* To helm, "-d=" names a directory called "=". */
	bool has_sign = rest[0] == '=' && (is_long || rest[1]);
	char *value = rest[0] ? rest + has_sign : NULL;
	/* After a short switch, other letters are more flags. */
	bool can_be_switch = !value || has_sign;

	const struct flag *flag = find_flag(name, parser->args->command);
	if (flag)
		return (flag->type != FLAG_SWITCH || can_be_switch) &&
		       set_flag(parser, flag, value);

	/* Until it knows the command, helm knows no other switch than this. */
	parser->has_passed_flags = true;
	if (g_strv_contains(passed_alone, name))
		return can_be_switch &&
		       (parser->command || g_str_equal(name, "--debug"));
	return g_strv_contains(passed_with_value, name) &&
	       (value || *++parser->word);
}

static bool read_command(struct parser *parser)
{
	const char *word = *parser->word;

	for (const struct command *next = commands; next->names; next++) {
		if (!parser->group && next->groups &&
		    g_strv_contains(next->groups, word)) {
			parser->group = word;
			return true;
		}

		bool is_in_group =
			parser->group && next->groups
				? g_strv_contains(next->groups, parser->group)
				: !parser->group && !next->groups;
		if (is_in_group && g_strv_contains(next->names, word)) {
			parser->command = next;
			parser->args->command = next->command;
			return true;
		}
	}
	return false;
}

/* A release's name is given in exactly one way; "template" has a default. */
static bool names_release(const struct helm_args *args)
{
	bool by_flag = args->generate_name || args->name_template;

	if (!(args->command & (HELM_TEMPLATE | HELM_INSTALL)))
		return true;
	return args->operands->len == 2
		       ? !by_flag
		       : by_flag || args->command == HELM_TEMPLATE;
}

bool helm_args_parse(char **argv, struct helm_args *args)
{
	struct parser parser = { .args = args };

	for (parser.word = argv + 1; *parser.word; parser.word++) {
		bool known = true;
		if (**parser.word == '-')
			known = read_flag(&parser);
		else if (!parser.command)
			known = read_command(&parser);
		else
			g_ptr_array_add(args->operands, *parser.word);
		if (!*parser.word)
			return false;
		if (!known && !args->unknown)
			args->unknown = *parser.word;
		/* The words after an unknown command may look like another. */
		if (!known && **parser.word != '-' &&
		    args->unknown == *parser.word)
			return false;
	}

	unsigned count = args->operands->len;
	return parser.command && !args->unknown &&
	       count >= parser.command->min_operands &&
	       count <= parser.command->max_operands && names_release(args) &&
	       (!parser.has_passed_flags || args->command & HELM_TAKES_CHART);
}

const char *helm_args_chart(const struct helm_args *args)
{
	const GPtrArray *operands = args->operands;

	return operands->len ? operands->pdata[operands->len - 1] : ".";
}

void helm_args_apply_login(const struct login *login, struct request *request)
{
	request->login = *login;
	request->login.username = g_strdup(login->username);
	request->login.password = g_strdup(login->password);
	request->login.cert_file = path_absolute(login->cert_file);
	request->login.key_file = path_absolute(login->key_file);
	request->login.ca_file = path_absolute(login->ca_file);
}

static bool replace_stdin(const char *data, size_t size)
{
	autofd int fd = memfd_create("stdin", MFD_CLOEXEC);

	return fd >= 0 && fd_write_all(fd, data, size) &&
	       lseek(fd, 0, SEEK_SET) == 0 && dup2(fd, STDIN_FILENO) >= 0;
}

char *helm_args_read_password(GError **error)
{
	g_autoptr(GBytes) bytes = fd_read_all(STDIN_FILENO, MAX_PASSWORD_BYTES);
	size_t size = 0;
	const char *data = bytes ? g_bytes_get_data(bytes, &size) ?: "" : NULL;
	if (!data || !replace_stdin(data, size))
		return fail_errno_null(error, "cannot read the password");

	size -= size > 0 && data[size - 1] == '\n';
	size -= size > 0 && data[size - 1] == '\r';
	if (size == 0 || memchr(data, '\0', size))
		return fail_null(error, CHARTFS_ERROR_INVALID,
				 "the password is empty, or is not text");
	return g_strndup(data, size);
}

char *helm_args_clean_path(const char *path)
{
	/* GLib would start from $PWD, which may hold symbolic links. */
	g_autofree char *here = realpath(".", NULL);

	return g_canonicalize_filename(path, here);
}
