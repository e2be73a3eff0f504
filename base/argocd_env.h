/* What a tool's environment says about the Argo CD that started it. */
#pragma once

#include <stdbool.h>

/*
 * Text that names the application and the commit that are being rendered, or
 * NULL. Argo CD tells this to kustomize and to plugins, and their children
 * inherit it. Free it with g_free().
 */
char *argocd_env_render(char **environment);

/*
 * Whether this is the environment that Argo CD makes when it runs helm itself.
 * That names neither an application nor a commit.
 */
bool argocd_env_is_for_helm(char **environment);
