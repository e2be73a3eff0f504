/* What a running helm will do, by its arguments and its environment. */
#pragma once

#include <stdbool.h>

/* Whether it downloads charts itself, as "helm dependency build" does. */
bool helm_command_downloads(char **argv);

/* Whether it does so only for the dependencies that it finds missing. */
bool helm_command_updates(char **argv);

/* NAMESPACE/NAME, from the flags by which Argo CD names a release; or NULL. */
char *helm_command_release(char **argv);

/* The path of its repositories.yaml, which may be relative or empty. */
char *helm_command_repository_config(char **argv, char **environment);
