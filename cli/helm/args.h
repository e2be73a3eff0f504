/* The part of helm's command line that the stand-in understands. */
#pragma once

#include "base/request.h"

#include <glib.h>

enum helm_command {
	HELM_PULL = 1 << 0,
	HELM_DEPENDENCY_BUILD = 1 << 1,
};

/* Every string points into argv, and is NULL when not given or empty. */
struct helm_args {
	enum helm_command command;
	GPtrArray *operands; /* const char * */

	char *repo;
	char *version;
	char *destination;
	char *untardir;
	bool devel;
	bool untar;
	bool skip_refresh;

	struct login login;
	bool has_login_flags;
	char *repository_config;
	char *registry_config;
};

/*
 * Fills in args, which starts zeroed with an empty array of operands. Returns
 * false for any other command, an unknown flag, or what helm calls wrong usage.
 */
bool helm_args_parse(char **argv, struct helm_args *args);

/* Gives request the credential and TLS flags, with absolute paths. */
void helm_args_apply_login(const struct helm_args *args,
			   struct request *request);

/*
 * The absolute path that Helm writes to when it is given path. Go applies each
 * ".." as text, except the leading ones, which it leaves to the kernel.
 */
char *helm_args_clean_path(const char *path);
