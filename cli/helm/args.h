/* The part of helm's command line that the stand-in understands. */
#pragma once

#include "base/request.h"

#include <glib.h>

enum helm_command {
	HELM_PULL = 1 << 0,
	HELM_DEPENDENCY_BUILD = 1 << 1,
	HELM_DEPENDENCY_UPDATE = 1 << 2,
	HELM_REPO_ADD = 1 << 3,
	HELM_REPO_UPDATE = 1 << 4,
	HELM_REGISTRY_LOGIN = 1 << 5,
	HELM_TEMPLATE = 1 << 6,
	HELM_INSTALL = 1 << 7,
	HELM_UPGRADE = 1 << 8,
	HELM_SHOW = 1 << 9,
};

/* The real helm runs these, and the stand-in provides their chart. */
#define HELM_TAKES_CHART \
	(HELM_TEMPLATE | HELM_INSTALL | HELM_UPGRADE | HELM_SHOW)

/* Every string points into argv, and is NULL when not given or empty. */
struct helm_args {
	enum helm_command command;
	GPtrArray *operands; /* const char * */

	char *repo;
	char *version;
	char *destination;
	char *untardir;
	char *name_template;
	char *namespace;
	bool devel;
	bool untar;
	bool skip_refresh;
	bool dependency_update;
	bool force_update;
	bool generate_name;
	bool password_stdin;

	struct login login;
	char *repository_config;
	char *repository_cache;
	char *registry_config;

	/* The first word that was not understood. Later ones may be misread. */
	const char *unknown;

	/* Helm's releases that have every flag given; NULL for no bound. */
	const char *since;
	const char *before;
};

/*
 * Fills in args, which starts zeroed with an empty array of operands. Returns
 * false for any other command, an unknown flag, or what helm calls wrong usage.
 * An unknown flag is taken to have no value, and the rest is still read.
 */
bool helm_args_parse(char **argv, struct helm_args *args);

/* The chart of a dependency command, or of one in HELM_TAKES_CHART. */
const char *helm_args_chart(const struct helm_args *args);

/* Gives request a copy of login, with absolute paths. */
void helm_args_apply_login(const struct login *login, struct request *request);

/*
 * Reads what --password-stdin asks for. Standard input then holds the same
 * bytes again, in case the real helm has to run.
 */
char *helm_args_read_password(GError **error);

/*
 * The absolute path that Helm writes to when it is given path. Go applies each
 * ".." as text, except the leading ones, which it leaves to the kernel.
 */
char *helm_args_clean_path(const char *path);
